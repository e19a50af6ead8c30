"""`cbctmar simulate`: splits, resuming, the paper's route from a scan, and bad input."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from analytic import circle
from cbctmar.errors import Cancelled, InputError
from cbctmar.images import to_image
from cbctmar.io.scans import write_scan
from cbctmar_cli.main import main
from cbctmar_training.simulation.dataset import read_dataset, read_manifest
from cbctmar_training.simulation.from_scan import phantom_from_scan
from cbctmar_training.simulation.generate import write_dataset
from cbctmar_training.simulation.recipe import Recipe
from cbctmar_training.simulation.scanner import Scanner
from cbctmar_training.simulation.simulator import simulate
from cbctmar_training.simulation.subjects import find_sources, plan_jobs
from simple_phantoms import block, knee

TINY = Recipe(
    scans=3, views=2, detector=(32, 12), pixel_at_axis=3, kv=90, scatter=0, implants=("beads",), metal_free=0
)
FLAGS = "--scans 2 --views 2 --detector 32 12 --pixel-at-axis 3 --kv 90 --scatter 0 --workers 1"


def run(*words):
    return main(["simulate", *FLAGS.split(), *map(str, words)])


def write_ct(path, shift=0):
    phantom = knee(voxel=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(to_image(phantom.hu + shift, phantom.grid), path)


def contents(folder):
    return {entry.path.relative_to(folder): entry.load().corrupted for entry in read_dataset(folder)}


def test_an_interrupted_or_extended_run_ends_as_an_unbroken_one(tmp_path):
    write_dataset(tmp_path / "whole", TINY, workers=1)

    def stop(step, fraction):
        raise Cancelled

    with pytest.raises(Cancelled):
        write_dataset(tmp_path / "broken", replace(TINY, scans=2), workers=1, progress=stop)
    (first,) = read_dataset(tmp_path / "broken")
    written = first.path.stat().st_mtime_ns
    write_dataset(tmp_path / "broken", TINY, workers=1)
    assert first.path.stat().st_mtime_ns == written
    np.testing.assert_equal(contents(tmp_path / "broken"), contents(tmp_path / "whole"))
    assert read_manifest(tmp_path / "broken") == read_manifest(tmp_path / "whole")
    assert len(write_dataset(tmp_path / "broken", replace(TINY, scans=1), workers=1)) == 3

    with pytest.raises(InputError, match="begun with seed = 0, not 1"):
        write_dataset(tmp_path / "broken", replace(TINY, seed=1), workers=1)
    manifest = read_manifest(tmp_path / "whole") | {"format": 99}
    (tmp_path / "whole" / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="format 99"):
        read_dataset(tmp_path / "whole")


def test_noisy_and_clean_sets_show_the_same_patients(tmp_path):
    noisy, clean = (
        write_dataset(tmp_path / dose, replace(TINY, scans=1, photons=dose), workers=1)[0].load()
        for dose in ("noisy", "clean")
    )
    np.testing.assert_array_equal(noisy.path_mm, clean.path_mm)
    np.testing.assert_allclose(noisy.truth, clean.truth, atol=1e-4)
    assert 300 <= noisy.notes["scanner"]["photons"] <= 1400
    assert (noisy.twin - noisy.truth).std() > 1.5 * (clean.twin - clean.truth).std()


def test_ct_subjects_are_files_or_subfolders_and_changed_inputs_are_noticed(tmp_path, capsys):
    for name in ("ann/left.nii.gz", "ann/right.nii.gz", "bo.nrrd"):
        write_ct(tmp_path / "ct" / name)
    words = "-o", tmp_path / "set", "--ct", tmp_path / "ct", "--anatomy", "ct", "--implants", "beads"
    assert run(*words, "--hold-out", "ann") == 0
    assert {e.subject: e.split for e in read_dataset(tmp_path / "set")} == {
        "ann": "validation",
        "bo": "train",
    }
    write_ct(tmp_path / "ct" / "bo.nrrd", shift=5)
    assert run(*words, "--hold-out", "ann") == 2
    assert "inputs have changed" in capsys.readouterr().err


@given(st.integers(2, 12), st.floats(0, 1), st.integers(0, 99))
def test_no_subject_lends_anatomy_or_metal_to_both_splits(tmp_path_factory, subjects, share, seed):
    root = tmp_path_factory.getbasetemp()
    scans = tuple(root / f"patient{i}" / side / "scan.toml" for i in range(subjects) for side in "LR")
    recipe = Recipe(scans=60, from_scan=scans, validation=share, seed=seed)
    jobs = plan_jobs(recipe, find_sources(recipe))
    train, validation = (
        {source.path.parents[1] for job in jobs if job.split == split for source in job.sources}
        for split in ("train", "validation")
    )
    assert not train & validation
    if 0 < share < 1:
        assert sum(job.split == "validation" for job in jobs) == pytest.approx(60 * share, abs=1.01)


def scanned(*metal):
    scanner = Scanner(geometry=circle(np.arange(0, 360, 3), shape=(24, 100), pixel=2), photons=1e5, scatter=0)
    return simulate(knee(*metal), scanner, seed=0)


def test_the_papers_route_recovers_the_metal_and_the_tissue():
    original = scanned(block("titanium", (8, 8, 10), (30, 10, 0)), block("steel", (6, 6, 8), (-30, 0, 0)))
    phantom = phantom_from_scan(original.scan())
    assert sorted(part.material for part in phantom.metal) == ["steel", "titanium"]
    assert phantom.hu.max() < 3400
    again = simulate(phantom, Scanner(geometry=original.geometry, photons=1e5, scatter=0), seed=1)
    assert again.trace[original.path_mm > 1].mean() > 0.99
    assert again.trace.sum() < 2 * original.trace.sum()
    middle = np.s_[:, 6:18]
    assert np.abs(again.truth - original.truth)[middle].mean() < 0.04


def test_a_rebuilt_scan_keeps_its_thin_metal_and_is_as_thick_as_the_original(tmp_path):
    """The shaft is under three voxels thick, the knee overflows the field, and the beam is soft."""
    head, shaft = block("titanium", (8, 8, 8), (-14, 0, 0)), block("titanium", (30, 2.5, 2.5), (5, 0, 0))
    geometry = circle(np.arange(0, 360, 4), shape=(24, 60), pixel=2)
    scanner = Scanner(geometry=geometry, kv=70, copper_mm=0, photons=1e5, scatter=0)
    original = simulate(knee(head, shaft), scanner, seed=0)
    write_scan(original.scan(), tmp_path / "scan")
    recipe = Recipe(scans=1, from_scan=(tmp_path / "scan",), metal_free=0)
    again = write_dataset(tmp_path / "set", recipe, workers=1)[0].load()
    assert again.trace[original.path_mm > 1].mean() > 0.95
    assert again.truth.mean() == pytest.approx(original.truth.mean(), rel=0.05)
    assert np.abs(again.truth - original.truth).mean() < 0.05 * original.truth.mean()


def test_a_data_set_from_scans_keeps_their_scanner_and_combines_their_metal(tmp_path):
    for name, x in (("a", 30), ("b", -30)):
        write_scan(scanned(block("steel", (6, 6, 8), (x, 0, 0))).scan(), tmp_path / name)
    words = "--scans 8 --views 2 --validation 0 --metal-free 0 --scatter 0 --workers 1"
    assert (
        main(
            [
                "simulate",
                "-o",
                str(tmp_path / "set"),
                "--from-scan",
                str(tmp_path / "a"),
                str(tmp_path / "b"),
                *words.split(),
            ]
        )
        == 0
    )
    rows = read_manifest(tmp_path / "set")["samples"]
    assert any(row["more_metal_from"] for row in rows)
    for row, entry in zip(rows, read_dataset(tmp_path / "set"), strict=True):
        sample = entry.load()
        assert sample.corrupted.shape == (2, 24, 100)
        assert len(sample.notes["implants"]) == 1 + len(row["more_metal_from"])


def test_implants_are_laid_over_radiographs(tmp_path):
    (tmp_path / "images").mkdir()
    image = np.zeros((200, 200), np.uint8)
    image[:, 80:120] = 120
    Image.fromarray(image).save(tmp_path / "images" / "arm.png")
    recipe = Recipe(scans=1, radiographs=tmp_path / "images", implants=("screw",), metal_free=0)
    sample = write_dataset(tmp_path / "set", recipe, workers=1)[0].load()
    np.testing.assert_allclose(sample.twin[0] / sample.twin.max(), image / 120)
    assert sample.trace[:, :, 80:120].any()
    assert (sample.corrupted - sample.twin)[sample.path_mm > 2].mean() > 0.1


def test_bad_input_gets_one_sentence_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_ct(tmp_path / "raw" / "knee.nrrd", shift=1024)
    write_ct(tmp_path / "ct" / "knee.nrrd")
    mesh = trimesh.creation.box((4, 4, 20))
    trimesh.Trimesh(mesh.vertices, mesh.faces[:-2]).export(tmp_path / "open.stl")
    before = sorted(tmp_path.rglob("*"))
    for words, cause in [
        ("--ct empty", "no CT volume"),
        ("--ct raw", "not in HU"),
        ("--implants open.stl", "open"),
        ("--implants spoon", "no implant named"),
        ("--radiographs empty", "no metal-free"),
        ("--ct ct --hold-out hip", "no subject named 'hip'"),
        ("--ct ct -o ct/set", "inside the input"),
        ("-o raw", "not an empty folder"),
        ("--kv 9", "kv must be"),
        ("--metal-free 10", "from 0 to 1"),
        ("--sod 300", "describes a scan"),
        ("--scanner fan-2023", "Only random scanners"),
        ("--voxel 0.001", "memory"),
    ]:
        assert run("-o", "set", *words.split()) == 2, words
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
        assert sorted(tmp_path.rglob("*")) == before, words
