"""What the fitted metal adds. Most tests hand `auto` masks with known faults in place of the network's."""

import numpy as np
import pytest
import SimpleITK as sitk

import cbctmar
from analytic import ASYMMETRIC, MU_WATER, circle, line_integrals, scan_of
from cbctmar.errors import Cancelled, InputError
from cbctmar.metal.tuning import EXPLAINED_MM
from cbctmar.methods import MethodOptions, make_segmenter
from cbctmar.scan import Scan
from cbctmar.segmentation.classical.mmar import refined
from cbctmar.segmentation.margin import with_margin
from cbctmar.segmentation.unet import Unet
from cbctmar_training.evaluation.metrics import segmentation_scores

GEOMETRY = circle(np.arange(0, 360, 6), shape=(80, 144), pixel=1.0)
STEEL = ((10, -12, 5), 3.0, 0.5)
TITANIUM = ((-20, 5, -10), 1.5, 0.15)
DENSE_BONE = ((-5, 25, 8), 4.0, 2 * MU_WATER)
NEARBY = round(2 * EXPLAINED_MM / GEOMETRY.pixel_at_axis)
"""Marks so near the metal may stay, since it may have moved. They go back into the views later."""


def shadow_of(*balls, geometry=GEOMETRY):
    return line_integrals(geometry, [(centre, radius, 1) for centre, radius, _ in balls]) > 0.1


def covers_with_a_rim(found, truth):
    """Metal outside the field is modelled on coarse voxels, whose shadow may add a rim."""
    return found[truth].all() and not found[~with_margin(truth, 2)].any()


def segment(name, scan):
    return make_segmenter(name, MethodOptions()).segment(scan)


@pytest.fixture
def given_masks(monkeypatch):
    """Runs a segmenter as though the network had drawn these masks."""

    def run(masks, scan, name="auto"):
        logits = np.where(masks, 8.0, -8.0)
        monkeypatch.setattr(Unet, "logits", lambda *_: [(slice(None), logits)])
        return segment(name, scan)

    return run


def moving():
    """A scan whose patient jumps by 6 mm half way, and its true trace."""
    true = GEOMETRY.moved(np.eye(3), np.outer(np.arange(len(GEOMETRY)) >= 30, (3, 0, 5)))
    scan = Scan(line_integrals(true, (*ASYMMETRIC, STEEL, TITANIUM)), GEOMETRY, MU_WATER)
    return scan, shadow_of(STEEL, TITANIUM, geometry=true)


@pytest.mark.parametrize(("name", "dice"), [("auto", 0.93), ("consistency", 0.85), ("mmar", 0.85)])
def test_each_method_finds_still_metal_and_nothing_else(name, dice):
    found = segment(name, scan_of(GEOMETRY, (*ASYMMETRIC, STEEL)))
    assert segmentation_scores(found, shadow_of(STEEL))["dice"] > dice
    assert not segment(name, scan_of(GEOMETRY)).any()


def test_bone_is_dropped_even_if_every_view_marks_it(given_masks):
    assert not given_masks(shadow_of(DENSE_BONE), scan_of(GEOMETRY, (*ASYMMETRIC, DENSE_BONE))).any()


def test_specks_are_dropped_and_the_metal_is_kept_as_drawn(given_masks):
    truth = shadow_of(STEEL, TITANIUM)
    masks = truth.copy()
    for view, column in enumerate(np.random.default_rng(0).integers(10, 130, len(masks))):
        masks[view, 68:72, column : column + 4] = True
    found = given_masks(masks, scan_of(GEOMETRY, (*ASYMMETRIC, STEEL, TITANIUM)))
    assert np.array_equal(found, truth)


def test_a_sheet_seen_edge_on_is_dropped_but_far_metal_is_not(given_masks):
    pin = ((220, 0, -15), 2.5, 0.5)
    views, truth = line_integrals(GEOMETRY, (*ASYMMETRIC, STEEL, pin)), shadow_of(STEEL, pin)
    masks = truth.copy()
    views[0, 68:71, 40:100] += 1
    masks[0, 68:71, 40:100] = True
    assert covers_with_a_rim(given_masks(masks, Scan(views, GEOMETRY, MU_WATER)), truth)


def test_a_collimator_blade_is_not_metal(tmp_path):
    views = line_integrals(GEOMETRY)
    views[:, :4] += 4
    np.save(tmp_path / "views.npy", views)
    assert not cbctmar.segment(cbctmar.read_scan(tmp_path / "views.npy", sod=400, sdd=600, pixel=1.0)).any()


