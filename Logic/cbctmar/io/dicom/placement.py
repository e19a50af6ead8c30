"""Finding a volume's slices again in the series that it came from.

After Slicer or an NRRD file, a volume no longer knows where uneven slices lay, but its source does.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ...errors import InputError
from ..atomic import PathLike
from ..image_files import index_to_lps
from .files import frame_value, path_of, reading
from .identity import OWN_FRAME, is_of_projections
from .series import Series, find_series
from .sniff import is_zip
from .spacing import Place, grid_for, remembered_places
from .volume_in import read_slices

_ON_THE_GRID = 0.05
"""Of a voxel. Rounded tags stay within this, and a registration that is worth making does not."""
_NEGLIGIBLE_MM = 0.01
_LEAST_SHIFT = 0.25
"""Of a slice. A plane that was resampled by less is nearly its slice, and may stand in for it."""
_PLANES_COMPARED = 4


def uneven_places(image: sitk.Image, like: PathLike | None) -> list[Place]:
    """Where the image's slices were in its source, or nothing if its grid says so already."""
    if places := remembered_places(image):
        return places
    places = source_places(image, like) if like else []
    off = [np.subtract(place.at, (0, 0, place.plane)) * image.GetSpacing() for place in places]
    even = len(places) == image.GetDepth() and np.abs(off).max() <= _NEGLIGIBLE_MM
    return [] if even else places


def disown_frame_if_moved(image: sitk.Image, like: PathLike) -> list[str]:
    """Give an image that does not lie on the slices of `like` a frame of its own. Returns the warnings."""
    if source_places(image, like) or is_of_projections(like):
        return []
    image.SetMetaData(OWN_FRAME, "true")
    return [
        "The volume does not lie on its source's slices, as after a registration or a resampling, so the "
        "series has a new frame of reference."
    ]


def source_places(image: sitk.Image, like: PathLike) -> list[Place]:
    """The slices of `like` that the image holds, whole or cropped. Nothing if it was moved or resampled."""
    path = Path(like)
    archive = next(filter(is_zip, path.parents), None)
    with suppress(InputError):  # Projections, or a single slice, can give a patient but no places.
        for series in find_series(archive or path).series:
            named = not archive or any(path_of(one.tags) == path for one in series)
            if named and (places := _places_in(image, series)):
                return places
    return []


def _places_in(image: sitk.Image, series: Series) -> list[Place]:
    to_lps, first = index_to_lps(image), series[0]
    to_index = np.linalg.inv(to_lps)
    sides = np.array([first.tags.Columns, first.tags.Rows])
    drift = (to_lps[:3, :2].T - first.axes * np.array(first.pixel)[:, None]) * sides[:, None]
    if np.abs(drift).max() > _ON_THE_GRID * min(first.pixel):
        return []
    corners = np.array([to_index[:3] @ (*one.position, 1) for one in series])
    planes = _planes_of(series, image.GetSpacing()[2]) * int(np.sign(corners[-1, 2] - corners[0, 2]))
    # A reader keeps the slice at one end in its place, whatever it does with the rest.
    for end in (0, -1) if planes.any() else ():
        corner = np.rint(corners[end])
        levels = (planes - planes[end] + corner[2]).astype(int)
        within = (corner[:2] <= 0).all() and (corner[:2] + sides >= image.GetSize()[:2]).all()
        within &= levels.min() <= 0 and levels.max() >= image.GetDepth() - 1
        if within and np.abs(corners[end] - corner).max() <= _ON_THE_GRID:
            if _was_evened_out(image, series, levels, corners[:, 2], -corner[:2].astype(int)):
                return [Place(k, (0, 0, k), image.GetSpacing()[2]) for k in range(image.GetDepth())]
            places = []
            for one, level, at in zip(series, levels.tolist(), corners - (*corner[:2], 0), strict=True):
                with reading(path_of(one.tags)):
                    thickness = frame_value(one.tags, one.frame, "PixelMeasuresSequence", "SliceThickness")
                places.append(Place(level, tuple(at.tolist()), thickness or image.GetSpacing()[2]))
            return sorted(place for place in places if 0 <= place.plane < image.GetDepth())
    return []


def _was_evened_out(
    image: sitk.Image, series: Series, levels: np.ndarray, heights: np.ndarray, start: np.ndarray
) -> bool:
    """Whether the planes were interpolated to where the grid has them, rather than being the slices.

    Hardening Slicer's acquisition transform does that and keeps the grid, so only the voxels can tell. Their
    fine grain is compared, which a correction leaves much as it was. Each slice belongs to the plane `levels`
    but lay at `heights`, in planes, and the image begins at its pixel `start`.
    """
    shifts = np.abs(heights - levels) * ((levels >= 0) & (levels < image.GetDepth()))
    if np.ptp(levels) >= len(series):  # Our own grid has planes between the slices, and moves none.
        return False
    order, votes = np.argsort(heights), 0
    part = np.s_[start[1] : start[1] + image.GetHeight(), start[0] : start[0] + image.GetWidth()]
    for k in np.argsort(-shifts)[: min(_PLANES_COMPARED, np.count_nonzero(shifts > _LEAST_SHIFT))]:
        whole, share = divmod(np.interp(levels[k], heights[order], order), 1)
        own, below, above = (series[min(int(n), len(series) - 1)] for n in (k, whole, whole + 1))
        source = read_slices([own, below, above])
        between = source[below] + share * (source[above] - source[below])
        plane = sitk.GetArrayViewFromImage(image)[levels[k]]
        from_own, from_between = (np.abs(np.diff(plane - each[part])) for each in (source[own], between))
        votes += int((from_between < from_own).sum() - (from_own < from_between).sum())
    return votes > 0


def _planes_of(series: Series, step_mm: float) -> np.ndarray:
    """Each slice's plane in a grid of that step, or zeros if no reader would lay the series out so.

    ITK, and so Slicer, spreads the slices evenly between the first and the last. We add planes between them.
    """
    span = series[-1].position - series[0].position
    lengths = np.array([np.linalg.norm(span), series[-1].height - series[0].height]) / step_mm
    if np.abs(lengths - (len(series) - 1)).min() <= _ON_THE_GRID:
        return np.arange(len(series))
    planes, step = grid_for(series, allow_missing=True)
    return planes * (abs(np.linalg.norm(step) / step_mm - 1) * planes[-1] <= _ON_THE_GRID)
