"""The demo, and the examples in the README and the docs, on a scan coarser than the demo's own.

Python blocks run as they stand, sharing their page's variables, and TOML and CSV blocks are read. Each
`cbctmar` line runs, on stand-ins for the user's files and with the budgets in `SHORTENED`. Those that need
the real data, a GPU or a cluster only have their arguments checked. Slicer tests its own pages.
"""

import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import trimesh
from PIL import Image

import cbctmar
from cbctmar.batch.cohort import read_cohort
from cbctmar.io.scan_toml import read_scan_toml
from cbctmar_cli.main import build_parser, main
from cbctmar_training import demo

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(p for p in ROOT.glob("docs/*.md") if not p.name.startswith("slicer"))]
CHECKED_ONLY = {"evaluate", "reproduce", "check-gpu", "--scheduler"}
SHORTENED = {
    "simulate": "--scans 2 --views 2 --binning 4 --voxel 2.5 --scatter 0 --workers 1",
    "train": "--steps 1 --batch-size 1 --pool 0 --workers 1",
    "compare": "--voxel 2 --motion off",
    "batch": "--voxel 2 --inpainter nmar --workers 1",
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "demo"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "GEOMETRY", demo.GEOMETRY[::3].binned(3, 3))
        assert main(["demo", "-o", str(folder), "--scan-only"]) == 0
        assert [path.name for path in folder.iterdir()] == ["scan"]
        assert main(["demo", "-o", str(folder)]) == 0
    return folder


def test_the_demo_removes_the_dark_streaks_from_the_leg(demo_folder):
    before, after, metal = (
        sitk.ReadImage(demo_folder / f"{name}.nrrd") for name in ("uncorrected", "corrected", "metal")
    )
    # Muscle on the line of a screw, between its tip and the skin.
    points = [
        before.TransformPhysicalPointToIndex((x, y, 5.0))
        for x in (14.0, 18.0, 22.0)
        for y in (-6.0, -3.0, 0.0)
    ]
    errors = [np.mean([abs(image[point] - 50) for point in points]) for image in (before, after)]
    assert errors[1] < errors[0] / 2
    assert sitk.GetArrayViewFromImage(metal).any() and (demo_folder / "comparison.png").is_file()


def command_lines(block):
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.match(r"\s*(?:\$ )?(?:\w+=\S+ )*(?:\S*/)?cbctmar (.*)", line):
            yield shlex.split(found[1], comments=True)


@pytest.fixture(scope="module")
def users_folder(demo_folder):
    """The demo, and a file or folder for each name that the examples give to the user's own data."""
    folder = demo_folder.parent
    scan, volume = cbctmar.read_scan(demo_folder / "scan"), sitk.ReadImage(demo_folder / "uncorrected.nrrd")
    for name in ("views", "my-ct", "my-radiographs", "my-cases"):
        (folder / name).mkdir()
    for name in ("a", "b", "cohort/leg"):
        shutil.copytree(demo_folder / "scan", folder / name)
    for number, view in enumerate(scan.projections):
        tifffile.imwrite(folder / f"views/{number}.tif", (30_000 * np.exp(-view)).astype(np.uint16))
    stack = sitk.GetImageFromArray(scan.projections)
    stack.SetSpacing((*scan.geometry.pixel, 1))
    stack.SetOrigin(
        [-step * (n - 1) / 2 for step, n in zip(stack.GetSpacing(), stack.GetSize(), strict=True)]
    )
    sitk.WriteImage(stack, folder / "views.mha")
    distances = "<SourceToIsocenterDistance>392</SourceToIsocenterDistance>"
    distances += "<SourceToDetectorDistance>580</SourceToDetectorDistance>"
    views = "".join(
        f"<Projection><GantryAngle>{a}</GantryAngle></Projection>" for a in scan.geometry.angles_deg
    )
    root = "RTKThreeDCircularGeometry"
    (folder / "rtk.xml").write_text(f'<{root} version="3">{distances}{views}</{root}>')
    cbctmar.write_volume(volume, folder / "dicom-folder")
    picture = Image.fromarray((50 * scan.projections[0].clip(0, 5)).astype(np.uint8))
    picture.save(folder / "wrist.png")
    for name in ("first", "second"):
        picture.resize((256, 256)).save(folder / f"my-radiographs/{name}.png")
        sitk.WriteImage(sitk.Clamp(volume, sitk.sitkInt16, -1000, 1200), folder / f"my-ct/{name}.nrrd")
    trimesh.creation.cylinder(radius=4, height=80).export(folder / "my-nail.stl")
    return folder


def run_or_check(words):
    with suppress(SystemExit):  # --help and --version
        build_parser(words[0]).parse_args(words)
        if CHECKED_ONLY.isdisjoint(words):
            assert main([*words, *SHORTENED.get(words[0], "").split()]) == 0, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of(page, users_folder, tmp_path, monkeypatch):
    shutil.copytree(users_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    text, variables = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + block[2], str(page), "exec"), variables)
        elif block[1] == "toml":
            Path("example.toml").write_text(block[2])
            described = read_scan_toml(Path("example.toml"))
            assert described.vectors or described.settings.sod
        elif block[1] == "csv":
            Path("example.csv").write_text(block[2])
            assert {case.problem for case in read_cohort(Path("example.csv"))} == {None}
        elif block[1] in ("", "sh", "bash", "shell", "console"):
            for words in command_lines(block[2]):
                run_or_check(words)
