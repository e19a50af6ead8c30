import csv
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import cbctmar
from cbctmar.errors import InputError
from cbctmar.segmentation.margin import with_margin
from cbctmar_cli.main import main
from cbctmar_training.evaluation import sets
from cbctmar_training.evaluation.recipes import RECIPES, SUBJECTS, LesionRecipe, Protocol, Recipe
from cbctmar_training.evaluation.sets import case_names, load_cases
from cbctmar_training.evaluation.tasks import evaluate
from cbctmar_training.evaluation.torsos import TORSO_RECIPES
from cbctmar_training.simulation.implants import Implant

TINY = Protocol(pixel=1.0, voxel=1.0, shape=(40, 120), views=90, scatter=0)
TINY_SET = {
    "steel-plate": Recipe("limb", (Implant("plate", "steel", 1.2, near=(0, 0, 0)),), TINY, width_mm=100),
    "clean-knee": Recipe("limb", (), TINY, width_mm=100),
    "lesions-steel": LesionRecipe("steel", True, TINY),
    "intact-steel": LesionRecipe("steel", False, TINY),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def cases(monkeypatch, cache):
    """Loads from a validation set of miniature, procedural scans."""
    monkeypatch.setitem(sets._SETS, "validation", dict(TINY_SET))
    return lambda *names, cache=cache: load_cases("validation", names, cache=cache)


def test_the_fixed_sets_cover_the_hard_cases_and_share_no_subject():
    assert (len(case_names("test", ["metal"])), len(case_names("test", ["clean"]))) == (17, 6)
    assert case_names("test") == case_names("validation")
    assert set(case_names("test")) == {*RECIPES, *TORSO_RECIPES["test"]}
    assert all(recipe.file.startswith("anatomy/test/") for recipe in TORSO_RECIPES["test"].values())
    assert all(recipe.file.startswith("anatomy/train/") for recipe in TORSO_RECIPES["validation"].values())
    assert all(file.startswith("ct/test/") for file, _ in SUBJECTS["test"].values())
    assert all(file.startswith("ct/train/") for file, _ in SUBJECTS["validation"].values())
    with pytest.raises(InputError, match="no case named 'elbow'"):
        case_names("test", ["elbow"])


def test_the_true_trace_scores_perfectly_and_cmar_nearly(cases):
    truth, cmar, _, clean = evaluate(cases(), task="segment", segmenters=["truth", "cmar"])
    assert (truth.scores["dice"], truth.scores["fpr"]) == (1, 0)
    assert 0.75 < cmar.scores["dice"] < 1
    assert (clean.group, clean.scores["fpr"]) == ("without metal", 0)


def test_baselines_score_one_against_themselves(cases):
    (filled,) = evaluate(cases(), task="inpaint", inpainters=["interpolation"])
    assert filled.values["mae_vs_interpolation"] == pytest.approx(1)
    assert filled.scores["changed_outside"] == 0
    corrected, clean = evaluate(cases(), task="correct", segmenters=["truth"], inpainters=["nmar"])
    case = next(cases())
    filled = cbctmar.inpaint(case.sample.scan(), with_margin(case.sample.trace, 1), inpainter="nmar")
    nmar = cbctmar.reconstruct(replace(case.sample.scan(), projections=filled), **case.volume_options)
    excess = case.score(sitk.GetArrayFromImage(nmar))["hu_error"] - case.noise_floor["hu_error"]
    assert corrected.ratios["excess_vs_nmar"][1] == pytest.approx(excess)
    assert 0 < corrected.values["excess_vs_uncorrected"] < corrected.values["error_vs_uncorrected"] < 0.6
    assert clean.scores == {"identical": 1, "largest_change_hu": 0}


def test_interpolation_erases_what_the_uncorrected_volume_keeps(cases):
    plain, filled = evaluate(
        cases("lesions"), task="lesions", segmenters=["truth"], inpainters=["interpolation"]
    )
    assert filled.scores["lucency_kept"] < plain.scores["lucency_kept"] - 0.1


def test_the_volume_task_gives_twelve_bits_and_scores_doing_nothing_as_one(cases, monkeypatch):
    def do_nothing(image, options):
        assert image.GetPixelID() == sitk.sitkInt16
        assert sitk.GetArrayViewFromImage(image).max() <= 3071
        return SimpleNamespace(volume=image)

    monkeypatch.setitem(vars(cbctmar), "correct_volume", do_nothing)
    metal, clean = evaluate(cases(), task="volume")
    assert metal.values["error_vs_uncorrected"] == metal.values["bone_vs_uncorrected"] == 1
    assert clean.scores["identical"] == 1


def test_against_a_measured_truth_noise_is_forgiven_and_shading_is_not(cases):
    case = next(cases("metal"))
    case.sample.notes["smoothing_mm"] = 1.5
    noise = np.random.default_rng(0).normal(0, 100, case.grid.shape) + 9000 * (case.metal_distance_mm == 0)
    assert case.score(case.reference + noise)["hu_error"] < 10
    assert case.score(case.reference + 100)["hu_error"] == pytest.approx(100, abs=3)


def test_a_baseline_is_kept_until_its_code_changes(cases):
    sizes = []

    def brightness(case, gain=1.0):
        sizes.append(case.sample.truth.size)
        return {"mean": gain * float(case.sample.truth.mean())}

    first = next(cases("metal")).remembered("brightness", brightness)
    case = next(cases("metal"))
    assert case.remembered("brightness", brightness) == first
    assert sizes.count(case.sample.truth.size) == 1
    changed = case.remembered("brightness", lambda case: brightness(case, 1.01))
    assert changed["mean"] == pytest.approx(1.01 * first["mean"])


def test_a_damaged_or_outdated_case_is_built_again(cases, tmp_path):
    first = next(cases("clean", cache=tmp_path)).sample.corrupted
    file = tmp_path / "validation-set" / "clean-knee" / "sample.npz"
    file.write_bytes(file.read_bytes()[:1000])
    np.testing.assert_array_equal(next(cases("clean", cache=tmp_path)).sample.corrupted, first)
    sets._SETS["validation"]["clean-knee"] = replace(TINY_SET["clean-knee"], protocol=replace(TINY, views=20))
    assert len(next(cases("clean", cache=tmp_path)).sample.corrupted) == 20


def test_the_command_writes_a_table_and_a_sheet(cases, cache, tmp_path, capsys):
    arguments = ["--set", "validation", "--task", "segment", "--segmenter", "cmar", "--cache", str(cache)]
    assert not main(["evaluate", *arguments, "-o", str(tmp_path), "--progress", "none"])
    assert (tmp_path / "validation-segment.md").read_text() in capsys.readouterr().out
    lines = csv.DictReader((tmp_path / "validation-segment.csv").read_text().splitlines())
    assert [line["case"] for line in lines] == ["steel-plate", "clean-knee"]
    with Image.open(tmp_path / "validation-segment.png") as sheet:
        assert (np.asarray(sheet) == (40, 170, 90)).all(axis=2).any()


def test_missing_data_gets_one_sentence_and_leaves_nothing(tmp_path):
    command = [sys.executable, "-m", "cbctmar_cli", "evaluate", "--data", "absent", "--progress", "none"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.strip().endswith("there is no folder absent; give --data.")
    assert not list(tmp_path.iterdir())
