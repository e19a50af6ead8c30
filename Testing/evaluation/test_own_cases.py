"""`evaluate` on a user's folder, and a simulated sample as a scan."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import cbctmar
from analytic import ASYMMETRIC, MU_WATER, circle, line_integrals
from cbctmar.errors import InputError
from cbctmar.io.scans import write_scan
from cbctmar.io.stacks import write_stack
from cbctmar_cli.main import main
from cbctmar_training.evaluation.own_cases import load_own_cases
from cbctmar_training.simulation.sample import Sample

CENTRE, RADIUS = (-6.0, 5.0, 8.0), 7.0


@pytest.fixture(scope="module")
def sample():
    geometry = circle(np.arange(0, 360, 6), shape=(40, 56), pixel=2.6)
    truth, path = line_integrals(geometry, ASYMMETRIC), line_integrals(geometry, [(CENTRE, RADIUS, 1)])
    stacks = {"corrupted": truth + 0.4 * path, "twin": truth, "truth": truth, "path_mm": path}
    return Sample(**stacks, geometry=geometry, mu_water=MU_WATER, kv=90)


@pytest.fixture
def folder(sample, tmp_path):
    folder = tmp_path / "my.cases"
    sample.save(folder / "simulated.npz")
    write_scan(sample.scan(), folder / "measured/scan")
    write_scan(sample.scan("truth"), folder / "measured/reference")
    write_stack(sample.trace, folder / "measured/trace.nrrd")
    return folder


def test_the_true_metal_is_found_from_path_lengths_and_from_a_trace(folder):
    cases = list(load_own_cases(folder, voxel=2))
    assert [case.name for case in cases] == ["measured", "simulated"]
    for case in cases:
        assert 8 * case.metal_share.sum() == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.2)
        centre = [np.sum(axis * case.metal_share) / case.metal_share.sum() for axis in case.grid.axes()]
        assert centre == pytest.approx(CENTRE, abs=0.5)


def test_the_command_scores_both_kinds_alike(folder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lazy_fill.py").write_text(
        "class Keep:\n def inpaint(_, scan, trace): return scan.projections"
    )
    words = ["evaluate", "--set", str(folder), "-o", str(tmp_path), "--inpainter", "interpolation"]

    def scored(task, *more):
        assert main([*words, *more, "--task", task]) == 0
        return list(csv.DictReader((tmp_path / f"my-cases-{task}.csv").read_text().splitlines()))

    _, measured, _, simulated = scored("inpaint", "lazy_fill:Keep")
    assert measured["method"] == "lazy_fill:Keep"
    # The mean chord of a ball is 4/3 of its radius.
    assert float(measured["mae"]) == float(simulated["mae"]) == pytest.approx(0.4 * 4 / 3 * RADIUS, rel=0.03)
    (row,) = scored("correct", "--segmenter", "truth", "--voxel", "3", "--cases", "measured")
    assert float(row["error_vs_uncorrected"]) < 0.5


def test_an_incomplete_case_is_named_before_any_is_scored(folder, sample):
    write_stack(sample.trace[1:], folder / "measured/trace.nrrd")
    with pytest.raises(InputError, match="trace of measured has the shape"):
        next(load_own_cases(folder, task="segment"))
    (folder / "measured/trace.nrrd").unlink()
    with pytest.raises(InputError, match="named 'trace'"):
        load_own_cases(folder)
    with pytest.raises(InputError, match="not on 'hybrid'"):
        load_own_cases(folder, task="hybrid")


def test_a_sample_is_read_as_a_scan(sample, tmp_path):
    replace(sample, kv=75).save(file := tmp_path / "sample.npz")
    scan = cbctmar.read_scan(file)
    np.testing.assert_array_equal(scan.projections, sample.corrupted)
    np.testing.assert_array_equal(scan.geometry.detector, sample.geometry.detector)
    assert (scan.mu_water, scan.kv) == (MU_WATER, 75)
    assert main(["info", str(file)]) == 0
    np.savez(file, views=sample.truth)
    with pytest.raises(InputError, match="cannot be read as a simulated sample"):
        cbctmar.read_scan(file)
