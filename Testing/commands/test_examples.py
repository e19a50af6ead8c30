"""The demo, and the examples in the README and the docs, on a scan coarser than the demo's own.

Python blocks run as they stand, sharing their page's variables. A `cbctmar` line in a shell block runs if
the files that it reads are there; the others have their arguments checked. Slicer tests its own pages.
"""

import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from cbctmar_cli.main import build_parser, main
from cbctmar_training import demo

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(p for p in ROOT.glob("docs/*.md") if not p.name.startswith("slicer"))]
READS = "scan", "volume", "source", "cohort", "segmenter_weights", "inpainter_weights"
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


def run_or_check(words):
    with suppress(SystemExit):  # --help and --version
        arguments = build_parser(words[0]).parse_args(words)
        reads = [path for name in READS if isinstance(path := getattr(arguments, name, None), Path)]
        present = reads and all(path.exists() and not path.is_absolute() for path in reads)
        if present and not getattr(arguments, "scheduler", None):
            assert main(words) == 0, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of(page, demo_folder, tmp_path, monkeypatch):
    shutil.copytree(demo_folder, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    text, variables = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + block[2], str(page), "exec"), variables)
        elif block[1] in ("", "sh", "bash", "shell", "console"):
            for words in command_lines(block[2]):
                run_or_check(words)
