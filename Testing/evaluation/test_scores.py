import csv
import math

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from skimage.metrics import peak_signal_noise_ratio

from cbctmar.grid import Grid
from cbctmar_training.evaluation.cases import distance_from
from cbctmar_training.evaluation.lesions import lesion_contrasts, lesion_scores
from cbctmar_training.evaluation.metrics import (
    Regions,
    implant_scores,
    segmentation_scores,
    trace_scores,
    volume_scores,
)
from cbctmar_training.evaluation.tables import Row, as_csv, markdown, mean_and_error, ratio_of_means
from cbctmar_training.simulation.implants.voxels import voxelise
from cbctmar_training.simulation.phantom import MetalPart
from cbctmar_training.simulation.showcase import lesion_phantom
from cbctmar_training.simulation.solids import ellipsoid


@given(st.integers(0, 2**16), st.floats(0.1, 0.9))
def test_overlap_agrees_with_itk(seed, share):
    found, truth = np.random.default_rng(seed).random((2, 4, 9, 11)) < share
    itk = sitk.LabelOverlapMeasuresImageFilter()
    itk.Execute(*(sitk.GetImageFromArray(mask.view(np.uint8)) for mask in (found, truth)))
    expected = {"dice": itk.GetDiceCoefficient(), "iou": itk.GetJaccardCoefficient()}
    expected |= {"recall": found[truth].mean(), "fpr": found[~truth].mean()}
    assert segmentation_scores(found, truth) == pytest.approx(expected)


def test_a_scan_without_metal_has_a_false_positive_rate_and_no_dice():
    scores = segmentation_scores(np.eye(10, dtype=bool), np.zeros((10, 10), bool))
    assert scores["fpr"] == 0.1
    assert math.isnan(scores["dice"])


def test_only_the_trace_counts():
    rng = np.random.default_rng(0)
    truth, trace = 4 * rng.random((3, 8, 8)), rng.random((3, 8, 8)) < 0.3
    filled = truth + np.where(trace, rng.choice([-0.1, 0.1], truth.shape), 9)
    psnr = peak_signal_noise_ratio(truth[trace], filled[trace], data_range=truth.max())
    assert trace_scores(filled, truth, trace) == pytest.approx({"mae": 0.1, "psnr": psnr})


def test_volume_scores_leave_out_air_and_metal():
    grid = Grid.of(size=(80, 80, 12), voxel=1.0)
    x, y, z = grid.axes()
    radius = np.hypot(x, y) + 0 * z
    reference = np.select([radius < 20, radius < 35], [900, 40], -1000).astype(np.float32)
    bead = tuple(MetalPart("beads", "steel", *piece) for piece in voxelise(ellipsoid(0, 3), 0.25))
    distance = distance_from(bead, grid)
    true_distance = np.maximum(np.hypot(radius, z) - 3, 0)
    np.testing.assert_allclose(distance[true_distance < 9], true_distance[true_distance < 9], atol=1)

    regions = Regions.of(reference, distance)
    junk = np.where((reference == -1000) | (true_distance == 0), 5000, reference)
    clean = volume_scores(junk, reference, regions)
    assert clean.pop("edge_error") > 1000  # An edge has two sides, so the air beside the skin counts there.
    assert clean == pytest.approx(
        {"hu_error": 0, "bone_error": 0, "streak": 0, "hu_psnr": math.inf, "ssim": 1}
        | {"soft_error": 0, "implant_kept": 1, "bone_5mm_error": 0}
    )
    streaked = volume_scores(
        junk + np.sign(np.sin(x)) * np.where(true_distance < 12, 200, 50), reference, regions
    )
    assert (streaked["bone_error"], streaked["streak"]) == (200, 100)
    assert 50 < streaked["hu_error"] < 80
    assert streaked["ssim"] < 0.9


def test_standard_errors_agree_with_scipy_and_the_bootstrap():
    rng = np.random.default_rng(0)
    below = rng.uniform(5, 20, 200)
    above = 0.4 * below + rng.normal(size=200)
    assert mean_and_error([*above, math.nan]) == pytest.approx((above.mean(), stats.sem(above)))
    draws = rng.integers(200, size=(2000, 200))
    ratio, error = ratio_of_means(zip(above, below, strict=True))
    assert ratio == pytest.approx(above.sum() / below.sum())
    assert error == pytest.approx((above[draws].sum(axis=1) / below[draws].sum(axis=1)).std(), rel=0.1)


def test_tables_show_each_scan_and_the_summary():
    rows = [
        Row("a", "one", {"dice": 0.9, "fpr": 2e-5}, {"share": (1, 4)}),
        Row("b", "one", {"dice": 0.7, "fpr": 4e-5}, {"share": (3, 6)}),
        Row("c", "one", {"dice": math.nan, "fpr": 0.0}, group="without metal"),
    ]
    first, second = (" ".join(table.split()) for table in markdown(rows).split("### ")[1:])
    assert "| mean | 0.8000 +- 0.1000 | 0.0300 +- 0.0100 | 0.375 +- 0.125 |" in first
    assert "| ratio of means | | | 0.400 +- 0.120 |" in first
    assert "dice" not in second
    assert [line["share"] for line in csv.DictReader(as_csv(rows).splitlines())] == ["0.25", "0.5", ""]


def test_lesion_scores_tell_erasing_from_inventing():
    lesions, intact = (lesion_phantom(fracture=both, lucency=both, voxel=0.4) for both in (True, False))
    grid = lesions.grid
    true = {
        "true_lesions": lesion_contrasts(lesions.hu, grid),
        "true_intact": lesion_contrasts(intact.hu, grid),
    }
    assert all(true["true_lesions"][name] - value > 120 for name, value in true["true_intact"].items())

    def scores(first, second):
        return lesion_scores(
            lesions=lesion_contrasts(first, grid), intact=lesion_contrasts(second, grid), **true
        )

    for name in ("fracture", "lucency"):
        halved = scores((lesions.hu + intact.hu) / 2 + 100, intact.hu + 100)
        assert (halved[f"{name}_kept"], halved[f"{name}_false"]) == pytest.approx((0.5, 0), abs=1e-3)
        assert scores(lesions.hu, lesions.hu)[f"{name}_false"] == pytest.approx(1)
    assert scores(*(ndimage.gaussian_filter(p.hu, 3) for p in (lesions, intact)))["fracture_kept"] < 0.4


def test_implant_scores_see_a_severed_rod():
    share = np.zeros((20, 5, 5))
    share[:, 2, 2] = 1
    mask = share > 0
    mask[8:12] = False
    assert implant_scores(9000.0 * mask, mask, share) == pytest.approx(
        {"metal_bright": 0.8, "mask_dice": 32 / 36, "pieces": 2, "true_pieces": 1}
    )
