"""3 x 4 projection matrices that take (x, y, z, 1) in mm to (column, row, 1), at any scale or sign."""

import re
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Geometry
from ...runtime.limits import check_scan_size
from ..acquisition import Views
from ..text import is_number, parse_number, read_text, refuse_excess
from .orbits import about_z

_USUAL_MAGNIFICATION = 1.5


def matrix_geometry(path: Path, views: Views) -> tuple[Geometry, tuple[str, ...]]:
    """The geometry of a file of matrices, and sentences on what had to be changed or assumed."""
    if path.suffix.lower() == ".npy":
        matrices, pixel = _read_array(path), None
    else:
        text = read_text(path)
        refuse_excess(path.name, text, r"\d[\d.eE+-]*", 26)  # With decimal commas, 13 numbers count twice.
        matrices, pixel = _parse(text, path.name), _stated_pixel(text, path.name, views)
    if len(matrices) != views.shape[0]:
        raise InputError(
            f"{path.name} holds {len(matrices)} matrices, but the scan has {views.shape[0]} views."
        )
    return from_matrices(matrices, views.shape[1:], pixel or (views.pixel and views.pixel[0]))


def from_matrices(
    matrices: np.ndarray, shape: tuple[int, int], pixel: float | None = None
) -> tuple[Geometry, tuple[str, ...]]:
    """Matrices fix the rays but not where the detector cuts them: `pixel`, in mm along a row, does that."""
    sizes = np.linalg.norm(matrices[:, 2, :3], axis=1)
    if not (np.isfinite(matrices).all() and sizes.all()):
        raise InputError(
            "A projection matrix has no source point: it is empty, not finite or a parallel beam."
        )
    matrices = matrices / sizes[:, None, None]
    if (singular := np.linalg.cond(matrices[:, :, :3]) > 1e12).any():
        raise InputError(f"Projection matrix {singular.argmax() + 1} is singular.")
    # The columns are u, v and the first pixel, 1 mm from the source.
    rays = np.linalg.inv(matrices[:, :, :3])
    source = -(rays @ matrices[:, :, 3:])[..., 0]
    u, v = rays[..., 0], rays[..., 1]
    along, down = np.linalg.norm(u, axis=1), np.linalg.norm(v, axis=1)
    if (np.abs((u * v).sum(axis=1)) > 0.2 * along * down).any() or (np.abs(np.log(along / down)) > 2.5).any():
        raise InputError(
            "These numbers are not 3 x 4 projection matrices, row by row: their pixels are skewed."
        )
    central = rays @ ((shape[1] - 1) / 2, (shape[0] - 1) / 2, 1)

    # The right sign looks towards the other sources, which all lie ahead on any arc of a circle.
    inwards = source.mean(axis=0) - source if len(source) > 2 else -source
    sign = np.where((matrices[:, 2, :3] * inwards).sum(axis=1, keepdims=True) < 0, -1, 1)
    near, warnings = about_z(Geometry(source, source + sign * central, sign * u, sign * v, shape))
    _check_sight(near)

    distance = float(near.sod.mean())
    if pixel and pixel / along.mean() > distance:
        sdd = pixel / along[:, None]
    else:
        sdd = _USUAL_MAGNIFICATION * distance * along.mean() / along[:, None]
    detector = near.source + sdd * (near.detector - near.source)
    return Geometry(near.source, detector, sdd * near.u, sdd * near.v, shape), warnings


def _check_sight(geometry: Geometry) -> None:
    """Refuse matrices whose axis misses the detector, as those for mm or for centred pixels do."""
    if geometry.sod.mean() < 2:
        raise InputError("The matrices put the source under 2 mm from the axis; their world must be in mm.")
    row, column = np.median(geometry.project([0, 0, geometry.source[:, 2].mean()])[:, 0], axis=0)
    rows, columns = geometry.shape
    upright = np.abs(geometry.v[:, 2]).mean() > np.abs(geometry.u[:, 2]).mean()
    across = column / columns if upright else row / rows
    if not 0 < across < 1 or (abs(row) < 0.05 * rows and abs(column) < 0.05 * columns):
        raise InputError(
            f"The matrices put the orbit's centre at column {column:.0f} and row {row:.0f} "
            f"of {columns} x {rows}; they must give pixels counted from the image's first corner."
        )


def _read_array(path: Path) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        stacked = np.moveaxis(array, 2, 0) if array.ndim == 3 and array.shape[1:] != (3, 4) else array
        if stacked.shape[1:] in ((3, 4), (12,), (4,)) and stacked.size % 12 == 0:
            check_scan_size((stacked.size // 12, 1, 1))
            return np.array(stacked, dtype=np.float64).reshape(-1, 3, 4)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, TypeError, AttributeError) as error:
        raise InputError(f"{path.name} cannot be read as a NumPy array of numbers.") from error
    raise InputError(f"{path.name} has the shape {array.shape}, not that of 3 x 4 matrices: (views, 3, 4).")


def _parse(text: str, name: str) -> np.ndarray:
    """Twelve numbers a line, or three lines of four, below any title; a line may start with its number."""
    text = re.sub(r'"(.*?)"', lambda cell: cell[1].replace(",", ".") if is_number(cell[1]) else cell[1], text)
    lines = [re.split("#|%|//", line)[0] for line in text.split("\n")]
    words = [re.findall(r'[^\s;"|\[\]{}\x1a]+', line) for line in lines]
    # Commas are decimal if something else already separates the numbers.
    data = [word for row in words if row and is_number(row[0].split(",")[0]) for word in row if "," in word]
    decimal = all(is_number(word) and word[-1] != "," for word in data)
    rows: list[list[float]] = []
    for number, row in enumerate(words, 1):
        cells = [cell for word in row for cell in ([word] if decimal else word.split(",")) if cell]
        if not cells or (not rows and sum(map(is_number, cells)) < 4):
            continue
        for cell in cells:
            if not is_number(cell):
                raise InputError(f"Line {number} of {name} has '{cell[:40]}' where a number should be.")
        if rows and len(cells) != len(rows[0]):
            raise InputError(
                f"Line {number} of {name} has {len(cells)} numbers, but the first row has {len(rows[0])}."
            )
        rows.append([parse_number(cell) for cell in cells])
    table = np.array(rows, ndmin=2)
    if table.shape[1] == 13 and (np.diff(table[:, 0]) == 1).all():
        table = table[:, 1:]
    if table.shape[1] not in (4, 12) or table.size % 12:
        raise InputError(
            f"{name} does not hold 3 x 4 matrices: twelve numbers a line, or three lines of four."
        )
    return table.reshape(-1, 3, 4)


def _stated_pixel(text: str, name: str, views: Views) -> float | None:
    """The pitch in an .ompl file's heading, once its detector is seen to be the scan's."""
    size = re.search(r'detector_size_px="(\d+) (\d+)"', text)
    if size and (int(size[2]), int(size[1])) != views.shape[1:]:
        raise InputError(
            f"{name} describes views of {size[1]} x {size[2]} pixels, "
            f"but the scan's are {views.shape[2]} x {views.shape[1]}."
        )
    spacing = re.search(r'\bspacing="([^"\s]+)', text)
    return parse_number(spacing[1]) if spacing else None
