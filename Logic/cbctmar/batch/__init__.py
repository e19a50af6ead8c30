"""Cohorts: reading them, correcting each case, and keeping the results apart."""

from .run import correct_cohort

__all__ = ["correct_cohort"]
