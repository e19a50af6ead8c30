"""A user's own methods: as objects, by name, in `batch`, and side by side in `compare`."""

import csv
import hashlib
import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image

import cbctmar
from analytic import ASYMMETRIC, BONE, circle, mean_near, scan_of
from cbctmar.comparing.regions import Regions
from cbctmar.errors import InputError
from cbctmar.networks.weights import SHIPPED

EXAMPLE = Path(__file__).resolve().parents[2] / "docs/examples/row_by_row.py"
QUICK = "--voxel 3 --motion off --scatter off"


@pytest.fixture
def scan():
    return scan_of(circle(np.arange(0, 360, 90), shape=(8, 12), pixel=10))


@pytest.fixture
def example(here, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield Path(shutil.copy(EXAMPLE, here))
    sys.modules.pop(EXAMPLE.stem, None)


class Returning:
    def __init__(self, make):
        self.make = make

    def segment(self, scan):
        return self.make(scan.projections)

    def inpaint(self, scan, trace):
        return self.make(scan.projections)


@pytest.mark.parametrize(
    ("role", "make", "message"),
    [
        ("inpainter", lambda views: None, "returned NoneType"),
        ("inpainter", lambda views: views[0], r"shape \(8, 12\)"),
        ("inpainter", lambda views: np.where(views > 1, np.nan, views), "NaN"),
        ("inpainter", lambda views: views + 1e-3, "outside the trace"),
        ("inpainter", lambda views: np.add(views, 1, out=views), "outside the trace"),
        ("segmenter", lambda views: views.T > 1, r"shape \(12, 8, 4\)"),
        ("segmenter", lambda views: views / views.max(), "other values than 0 and 1"),
        ("segmenter", lambda views: views * np.nan, "other values than 0 and 1"),
    ],
)
def test_a_wrong_result_is_named(scan, role, make, message):
    with pytest.raises(InputError, match=f"The {role} Returning .*{message}"):
        if role == "segmenter":
            cbctmar.segment(scan, segmenter=Returning(make))
        else:
            cbctmar.inpaint(scan, scan.projections > 1, inpainter=Returning(make))


def test_a_method_cannot_write_to_the_scan_or_the_trace(scan):
    class Careless:
        def __init__(self, options):
            self.level = options.grow_hu

        def inpaint(self, scan, trace):
            with warnings.catch_warnings(action="error"):
                views = torch.from_numpy(scan.projections)
            views[torch.from_numpy(trace)] = self.level
            trace[...] = True
            return views

    before, trace = scan.projections.copy(), scan.projections > 1
    filled = cbctmar.inpaint(scan, trace, inpainter=Careless, options=cbctmar.MethodOptions(grow_hu=7))
    np.testing.assert_array_equal(filled, np.where(before > 1, 7, before))
    np.testing.assert_array_equal(trace, before > 1)
    assert not cbctmar.segment(scan, segmenter=Returning(lambda v: np.multiply(v, 0, out=v))).any()
    np.testing.assert_array_equal(scan.projections, before)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent_module:Fill", "cannot be imported"),
        ("absent.py:Fill", "no Python file"),
        ("row_by_row:Absent", "no class named 'Absent'"),
        ("row_by_row:Scan", "no method named 'inpaint'"),
        ("json:Fill", "rename json.py"),
    ],
)
def test_a_wrong_name_is_explained(example, command, name, message):
    Path("json.py").touch()
    assert message in command(f"compare scan -o out --inpainter {name}", code=2).err
    assert not Path("out").exists()


def test_the_example_runs_through_compare(example, command):
    assert len(example.read_text().splitlines()) <= 30
    bone = " ".join(map(str, BONE[0]))
    printed = command(
        f"compare scan -o out {QUICK} --segmenter cmar --inpainter interpolation row_by_row:RowByRow "
        f"--reference clean.nrrd --sphere {bone} 4"
    )
    with open("out/methods.csv", encoding="utf-8-sig") as file:
        rows = {(row["method"], row["region"]): row for row in csv.DictReader(file)}
    mine = "cmar + row_by_row:RowByRow"
    assert len(rows) == 6 and mine in printed.out and float(rows[mine, "tissue"]["seconds"]) > 0
    assert float(rows[mine, "tissue"]["rmse"]) < 0.5 * float(rows["uncorrected", "tissue"]["rmse"])
    in_bone = rows[mine, "sphere 1"]
    assert float(in_bone["mean"]) - float(in_bone["bias"]) == pytest.approx(1000, abs=20)
    with Image.open("out/methods.png") as figure:
        assert figure.width > 4 * 400


