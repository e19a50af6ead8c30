"""Projectors, FDK and the field of view."""
