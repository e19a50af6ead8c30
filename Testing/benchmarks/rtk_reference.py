"""Time RTK's CPU FDK and Joseph projector on some of a scan's views, and print one JSON line.

python Testing/benchmarks/rtk_reference.py SIZE

Both cost the same for every view, so the times are scaled to all the views. Importing ITK, reading,
allocating the volume and writing are left out, all of which favours RTK.
"""

import json
import sys
import time

import itk
import numpy as np
from itk import RTK as rtk
from measuring import inputs
from sizes import SDD, SIZES, SOD


def circle(angles):
    geometry = rtk.ThreeDCircularProjectionGeometry.New()
    for angle in angles:
        geometry.AddProjection(SOD, SDD, float(angle))
    return geometry


def centred(array, spacing):
    image = itk.image_from_array(array)
    image.SetSpacing(spacing)
    image.SetOrigin([-step * (n - 1) / 2 for step, n in zip(spacing, array.shape[::-1], strict=True)])
    return image


def timed(step, first, second, angles):
    step.SetInput(0, first)
    step.SetInput(1, second)
    step.SetGeometry(circle(angles))
    started = time.perf_counter()
    step.Update()
    return (time.perf_counter() - started) / len(angles)


def main(name):
    size = SIZES[name]
    path, shape = inputs(name) / "views.mha", (size.views, size.rows, size.columns)
    views = np.memmap(path, "<f4", "r", path.stat().st_size - 4 * np.prod(shape), shape)
    tenth = np.linspace(0, size.views, size.views // 10, endpoint=False).astype(int)
    pitch, (nx, ny, nz) = [size.pixel, size.pixel, 1.0], size.grid
    image = itk.Image[itk.F, 3]

    volume = centred(np.zeros((ny, nz, nx), np.float32), [size.voxel] * 3)  # RTK turns about its y
    fdk = rtk.FDKConeBeamReconstructionFilter[image].New()
    fdk_seconds = timed(fdk, volume, centred(np.array(views[tenth]), pitch), tenth * 360 / size.views)

    angles = [11.25, 123.75, 236.25, 348.75]  # each direction through the volume's memory, equally
    blank = centred(np.zeros((len(angles), *shape[1:]), np.float32), pitch)
    joseph = rtk.JosephForwardProjectionImageFilter[image, image].New()
    volume = fdk.GetOutput()
    volume.DisconnectPipeline()
    joseph_seconds = timed(joseph, blank, volume, angles)
    return {
        "fdk": fdk_seconds * size.views,
        "joseph": joseph_seconds * size.views,
        "threads": itk.MultiThreaderBase.GetGlobalDefaultNumberOfThreads(),
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
