"""Several methods on one scan or volume, side by side."""

from .run import Comparison, compare

__all__ = ["Comparison", "compare"]
