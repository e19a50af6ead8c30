"""Correcting a volume that came without its views."""
