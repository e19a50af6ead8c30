"""Threads, memory, the GPU, progress and failures."""
