"""Reconstructed volumes with the streaks of simulated metal, and the truth beneath them."""
