"""The first paper's methods."""
