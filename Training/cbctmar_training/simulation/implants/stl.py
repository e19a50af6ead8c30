"""A user's own implant, from a closed triangle mesh in mm."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from cbctmar.errors import InputError
from cbctmar.grid import Grid

from ..solids import Solid

_LONGEST_MM = (0.5, 600.0)
_MOST_VOXELS = 8e6


def read_stl(path: Path | str) -> Solid:
    """The mesh as a solid centred on the origin, its longest axis along z."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no STL file at {path}.")
    return _solid_of(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _solid_of(path: Path, modified: int) -> Solid:
    triangles = _triangles(path)
    low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
    voxel = max(
        min(0.1, float((high - low).max()) / 50), float(np.prod(high - low + 1) / _MOST_VOXELS) ** (1 / 3)
    )
    grid = Grid.covering(low - 4 * voxel, high + 4 * voxel, voxel=voxel)
    share = _filled((triangles - grid.origin) / voxel, grid.shape)
    inside = share > 0.5
    if not inside.any():
        raise InputError(f"The mesh in {path.name} encloses no volume.")
    # Chessboard distances are cheap, and never too large.
    layers = ndimage.distance_transform_cdt(~inside) - ndimage.distance_transform_cdt(inside)
    field = (voxel * np.where(np.abs(layers) > 1, layers - 0.5 * np.sign(layers), 0.5 - share)).astype(
        np.float32
    )

    def distance(points: np.ndarray) -> np.ndarray:
        index = (points - grid.origin[:, None]) / voxel
        held = np.clip(index, 0, np.array(grid.size)[:, None] - 1)
        sampled = ndimage.map_coordinates(field, held[::-1], order=1)
        return np.maximum(sampled, np.where(index == held, -np.inf, voxel * np.abs(index - held)).max(axis=0))

    return Solid(lambda points: distance(points).astype(np.float32), low, high)


def _triangles(path: Path) -> np.ndarray:
    import trimesh

    try:
        with path.open("rb") as file:
            mesh = trimesh.load_mesh(file, file_type="stl")
    except Exception as error:  # trimesh passes on whatever its parsers raise
        raise InputError(f"{path.name} cannot be read as an STL file.") from error
    if not len(getattr(mesh, "faces", ())):
        raise InputError(f"{path.name} cannot be read as an STL file: it holds no triangles.")
    mesh.update_faces(np.diff(np.sort(mesh.faces), axis=1).all(axis=1))
    if (np.unique(mesh.edges_sorted, axis=0, return_counts=True)[1] % 2).any():
        raise InputError(f"The mesh in {path.name} is open, so it has no inside; close its holes first.")
    if not mesh.is_winding_consistent:
        trimesh.repair.fix_winding(mesh)
    spread = np.cov(mesh.triangles_center.T, aweights=mesh.area_faces, bias=True)
    axes = np.linalg.eigh(spread)[1]
    triangles = np.asarray(mesh.triangles) @ (axes * np.linalg.det(axes))
    low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
    if not _LONGEST_MM[0] <= (high - low).max() <= _LONGEST_MM[1]:
        raise InputError(f"The mesh in {path.name} is {(high - low).max():.3g} long; save it in mm.")
    return triangles - (low + high) / 2


def _filled(triangles: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """The share of each voxel inside triangles given in voxel units, from signed crossings along z."""
    crossings = np.zeros(shape, np.float32)
    # The offset keeps rays off the edges that two triangles share.
    a, b, c = (triangles + np.array([1.3e-4, 2.9e-4, 0])).transpose(1, 0, 2)
    first = np.ceil(np.minimum(np.minimum(a, b), c)[:, :2]).astype(int)
    span = np.floor(np.maximum(np.maximum(a, b), c)[:, :2]).astype(int) - first + 1
    rays = span.prod(axis=1)
    normal = np.cross(b - a, c - a)
    for batch in np.array_split(np.arange(len(rays)), rays.sum() // 1_000_000 + 1):
        face = np.repeat(batch, rays[batch])
        rank = np.arange(len(face)) - np.repeat(np.cumsum(rays[batch]) - rays[batch], rays[batch])
        x, y = first[face, 0] + rank % span[face, 0], first[face, 1] + rank // span[face, 0]
        facing = np.sign(normal[face, 2])
        hit = facing != 0
        for start, end in ((a[face], b[face]), (b[face], c[face]), (c[face], a[face])):
            edge = end - start
            hit &= facing * (edge[:, 0] * (y - start[:, 1]) - edge[:, 1] * (x - start[:, 0])) > 0
        face, x, y, facing = face[hit], x[hit], y[hit], facing[hit]
        rise = normal[face, 0] * (x - a[face, 0]) + normal[face, 1] * (y - a[face, 1])
        z = a[face, 2] - rise / normal[face, 2] + 0.5
        np.add.at(crossings, (z.astype(int), y, x), facing * (1 - z % 1))
        np.add.at(crossings, (z.astype(int) + 1, y, x), facing * (z % 1))
    return np.minimum(np.abs(np.cumsum(crossings, axis=0)), 1)