def test_moving_metal_is_kept_where_the_consistency_check_loses_it(given_masks):
    scan, truth = moving()
    scores = segmentation_scores(given_masks(truth, scan), truth)
    assert scores["recall"] == 1
    assert scores["dice"] > 0.97
    assert segmentation_scores(given_masks(truth, scan, "consistency"), truth)["recall"] < 0.5


@pytest.mark.parametrize(("distance", "dice"), [(70, 0.98), (150, 0.98), (220, 0.9)])
def test_metal_outside_the_field_is_kept(given_masks, distance, dice):
    """Near the source, one voxel of its coarse model is twelve pixels wide."""
    pin = ((distance, 0, 0), 2.5, 0.5)
    truth = shadow_of(pin)
    assert 0 < truth.any(axis=(1, 2)).mean() < 0.6
    found = given_masks(truth, scan_of(GEOMETRY, (*ASYMMETRIC, pin)))
    assert found[truth].all()
    assert segmentation_scores(found, truth)["dice"] > dice


def test_thin_titanium_is_given_back_to_the_views_that_missed_it(given_masks):
    truth = shadow_of(TITANIUM)
    masks = truth.copy()
    masks[10:25] = False
    found = given_masks(masks, scan_of(GEOMETRY, (*ASYMMETRIC, TITANIUM)))
    assert segmentation_scores(found[10:25], truth[10:25])["dice"] > 0.8


def test_dense_metal_that_every_view_missed_is_found(given_masks):
    truth = shadow_of(STEEL)
    found = given_masks(np.zeros_like(truth), scan_of(GEOMETRY, (*ASYMMETRIC, STEEL)))
    assert segmentation_scores(found, truth)["dice"] > 0.85


def test_the_detector_may_lie_on_its_side(given_masks):
    geometry = GEOMETRY.transposed()
    truth = shadow_of(TITANIUM, geometry=geometry)
    masks = truth | shadow_of(DENSE_BONE, geometry=geometry)
    found = given_masks(masks, scan_of(geometry, (*ASYMMETRIC, TITANIUM, DENSE_BONE)))
    assert segmentation_scores(found, truth)["dice"] > 0.99


@pytest.mark.parametrize("geometry", [None, GEOMETRY[::20], circle(np.zeros(20), shape=GEOMETRY.shape)])
def test_auto_is_the_network_when_the_views_cannot_be_compared(geometry):
    scan = Scan(line_integrals(geometry or GEOMETRY[:2], (*ASYMMETRIC, STEEL)), geometry)
    found = segment("auto", scan)
    assert found.any()
    assert np.array_equal(found, segment("unet", scan))


@pytest.mark.parametrize("name", ["mmar", "consistency"])
def test_methods_that_need_a_geometry_say_so(name):
    with pytest.raises(InputError, match="needs the geometry"):
        segment(name, Scan(np.zeros((20, 8, 8))))


def test_the_check_can_be_cancelled():
    def progress(step, fraction):
        if step == "Fitting the metal":
            raise Cancelled

    with pytest.raises(Cancelled):
        make_segmenter("auto", MethodOptions()).segment(
            scan_of(GEOMETRY[::3], (*ASYMMETRIC, STEEL)), progress
        )


def test_mmar_moves_a_misplaced_trace_onto_the_edges():
    geometry = circle(0, shape=(120, 160), pixel=0.4)
    truth = shadow_of(STEEL, geometry=geometry)[0]
    coarse = np.roll(truth, (5, -4), (0, 1))
    found = refined(line_integrals(geometry, (*ASYMMETRIC, STEEL))[0], coarse, 9)
    assert segmentation_scores(coarse, truth)["dice"] < 0.7
    assert segmentation_scores(found, truth)["dice"] > 0.93


def paths_through(*ellipsoids, geometry=GEOMETRY):
    """The line integrals of (centre, half axes, attenuation), each a ball in a space that is stretched."""
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in geometry.shape)
    source, detector, u, v = (
        vectors[:, None, None] for vectors in (geometry.source, geometry.detector, geometry.u, geometry.v)
    )
    rays = detector - source + columns[:, None] * u + rows[:, None, None] * v
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    views = np.zeros(rays.shape[:3], np.float32)
    for centre, axes, mu in ellipsoids:
        start, step = (source - centre) / axes, rays / axes
        a, b, c = (step**2).sum(-1), (step * start).sum(-1), (start**2).sum(-1) - 1
        views += 2 * mu * np.sqrt(np.maximum(b**2 - a * c, 0)) / a
    return views


