"""Fills that need no network."""
