"""Slicer without the application: its real MRML and `slicer.util`, real Qt, and stand-ins for the rest."""

from .application import Application, start

__all__ = ["Application", "start"]
