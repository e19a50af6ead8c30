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
        views = write_scan(scan, Path(folder, "scan"))
        ran(program, "correct", views, "-o", volume, "--metal", metal, *_options(grid))
        return cbctmar.read_volume(volume), cbctmar.read_volume(metal)


def reconstructed_by(program: Path, scan: cbctmar.Scan, grid: Grid) -> sitk.Image:
    with tempfile.TemporaryDirectory() as folder:
        volume = Path(folder, "volume.nrrd")
        ran(program, "reconstruct", write_scan(scan, Path(folder, "scan")), "-o", volume, *_options(grid))
        return cbctmar.read_volume(volume)


def _options(grid: Grid) -> list[str]:
    center = (f"{mm:f}" for mm in grid.center)
    return ["--voxel", str(grid.spacing[0]), "--size", *map(str, grid.size), "--center", *center]


def ran(program: Path, *words: str | Path) -> str:
    """What the program printed."""
    try:
        done = subprocess.run([program, *words], capture_output=True, text=True)
    except OSError as error:
        raise InputError(f"The program {program} cannot be run: {error.strerror}.") from error
    if done.returncode:
        raise InputError(f"The program {program} failed: {done.stderr.strip()}")
    return done.stdout
