"""Scoring methods on fixed sets of simulated scans."""
