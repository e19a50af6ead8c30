"""The name under which release 0.2.0 documented `cbctmar.batch.correct_cohort`."""

from cbctmar.batch import correct_cohort

__all__ = ["correct_cohort"]
