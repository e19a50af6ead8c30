"""From files, as users have them, to a volume."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import analytic
from cbctmar import InputError, read_scan, reconstruct
from cbctmar.images import grid_of
from cbctmar.io.scanners.orbits import rotation
from cbctmar_cli.main import main

SLAB = {"voxel": 2.0, "size": (56, 56, 16)}


def counts_of(geometry, balls=analytic.ASYMMETRIC):
    return np.round(50_000 * np.exp(-analytic.line_integrals(geometry, balls))).astype(np.uint16)


def small(angles, pixel=2.0):
    return analytic.circle(angles, shape=(40, 88), pixel=pixel)


def check(scan, water=10, spread=25):
    """Water at 0 HU with no ring or hole, and each insert in its own place. Returns the report."""
    report = {}
    image = reconstruct(scan, report=report, **SLAB)
    hu, (x, y, z) = sitk.GetArrayFromImage(image), grid_of(image).axes()

    def beyond(ball, margin):
        (cx, cy, cz), radius, _ = ball
        return np.sqrt((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2) > radius + margin

    inside = ~beyond(analytic.WATER, -5) & np.all(
        [beyond(ball, 4) for ball in analytic.ASYMMETRIC[1:]], axis=0
    )
    assert abs(hu[inside].mean()) < water and hu[inside].std() < spread
    assert abs(analytic.mean_near(image, (0, 0, 0), 3)) < 3 * water
    for (centre, _, mu), expected in zip(analytic.ASYMMETRIC[1:], (1000, -1000, 500), strict=True):
        assert analytic.mean_near(image, centre) == pytest.approx(expected, abs=70), mu
    return report


ANGLES = {
    "unsorted": np.random.default_rng(0).permutation(np.arange(0, 360, 4)),
    "negative": np.arange(-180, 180, 4),
    "falling": np.arange(0, -360, -4),
    "through 360": np.arange(200, 560, 4) % 360,
    "inclusive": np.arange(0, 361, 4),
    "jittered": np.arange(0, 360, 8) + np.random.default_rng(0).uniform(-3, 3, 45),
}


@pytest.mark.parametrize("name", ANGLES)
def test_any_full_turn_is_a_full_turn(read, name):
    scan = read(counts_of(small(ANGLES[name])), pixel=2, angles=ANGLES[name], mu_water=0.02)
    assert not check(scan, spread=45)["warnings"]


@pytest.mark.parametrize(
    "angles", [np.arange(361), np.arange(0, -360, -4)], ids=["0 to 360", "the other way"]
)
def test_with_no_angles_given(read, angles):
    scan = read(counts_of(small(angles)), pixel=2, mu_water=0.02)
    assert np.allclose(scan.geometry.source, small(angles).source)
    assert not check(scan)["warnings"]


@pytest.mark.parametrize("share", [-0.45, -0.25, 0.25, 0.45])
def test_a_shifted_and_rolled_detector(read, share):
    geometry = analytic.circle(np.arange(0, 360, 3), shape=(56, 96), pixel=1.1 if abs(share) < 0.3 else 0.9)
    geometry = geometry.rolled(0.5).shifted(columns=96 * share)
    check(read(counts_of(geometry), pixel=geometry.pixel, mu_water=0.02))


def test_a_short_scan_with_a_slight_offset(read):
    geometry = small(np.arange(0, 200, 2)).shifted(columns=0.3)
    assert not check(read(counts_of(geometry), pixel=2, arc=200, mu_water=0.02))["warnings"]


def test_too_short_an_arc_says_that_data_are_missing(read):
    report = {}
    reconstruct(read(counts_of(small(np.arange(0, 150, 3))), pixel=2, arc=150), report=report, **SLAB)
    assert any("missing" in warning for warning in report["warnings"])


def test_wide_anatomy_has_no_bright_rim_and_outside_the_field_is_air(read):
    scan = read(
        counts_of(small(np.arange(0, 360, 4)), [((0, 0, 0), 75, 0.02)]), pixel=2, flat=50_000, mu_water=0.02
    )
    hu = sitk.GetArrayFromImage(reconstruct(scan, voxel=2, size=(90, 90, 3)))
    assert hu.max() < 80 and abs(hu[1, 45, 45]) < 30 and (hu[:, :10] == -1000).all()


def test_dead_pixels_and_zero_counts_leave_a_finite_volume(read):
    stack = counts_of(small(np.arange(0, 360, 4))).astype(np.float32)
    stack[:, 20, 30], stack[7, 21, 50], stack[9, 3, 3] = 0, np.nan, -5
    check(read(stack, pixel=2, mu_water=0.02))


@pytest.mark.parametrize(("sod", "sdd"), [(0.4, 0.6), (1.000, 1.536)])
def test_distances_in_metres(read, counts, sod, sdd):
    with pytest.raises(InputError, match="in mm"):
        read(counts, sod=sod, sdd=sdd)


def test_a_voxel_far_too_large(read, counts):
    with pytest.raises(InputError, match="voxel"):
        reconstruct(read(counts), voxel=400)


def test_bad_input_is_one_sentence_and_leaves_no_file(counts, tmp_path, capfd):
    np.save(tmp_path / "views.npy", counts)
    arguments = ["reconstruct", str(tmp_path / "views.npy"), "-o", str(tmp_path / "out.nrrd")]
    assert main([*arguments, "--sod", "600", "--sdd", "400", "--pixel", "2.5"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "swapped" in line and [path.name for path in tmp_path.iterdir()] == ["views.npy"]


def test_the_real_cylinder_scan(shared_data):
    scan = read_scan(
        shared_data / "cylinder-scan", sod=308.7, sdd=457.7, pixel=0.3703, axis="horizontal", mu_water=0.02
    )
    estimated = scan.report["estimated"]
    # The data's description fits the offset to the plastic, and the roll to the loose beads' tracks.
    assert estimated["offset_pixels"] == pytest.approx(2.0, abs=0.2)
    assert estimated["roll_deg"] == pytest.approx(-0.57, abs=0.15)
    assert estimated["direction"] == "cw" and estimated["direction_clear"]

    image = reconstruct(scan, voxel=0.25, size=(100, 100, 100), center=(0, 0, -19))
    mu = (sitk.GetArrayFromImage(image) / 1000 + 1) * 0.02
    labels, count = ndimage.label(ndimage.gaussian_filter(mu, 2) > 0.08)
    assert count == 2
    first, second = np.multiply(ndimage.center_of_mass(mu, labels, [1, 2]), 0.25)
    print(estimated, f"beads {np.linalg.norm(first - second):.2f} mm apart")
    assert np.linalg.norm(first - second) == pytest.approx(20.2, abs=0.2)


@pytest.mark.parametrize(("name", "voxel", "z"), [("fuse", 0.03, 2.6), ("head-phantom", 1, 30)])
def test_the_real_scans_are_sharp_with_no_options(shared_data, name, voxel, z):
    """Moving the axis by a pixel either way, or turning the other way, only blurs them."""
    scan = read_scan(shared_data / "real-scans" / name)

    def sharpness(geometry):
        other = replace(scan, geometry=geometry, mu_water=0.02)
        image = reconstruct(other, voxel=voxel, size=(160, 160, 6), center=(0, 0, z))
        return np.mean(ndimage.gaussian_gradient_magnitude(sitk.GetArrayFromImage(image), 0.8) ** 2)

    found = scan.geometry
    turned = found.moved(rotation((0, 0, 1), -2 * found.angles_deg))
    rivals = [found.shifted(columns=-1), found.shifted(columns=1), turned]
    print(name, scan.report["estimated"], f"{1 - scan.usable.mean():.0%} of the pixels are unusable")
    assert sharpness(found) > max(map(sharpness, rivals))
    # The fuse's round frame leaves the corners dark. The other detector is lit all over.
    assert scan.usable[np.ix_([20, -20], [20, -20])].tolist() == [[name != "fuse"] * 2] * 2
    if name == "fuse":  # Its light falls off towards the frame, and it has no flat field.
        image = reconstruct(scan, voxel=0.1, size=(100, 100, 4), center=(0, 0, z))
        air = [analytic.mean_near(image, (x, 0, z), 0.5) for x in (-4, -2.5, 2.5, 4)]
        print(f"The air reads {min(air):.0f} to {max(air):.0f} HU")
        assert air == pytest.approx([-1000] * 4, abs=50)


def test_a_tilted_orbit_keeps_all_that_every_view_sees(read):
    level = analytic.circle(np.arange(0, 360, 4), shape=(72, 88), pixel=2)
    tilted = level.moved(np.array([rotation(u / 2, -30) for u in level.u]))
    report = {}
    scan = read(counts_of(tilted), geometry=tilted, mu_water=0.02)
    image = reconstruct(scan, voxel=2, report=report)
    for point in ((4, -3, 0), (4, -3, 25), (4, -3, -25), (-25, -3, 0), (4, -30, 0)):
        assert abs(analytic.mean_near(image, point, 3)) < 400
    assert "laminography" in report["warnings"][0]


def test_a_helix_is_refused(read):
    level = small(np.arange(0, 360, 4))
    helix = level.moved(np.eye(3), np.outer(np.linspace(-25, 25, 90), (0, 0, 1)))
    with pytest.raises(InputError, match="helix"):
        reconstruct(read(counts_of(helix), geometry=helix), **SLAB)


@pytest.mark.parametrize("center", [(200, 0, 0), (0, 0, -90), (70, 70, 0)])
def test_a_grid_wholly_outside_the_field_is_refused(truth, center):
    with pytest.raises(InputError, match="outside the field"):
        reconstruct(truth, voxel=2, size=(16, 16, 16), center=center)
    assert (
        analytic.mean_near(reconstruct(truth, voxel=2, size=(40, 8, 8), center=(70, 0, 0)), (34, 0, 0)) > -99
    )
