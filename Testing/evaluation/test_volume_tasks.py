"""The scores that look for harm, and what `correct-volume` must reach on the real volumes."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from cbctmar.methods import MethodOptions
from cbctmar.runtime.progress import silent
from cbctmar_training.evaluation.hybrids import HYBRIDS
from cbctmar_training.evaluation.metrics import Regions, harm_scores
from cbctmar_training.evaluation.real_scores import edges_vs_flat, lowest_peak_kept
from cbctmar_training.evaluation.sheet import Sheet
from cbctmar_training.evaluation.volume_tasks import evaluate_volumes

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not (DATA / "real-volumes").is_dir(), reason=f"there is no real data in {DATA}"
)

Y, X = np.mgrid[-64:64, -64:64].astype(np.float32)
DISTANCE = np.maximum(np.hypot(X, Y) - 3, 0)[None]
ANATOMY = np.select(
    [np.hypot(X, Y) < 11, np.hypot(X - 36, Y) < 12, np.hypot(X, Y) < 60], [900, 900, 30], -1000
)
ANATOMY = ndimage.gaussian_filter(ANATOMY.astype(np.float32), 0.7)[None]
STREAKED = np.where(DISTANCE == 0, 3071, ANATOMY + 40 * np.sin(25 * np.arctan2(Y, X)))


def test_each_kind_of_harm_shows_in_its_own_score():
    regions = Regions.of(ANATOMY, DISTANCE)
    right = np.where(DISTANCE == 0, 3071, ANATOMY)
    ideal = {"soft_error": 0, "bone_error": 0, "edge_error": 0, "implant_kept": 1}
    assert harm_scores(right, ANATOMY, regions, STREAKED) == ideal
    blurred = np.where(DISTANCE > 16, ndimage.gaussian_filter(ANATOMY, (0, 2, 2)), right)
    for name, harmed in (
        ("implant_kept", np.where(np.hypot(X, Y) < 2, 60, right)),
        ("bone_error", np.where((DISTANCE > 0) & (DISTANCE < 6), 300, right)),
        ("edge_error", np.where(regions.soft_tissue, right, blurred)),
    ):
        scores = harm_scores(harmed, ANATOMY, regions, STREAKED)
        assert [key for key in ideal if scores[key] != ideal[key]] == [name]


def test_removing_streaks_changes_edges_no_more_than_flat_tissue_but_blurring_does():
    assert edges_vs_flat(STREAKED, ANATOMY, DISTANCE) == pytest.approx(1, abs=0.1)
    assert edges_vs_flat(STREAKED, ndimage.gaussian_filter(ANATOMY, (0, 1, 1)), DISTANCE) > 1.5


def test_a_dimmed_end_of_a_seed_is_noticed():
    before = np.zeros((3, 9, 9), np.float32)
    before[:, 4, 4] = 1500, 2500, 1200
    assert lowest_peak_kept(before, np.where(before == 1200, 600, before), before == 2500) == 0.5


def test_the_hybrids_keep_test_and_training_subjects_apart():
    assert len(HYBRIDS["test"]) >= 12
    assert not any("/train/" in recipe.file for recipe in HYBRIDS["test"].values())
    assert all("/train/" in recipe.file for recipe in HYBRIDS["validation"].values())


def scored(task, names, cache):
    places = {"data": DATA, "cache": cache, "against": None}
    rows = evaluate_volumes(
        task, "test", names, **places, options=MethodOptions(), sheet=Sheet(), progress=silent
    )
    return {row.case: row.values for row in rows if row.method == "correct-volume"}


@needs_data
def test_real_teeth_come_back_bit_identical_in_every_window(tmp_path):
    rows = scored("metal-free", ["teeth-no-metal", "face-nasalseg"], tmp_path)
    assert [row["identical"] for row in rows.values()] == [1] * 8


@needs_data
def test_no_region_of_a_hybrid_gets_worse_under_strong_streaks_or_weak(tmp_path):
    rows = scored("hybrid", ["jaw-filling", "ankle-screws"], tmp_path)
    for row in rows.values():
        assert max(row[f"{part}_vs_uncorrected"] for part in ("soft", "bone", "edge")) <= 1
        assert row["implant_kept"] > 0.995
    assert rows["jaw-filling"]["teeth_mean"] == pytest.approx(1, abs=0.05)


@needs_data
def test_real_rods_stay_and_the_difference_shows_no_anatomy(tmp_path):
    row = scored("real-volumes", ["spinal-rods"], tmp_path)["spinal-rods"]
    assert row["edges_vs_flat"] <= 1.3 and row["streaks_left"] < 1 and row["implant_kept"] > 0.995
