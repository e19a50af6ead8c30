from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import cbctmar
from analytic import BONE, CAVITY, MU_WATER, circle, line_integrals, mean_near, scan_of
from cbctmar.methods import WINDOWS
from cbctmar.tomography.imaging import Imaging

RNG = np.random.default_rng(1)
ORBITS = {
    "full": ("full", circle()),
    "short": ("short", circle(np.arange(300, 500, 1.25)).shifted(columns=0.3)),
    "short, clockwise": ("short", circle(np.arange(0, -230, -1.5))),
    "half-fan": ("half-fan", circle(shape=(96, 88)).shifted(columns=22).rolled(0.5)),
    "half-fan, far the other way": ("half-fan", circle(shape=(96, 72)).shifted(columns=-32)),
    "uneven and unsorted": ("full", circle(RNG.permutation(np.arange(0, 360, 2) + RNG.uniform(-1, 1, 180)))),
    "both ends": ("full", circle(np.linspace(0, 360, 181))),
    "wobbling": ("full", circle().moved(Rotation.from_rotvec(RNG.normal(0, 0.005, (180, 3))).as_matrix())),
    "horizontal axis": ("full", circle().transposed()),
}


@pytest.mark.parametrize("name", ORBITS)
def test_water_is_within_10_hu_and_the_hand_is_right(name):
    kind, geometry = ORBITS[name]
    report = {}
    volume = cbctmar.reconstruct(scan_of(geometry), report=report)
    assert report["orbit"]["kind"] == kind
    assert not report["warnings"]
    for point in [(0, 0, 0), (4, -30, 0), (-25, 0, 0), (-20, 8, 6), (20, -8, 6), (20, 8, -6)]:
        assert abs(mean_near(volume, point, 3)) < 10
    assert mean_near(volume, BONE[0]) == pytest.approx(1000, abs=20)
    assert mean_near(volume, CAVITY[0]) == pytest.approx(-1000, abs=20)


@pytest.mark.parametrize("name", ["full", "short", "half-fan"])
def test_agreement_with_rtk(name):
    itk = pytest.importorskip("itk")
    from itk import RTK as rtk

    angles, offset = (
        (np.arange(0, 210, 1.5), 0) if name == "short" else (np.arange(0, 360, 2), 40 * (name != "full"))
    )
    geometry = circle(angles).shifted(columns=offset)
    scan = scan_of(geometry)
    theirs = rtk.ThreeDCircularProjectionGeometry.New()
    for angle in angles:
        theirs.AddProjection(400.0, 600.0, float(angle), 1.5 * offset, 0.0)
    stack = itk.image_from_array(scan.projections)
    stack.SetSpacing([1.5, 1.5, 1])
    stack.SetOrigin([-63.5 * 1.5, -47.5 * 1.5, 0])
    for weighting in (rtk.DisplacedDetectorImageFilter, rtk.ParkerShortScanImageFilter):
        step = weighting[type(stack)].New(Input=stack, Geometry=theirs)
        step.Update()
        stack = step.GetOutput()
    volume = itk.image_from_array(np.zeros((64, 24, 64), np.float32))
    volume.SetOrigin([-31.5, -11.5, -31.5])
    feldkamp = rtk.FDKConeBeamReconstructionFilter[type(stack)].New(Geometry=theirs)
    feldkamp.SetInput(0, volume)
    feldkamp.SetInput(1, stack)
    feldkamp.Update()
    expected = 1000 * (itk.array_from_image(feldkamp.GetOutput())[::-1].transpose(1, 0, 2) / MU_WATER - 1)
    ours = cbctmar.reconstruct(scan, voxel=1, size=(64, 64, 24), window="ram-lak")
    assert np.abs(sitk.GetArrayViewFromImage(ours) - expected).mean() < (0.5 if name == "full" else 8)


def test_truncated_anatomy_has_no_bright_rim_and_air_lies_outside_the_field():
    volume = cbctmar.reconstruct(
        scan_of(circle(shape=(64, 96)), [((3, 0, 0), 70, MU_WATER)]), voxel=1, size=(128, 128, 8)
    )
    assert all(abs(mean_near(volume, (0, y, 0))) < 40 for y in (0, 30, 44, -44))
    assert mean_near(volume, (0, 55, 0)) == -1000


def test_slabs_and_a_region_of_interest_give_the_same_voxels(monkeypatch):
    scan = scan_of(circle())
    whole = sitk.GetArrayFromImage(cbctmar.reconstruct(scan, voxel=1, size=(60, 60, 60)))
    monkeypatch.setitem(Imaging.volume.__kwdefaults__, "slab_bytes", scan.projections.nbytes // 3)
    part = cbctmar.reconstruct(scan, voxel=1, size=(20, 30, 40), center=(20, -15, 10))
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(part), whole[20:, :30, 40:], atol=0.1)


def test_each_window_is_smoother_than_the_ramp_and_keeps_water_at_zero():
    scan = scan_of(circle())
    scan = replace(
        scan, projections=scan.projections + np.random.default_rng(0).normal(0, 0.01, scan.projections.shape)
    )
    blocks = {name: cbctmar.reconstruct(scan, voxel=1, size=(12, 12, 8), window=name) for name in WINDOWS}
    noise = {name: sitk.GetArrayViewFromImage(block).std() for name, block in blocks.items()}
    assert noise["ram-lak"] > noise["shepp-logan"] > noise["cosine"] > noise["hamming"] > noise["hann"]
    assert all(abs(mean_near(block, (0, 0, 0), 9)) < 3 for block in blocks.values())


@pytest.mark.parametrize("mu", [0.016, 0.03])
def test_water_is_found_from_the_soft_tissue_peak(mu):
    report = {}
    cbctmar.reconstruct(
        cbctmar.Scan(line_integrals(circle()) * mu / MU_WATER, circle()), voxel=4, report=report
    )
    assert report["mu_water_from"] == "soft-tissue peak"
    assert report["mu_water_per_mm"] == pytest.approx(mu, rel=0.005)


def test_the_kv_sets_the_scale_where_there_is_no_soft_tissue():
    report = {}
    cbctmar.reconstruct(cbctmar.Scan(line_integrals(circle()) * 3, circle(), kv=110), voxel=4, report=report)
    assert report["mu_water_from"] == "kV"
    assert report["mu_water_per_mm"] == pytest.approx(0.02059, rel=0.03)  # NIST's water at 60 keV


def test_too_short_an_arc_says_that_data_are_missing():
    report = {}
    cbctmar.reconstruct(scan_of(circle(np.arange(0, 180, 4))), voxel=4, report=report)
    assert "missing" in report["warnings"][0]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"voxel": 40}, "far too large"),
        ({"voxel": float("nan")}, "positive"),
        ({"size": (10, 0, 10)}, "size"),
        ({"voxel": 0.001}, "limit"),
        ({"size": (3100, 3100, 3100)}, "would fit"),
        ({"window": "box"}, "hann"),
        ({"backend": "gpu"}, "astra"),
    ],
)
def test_bad_settings_name_their_cause(keywords, message):
    with pytest.raises(cbctmar.InputError, match=message):
        cbctmar.reconstruct(scan_of(circle(np.arange(0, 360, 12))), **keywords)
