"""Segmenters that threshold a volume."""