def test_a_volume_is_compared_through_views_of_its_own(example, command):
    """Hardening leaves a dark band between two balls of metal."""
    geometry = circle(np.arange(0, 360, 3), shape=(40, 56), pixel=2.6)
    metal = scan_of(geometry, [((x, -8.0, 0.0), 5.0, 0.3) for x in (-15.0, 15.0)]).projections
    views = scan_of(geometry).projections + 4 * np.tanh(metal / 4)
    streaked = cbctmar.reconstruct(cbctmar.Scan(views, geometry, mu_water=0.02), voxel=1.5, motion="off")
    cbctmar.write_volume(streaked, "streaked.nrrd")
    line = (
        "compare streaked.nrrd -o out --threshold 3000 --reference clean.nrrd --inpainter row_by_row:RowByRow"
    )
    command(f"{line} --sphere 0 -8 0 4")
    with open("out/methods.csv", encoding="utf-8-sig") as file:
        before, after = (float(row["mean"]) for row in csv.DictReader(file) if row["region"] == "sphere 1")
    assert before < -500 and abs(after) < abs(before) / 4
    assert "--voxel does not apply" in command(f"{line} --voxel 2", code=2).err


def test_regions_are_placed_in_space_whatever_their_grids():
    values = np.random.default_rng(0).normal(0, 50, (10, 12, 14)).astype(np.float32)
    volume = sitk.GetImageFromArray(values)
    volume.SetSpacing((1, 2, 3))
    numbers = np.zeros(values.shape, np.uint8)
    numbers[2:5, 3:6, 1:9] = 7
    labels = sitk.GetImageFromArray(numbers)
    labels.CopyInformation(volume)
    result = cbctmar.Result(volume, volume, labels * 0, None, {})
    turned = (
        sitk.DICOMOrient(labels[:10, 2:, 1:], "SRA"),
        [(6, 10, 12, 3.5)],
        sitk.DICOMOrient(volume - 20, "RAI"),
    )
    tissue, label, sphere = Regions(result, *turned).measured(values)
    assert (tissue["voxels"], label["region"], label["voxels"]) == (values.size, "label 7", 72)
    assert [tissue[name] for name in ("bias", "mae", "rmse")] == pytest.approx([20] * 3, abs=1e-3)
    assert label["deviation"] == pytest.approx(values[2:5, 3:6, 1:9].std())
    assert sphere["mean"] == pytest.approx(mean_near(volume, (6, 10, 12), 3.5), abs=1e-3)
    with pytest.raises(InputError, match="'sphere 1' holds no voxel"):
        Regions(result, None, [(90, 0, 0, 3)], None)
    with pytest.raises(InputError, match="does not cover all of label 7"):
        Regions(result, labels, [], volume[:5])


def test_correct_takes_objects_and_names_them():
    metal = ((-6.0, 5.0, 8.0), 5.0, 0.4)
    geometry = circle(np.arange(0, 360, 6), shape=(40, 56), pixel=2.6)
    trace, truth = scan_of(geometry, [metal]).projections > 0, scan_of(geometry).projections

    class Oracle:
        def inpaint(self, scan, trace):
            return np.where(trace, truth, scan.projections)

    methods = {"segmenter": Returning(lambda views: trace), "inpainter": Oracle()}
    result = cbctmar.correct(scan_of(geometry, (*ASYMMETRIC, metal)), **methods, voxel=3, motion="off")
    assert (result.report["segmenter"], result.report["inpainter"]) == ("Returning", "Oracle")
    np.testing.assert_array_equal(result.trace, trace)
    assert mean_near(result.volume, BONE[0], 4) == pytest.approx(1000, abs=60)


def test_a_batch_takes_code_from_its_user_and_never_from_its_table(example, here, command):
    Path("planted.py").write_text("open('ran', 'w').close()")
    Path("cohort.csv").write_text("name,scan,inpainter\nmine,scan,\ntheirs,scan,planted.py:fill\n")
    line = f"batch cohort.csv -o out {QUICK} --workers 1 --segmenter cmar --inpainter row_by_row:RowByRow"
    printed = command(line, code=1)
    assert "theirs: Its inpainter names code" in printed.err and not Path("ran").exists()
    report = Path("out/mine/report.json").read_text()
    assert json.loads(report)["inpainter"] == "row_by_row:RowByRow" and here.name not in report
    assert "1 done before" in command(line, code=1).out
    example.write_text(example.read_text() + "# An edit.\n")
    assert "1 done," in command(line, code=1).out


def test_given_weights_are_named_by_their_checksum_and_never_dropped(here, command):
    weights = SHIPPED / "fast-unet.safetensors"
    command("segment scan -o trace.nrrd --segmenter unet --segmenter-weights", weights)
    checksum = hashlib.sha256(weights.read_bytes()).hexdigest()
    assert json.loads(Path("trace.json").read_text())["weights_sha256"] == {"segmenter": checksum}
    twice = "correct scan -o v.nrrd --inpainter-weights a --inpainter-weights b"
    assert "takes one file" in command(twice, code=2).err