def noisy(views, photons=1000):
    return -np.log(np.random.default_rng(0).poisson(photons * np.exp(-views)).clip(1) / photons)


@pytest.fixture(scope="module")
def plastic():
    """Views of two discs, one in the mid-plane, and two walls; and where each is seen edge on."""
    discs = [((3, -2, z), (33, 33, 1.2), 1.2 * MU_WATER) for z in (0, 16)]
    walls = [((x, 0, -13), (0.8, 28, 10), 1.2 * MU_WATER) for x in (-12, 10)]
    views = paths_through(*discs, *walls)
    return views, views > 0.3


def test_plastic_seen_edge_on_is_dropped_even_if_every_view_marks_it(given_masks, plastic):
    views, masks = plastic
    assert masks.sum(axis=(1, 2)).min() > 500
    assert not given_masks(masks, Scan(noisy(views), GEOMETRY, MU_WATER)).any()


@pytest.mark.parametrize(
    "metal",
    [((10, -12, 4), 3.0, 0.5), ((-20, 5, 0), 1.5, 0.15)],
    ids=["touching a disc", "titanium inside a disc"],
)
def test_metal_is_told_from_the_plastic_that_its_shadow_joins(given_masks, plastic, metal):
    (views, masks), truth = plastic, shadow_of(metal)
    scan = Scan(noisy(views + line_integrals(GEOMETRY, [metal])), GEOMETRY, MU_WATER)
    found = given_masks(masks | truth, scan)
    assert found[truth].mean() > 0.97
    assert (found & ~with_margin(truth, NEARBY)).sum() < 0.01 * masks.sum()


def test_plastic_level_with_metal_outside_the_field_is_not_harmed(monkeypatch, plastic):
    (views, masks), pin = plastic, ((70, 0, 3), 3.0, 0.5)
    monkeypatch.setattr(Unet, "segment", lambda *_: masks | shadow_of(pin))
    result = cbctmar.correct(Scan(noisy(views + line_integrals(GEOMETRY, [pin])), GEOMETRY, MU_WATER))
    images = cbctmar.reconstruct(Scan(views, GEOMETRY, MU_WATER)), result.uncorrected, result.volume
    true, before, after = (sitk.GetArrayFromImage(image)[image.GetDepth() // 2] for image in images)
    disc = true > -300
    assert np.abs(after - true)[disc].mean() < np.abs(before - true)[disc].mean()
    assert result.report["metal_mm3"] == 0


def test_a_moving_titanium_sheet_in_the_mid_plane_is_kept(given_masks):
    true = GEOMETRY.moved(np.eye(3), np.outer(np.sin(np.linspace(0, 5, len(GEOMETRY))), (1, 1, 0.5)))
    sheet = paths_through(((0, 0, 0), (15, 12, 0.5), 0.15), geometry=true)
    scan = Scan(line_integrals(true) + sheet, GEOMETRY, MU_WATER)
    assert given_masks(sheet > 0, scan)[sheet > 0].all()


def test_dark_corners_are_dropped_but_metal_on_the_axis_is_not(given_masks):
    rows, columns = np.indices(GEOMETRY.shape)
    corners = np.minimum(rows, rows[::-1]) + np.minimum(columns, columns[:, ::-1]) < 7
    wire = paths_through(((0, 0, 0), (0.6, 0.6, 15), 0.15))
    scan = Scan(line_integrals(GEOMETRY) + wire + 2 * corners, GEOMETRY, MU_WATER)
    assert np.array_equal(given_masks((wire > 0) | corners, scan), wire > 0)


def test_a_faint_bar_whose_shadow_touches_the_metal_is_cut_off(given_masks):
    truth, bar = shadow_of(STEEL), np.zeros((len(GEOMETRY), *GEOMETRY.shape), bool)
    bar[20:23] = truth[20:23].any(axis=1, keepdims=True)
    found = given_masks(truth | bar, scan_of(GEOMETRY, (*ASYMMETRIC, STEEL)))
    assert found[truth].all()
    assert not (found & ~with_margin(truth, NEARBY)).any()
