"""Surfaces as STL files, in LPS mm."""

import logging
from collections.abc import Mapping
from pathlib import Path

import trimesh

from .atomic import atomic_path

logger = logging.getLogger(__name__)

_HEADER = b"CBCTMetalMAR: research software, not a medical device. SPACE=LPS".ljust(80)
"""An STL file starts with 80 bytes of free text, in which Slicer looks for the coordinate system."""


def write_models(surfaces: Mapping[str, trimesh.Trimesh], folder: Path) -> None:
    """Write NAME.stl for each surface that is not empty, into a folder that must be new or empty."""
    if not any(len(surface.faces) for surface in surfaces.values()):
        logger.warning("The volume holds neither bone nor metal, so there is no model.")
    with atomic_path(folder) as temporary:
        temporary.mkdir()
        for name, surface in surfaces.items():
            if len(surface.faces):
                data = trimesh.exchange.stl.export_stl(surface)
                with (temporary / f"{name}.stl").open("wb") as file:
                    file.writelines([_HEADER, memoryview(data)[len(_HEADER) :]])
