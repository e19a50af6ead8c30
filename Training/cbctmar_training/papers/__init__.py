"""The two papers' comparisons, from simulation to tables."""
