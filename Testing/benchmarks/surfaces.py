"""Score the bone's surface on the hybrid jaws and spines: `python Testing/benchmarks/surfaces.py`.

The score is the mean distance in mm between a surface and the true one, taken both ways, from 1 to 10 mm off
the true metal. The true surface and the baseline are plain thresholds of the true and the uncorrected volume.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import trimesh
from corrections import Correction, add_arguments, corrections
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from cbctmar.io.models import write_models
from cbctmar.surfaces import BONE_HU, make_surfaces
from cbctmar.volume_only.grey_levels import GreyLevels
from cbctmar_training.evaluation.hybrids import HYBRIDS
from cbctmar_training.evaluation.metrics import NEAR_METAL_MM


def thresholded(hu: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The surface's corners (x, y, z) in mm, closed at the volume's edge as the models are."""
    padded = np.pad(hu.astype(np.float32), 1, constant_values=-1000)
    return (marching_cubes(padded, BONE_HU + 0.5)[0][:, ::-1] - 1) * spacing


def distance(case: Correction, found: np.ndarray, true: np.ndarray) -> float:
    spacing, from_metal = case.result.volume.GetSpacing(), np.minimum(case.metal_distance_mm, 99).astype("f4")

    def near(points: np.ndarray) -> np.ndarray:
        mm = ndimage.map_coordinates(from_metal, (points / spacing).T[::-1], order=1, cval=99)
        return points[(mm > 1) & (mm <= NEAR_METAL_MM)]

    return np.r_[KDTree(true).query(near(found))[0], KDTree(found).query(near(true))[0]].mean()


def saved_models(case: Correction) -> dict[str, trimesh.Trimesh]:
    result = case.result
    with tempfile.TemporaryDirectory() as folder:
        metal = sitk.GetArrayViewFromImage(result.metal)
        grey = GreyLevels(*result.grey_levels)
        write_models(make_surfaces(result.volume, metal, result.uncertainty, grey=grey), Path(folder))
        return {file.stem: trimesh.load(file) for file in Path(folder).iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--set", choices=HYBRIDS, default="test")
    add_arguments(parser)
    arguments = parser.parse_args()
    names = arguments.cases or [name for name in HYBRIDS[arguments.set] if name.startswith(("jaw", "spine"))]
    print(f"{'case':16}  uncorrected  model  ratio  closed")
    rows = []
    for case in corrections("volume", arguments.set, names, arguments):
        spacing, models = np.array(case.result.volume.GetSpacing()), saved_models(case)
        true = thresholded(case.truth, spacing)
        before = thresholded(sitk.GetArrayViewFromImage(case.result.uncorrected), spacing)
        old, new = (distance(case, points, true) for points in (before, models["bone"].vertices))
        closed = all(model.is_volume for model in models.values())
        print(f"{case.name:16}  {old:11.2f}  {new:5.2f}  {new / old:5.2f}  {closed}", flush=True)
        rows.append((old, new))
    old, new = np.mean(rows, axis=0)
    print(f"{'mean':16}  {old:11.2f}  {new:5.2f}  {new / old:5.2f}")


if __name__ == "__main__":
    main()
