"""Time one call of the Python API, with its input already in memory, and print one JSON line.

python Testing/benchmarks/api_call.py FEATURE[:METHOD] SIZE
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from measuring import cohort, inputs, scratch
from sizes import SIMULATED, SIZES

import cbctmar
from cbctmar.grid import Grid
from cbctmar.io.scans import describe_scan
from cbctmar.io.stacks import read_trace
from cbctmar.methods import MethodOptions, make_projector
from cbctmar.scan import Scan


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def forward(scan, size, backend):
    """A quarter of the views, so the projector's setting up is counted four times over."""
    grid = Grid.of(size=size.grid, voxel=size.voxel)
    volume, geometry, projector = np.ones(grid.shape, np.float32), scan.geometry[::4], make_projector(backend)
    return {
        "seconds": seconds(lambda: projector.forward(volume, grid, geometry)) * size.views / len(geometry)
    }


def networks(scan):
    """Milliseconds a view for the shipped segmenter, and for the paper's U-Net through the same code."""
    from cbctmar.networks.paper_unet import PaperUnet
    from cbctmar.networks.runtime import placed
    from cbctmar.segmentation.unet import Unet

    segmenter, figures = Unet(MethodOptions()), {}
    for name, views in (("shipped", 40), ("paper", 2)):
        if name == "paper":  # its speed does not depend on its weights
            segmenter.network = placed(PaperUnet()).eval()
        chosen = np.linspace(0, len(scan.projections) - 1, views).astype(int)
        segmenter.segment(Scan(scan.projections[:1], scan.geometry[:1]))
        figures[name] = (
            1000
            * seconds(partial(segmenter.segment, Scan(scan.projections[chosen], scan.geometry[chosen])))
            / views
        )
    return figures


def writing(feature, size_name, backend, out):
    """The call for a feature of `cbctmar_training`. Its files go into `out`."""
    from cbctmar_training.batch import correct_cohort
    from cbctmar_training.demo import demo_scan
    from cbctmar_training.simulation.generate import write_dataset
    from cbctmar_training.simulation.recipe import Recipe

    size = SIZES[size_name]
    if feature == "simulate":
        return partial(write_dataset, out, Recipe(detector=(size.columns, size.rows), **SIMULATED), workers=1)
    if feature == "demo":
        return lambda: cbctmar.correct(demo_scan())
    table, settings = cohort(size_name, out), {"voxel": size.voxel, "backend": backend}

    def batch():
        for row in correct_cohort(table, out / "results", settings=settings):
            if row.status != "done":
                sys.exit(row.message)

    return batch


def main(name, size_name, backend="auto"):
    feature, _, method = name.partition(":")
    if feature in ("simulate", "demo", "batch"):
        with scratch() as out:
            return {"seconds": seconds(writing(feature, size_name, backend, Path(out)))}
    size, folder = SIZES[size_name], inputs(size_name)
    if feature == "info":
        return {"seconds": seconds(partial(describe_scan, folder / "scan.toml"))}
    if feature == "read":
        return {"seconds": seconds(partial(cbctmar.read_scan, folder / "scan.toml"))}
    if feature in ("correct-volume", "convert"):
        volume = cbctmar.read_volume(folder / "volume.nrrd")
        if feature == "correct-volume":
            return {"seconds": seconds(partial(cbctmar.correct_volume, volume, backend=backend))}
        with scratch() as dicom:
            return {"seconds": seconds(partial(cbctmar.write_volume, volume, dicom))}
    scan = cbctmar.read_scan(folder / "scan.toml")
    if feature == "forward":
        return forward(scan, size, backend)
    if feature == "networks":
        return networks(scan)
    if feature == "segment":
        keywords = {"segmenter": method or "auto"}
    elif feature == "inpaint":
        keywords = {"inpainter": method or "auto", "trace": read_trace(folder / "trace.mha")}
    else:
        keywords = {"voxel": size.voxel, "size": size.grid}
    return {"seconds": seconds(partial(getattr(cbctmar, feature), scan, backend=backend, **keywords))}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
