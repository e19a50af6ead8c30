"""Projectors, FDK and Hounsfield units."""
