"""Simulated scans of anatomy with implants."""
