"""Rigid motion of the patient, found from the views and folded into their geometry."""

MOTIONS = ("auto", "on", "off")


class NothingToFollow(Exception):
    """The views show no object, or none that holds the poses in place."""
