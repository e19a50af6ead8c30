"""Filling the metal trace."""
