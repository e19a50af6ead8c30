"""The second paper's networks."""
