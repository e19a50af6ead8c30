"""Write one size's inputs into a new folder: the demo's leg, with its steel plate and screws.

python Testing/benchmarks/make_inputs.py SIZE FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image
from sizes import SDD, SIZES, SOD

import cbctmar
from cbctmar.io.atomic import atomic_path
from cbctmar_training.simulation.scanner import Scanner
from cbctmar_training.simulation.showcase import demo_phantom
from cbctmar_training.simulation.simulator import simulate

WIDEST_SIMULATED = 470
"""Larger views are simulated at this width and enlarged. Their noise is drawn afterwards, at full size."""
PHOTONS_PER_MM2 = 80_000


def mha_header(size, element):
    corner = -size.pixel * (np.array([size.columns, size.rows]) - 1) / 2
    return (
        "ObjectType = Image\nNDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
        f"Offset = {corner[0]} {corner[1]} 0\nElementSpacing = {size.pixel} {size.pixel} 1\n"
        f"DimSize = {size.columns} {size.rows} {size.views}\n"
        f"ElementType = {element}\nElementDataFile = LOCAL\n"
    ).encode()


def write_views(sample, size, folder):
    """View by view, since the largest stack need not fit in memory."""
    rng = np.random.default_rng(0)
    rows, columns = sample.geometry.shape
    spare = (rows - size.rows * columns / size.columns) / 2
    photons = np.float32(PHOTONS_PER_MM2 * size.pixel**2)

    def enlarged(view):
        box = 0, spare, columns, rows - spare
        return np.asarray(
            Image.fromarray(view).resize((size.columns, size.rows), Image.Resampling.BILINEAR, box)
        )

    with (folder / "views.mha").open("wb") as views, (folder / "trace.mha").open("wb") as trace:
        views.write(mha_header(size, "MET_FLOAT"))
        trace.write(mha_header(size, "MET_UCHAR"))
        for view, path_mm in zip(sample.corrupted, sample.path_mm, strict=True):
            counts = photons * np.exp(-enlarged(view))
            counts += np.sqrt(counts) * rng.standard_normal(counts.shape, np.float32)
            views.write(np.log(photons / np.maximum(counts, np.float32(0.5))).astype("<f4"))
            trace.write((enlarged(path_mm) > 0.1).tobytes())


def write_geometry(sample, folder, name, wobble):
    """RTK XML, and a scan.toml that names it. With `wobble`, every view has its own pose."""
    rng = np.random.default_rng(1)
    views = []
    for angle in sample.geometry.angles_deg:
        values = {"GantryAngle": angle, "SourceToIsocenterDistance": SOD, "SourceToDetectorDistance": SDD}
        if wobble:
            values = {key: value + rng.normal(0, 0.1) for key, value in values.items()}
            values |= {key: rng.normal(0, 0.1) for key in ("InPlaneAngle", "OutOfPlaneAngle")}
            values |= {
                f"{part}Offset{axis}": rng.normal(0, 0.2)
                for part in ("Source", "Projection")
                for axis in "XY"
            }
        elements = "".join(f"<{key}>{value}</{key}>" for key, value in values.items())
        views.append(f"<Projection>{elements}</Projection>\n")
    root = "RTKThreeDCircularGeometry"
    (folder / f"{name}.xml").write_text(
        f'<?xml version="1.0"?>\n<{root} version="3">\n{"".join(views)}</{root}>\n'
    )
    (folder / f"{name}.toml").write_text(
        f'views = "views.mha"\ngeometry = "{name}.xml"\nmu_water = {sample.mu_water}\n'
    )


def main(name, target):
    size = SIZES[name]
    columns = min(size.columns, WIDEST_SIMULATED)
    geometry = cbctmar.Geometry.circle(
        sod=SOD,
        sdd=SDD,
        pixel=size.pixel * size.columns / columns,
        shape=(-(-size.rows * columns // size.columns), columns),
        angles_deg=np.linspace(0, 360, size.views, endpoint=False),
    )
    sample = simulate(demo_phantom(), Scanner(geometry=geometry, photons=1e6, scatter=0.4), seed=0)
    with atomic_path(Path(target)) as folder:
        folder.mkdir()
        write_views(sample, size, folder)
        write_geometry(sample, folder, "scan", wobble=False)
        write_geometry(sample, folder, "wobble", wobble=True)
        # The second is as fine as a dental volume: 800 x 800 x 400 at the clinical size.
        fine = (size.grid[0] - 1, size.grid[1] - 1, size.volume[2])
        for file, sides in (("volume.nrrd", size.volume), ("dental.nrrd", fine)):
            volume = cbctmar.reconstruct(sample.scan(), voxel=154 / sides[0], size=sides)
            cbctmar.write_volume(sitk.Clamp(volume, sitk.sitkInt16, -1024, 3071), folder / file)


if __name__ == "__main__":
    main(*sys.argv[1:])
