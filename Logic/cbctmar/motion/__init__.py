"""Rigid motion of the patient, found from the views and folded into their geometry."""

MOTIONS = ("auto", "on", "off")
