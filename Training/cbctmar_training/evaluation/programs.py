"""Another installation's `cbctmar`, such as an earlier release, run on what we score."""

import subprocess
import tempfile
from pathlib import Path

import SimpleITK as sitk

import cbctmar
from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.io.scans import write_scan


def volume_corrected_by(program: Path, image: sitk.Image) -> sitk.Image:
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.nrrd"), Path(folder, "after.nrrd")
        cbctmar.write_volume(image, before)
        ran(program, "correct-volume", before, "-o", after)
        return cbctmar.read_volume(after)


def scan_corrected_by(program: Path, scan: cbctmar.Scan, grid: Grid) -> tuple[sitk.Image, sitk.Image]:
    """The corrected volume and the metal's mask."""
    with tempfile.TemporaryDirectory() as folder:
        volume, metal = Path(folder, "volume.nrrd"), Path(folder, "metal.nrrd")
        center = (f"{mm:f}" for mm in grid.center)
        place = "--voxel", str(grid.spacing[0]), "--size", *map(str, grid.size), "--center", *center
        ran(
            program, "correct", write_scan(scan, Path(folder, "scan")), "-o", volume, "--metal", metal, *place
        )
        return cbctmar.read_volume(volume), cbctmar.read_volume(metal)


def ran(program: Path, *words: str | Path) -> str:
    """What the program printed."""
    try:
        done = subprocess.run([program, *words], capture_output=True, text=True)
    except OSError as error:
        raise InputError(f"The program {program} cannot be run: {error.strerror}.") from error
    if done.returncode:
        raise InputError(f"The program {program} failed: {done.stderr.strip()}")
    return done.stdout
