import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from analytic import circle
from cbctmar.errors import InputError
from cbctmar.methods import make_projector
from cbctmar_training.simulation.implants import KINDS, Implant, fit_implants, random_implant
from cbctmar_training.simulation.implants.orthopaedic import bone_plate, bone_screw
from cbctmar_training.simulation.implants.sites import BoneSite
from cbctmar_training.simulation.implants.stl import read_stl
from cbctmar_training.simulation.implants.voxels import voxelise
from cbctmar_training.simulation.phantom import METALS
from cbctmar_training.simulation.solids import box, cylinder, ellipsoid, frame_along, rod


def volume(pieces):
    return sum(fraction.sum(dtype=float) * np.prod(grid.spacing) for fraction, grid in pieces)


def parts_volume(parts):
    return volume((part.fraction, part.grid) for part in parts)


def inside(solid, points):
    return solid.distance(np.array(points, np.float32).T) < 0


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.floats(0.5, 3))
def test_solids_keep_their_volume_in_any_pose(seed, radius):
    rng = np.random.default_rng(seed)
    pose = rng.normal(0, 30, 3), frame_along(rng.normal(size=3), rng.normal(size=3))
    for solid, expected in (
        (ellipsoid(0, (radius + 1, 2, 3)), 8 * np.pi * (radius + 1)),
        (box(0, (radius, 2, 5)), 80 * radius),
        (rod((0, 0, 0), (0, 12, 16), radius), np.pi * radius**2 * (20 + 4 * radius / 3)),
        (cylinder(radius + 1, 0, 10) - cylinder(radius, -1, 11), 10 * np.pi * (2 * radius + 1)),
    ):
        assert volume(voxelise(solid.placed(*pose), 0.2)) == pytest.approx(expected, rel=0.03)


def test_a_long_oblique_rod_is_cheap_and_its_pieces_project_without_seams():
    ends = np.array([(-60, -50, -60), (60, 50, 60)])
    pieces = voxelise(rod(*ends, 2.0), 0.2)
    assert sum(fraction.size for fraction, _ in pieces) < 0.05 * np.prod((ends[1] - ends[0]) / 0.2)

    geometry = circle([20], shape=(400, 400), pixel=0.6)
    path = sum(make_projector("cpu").forward(*piece, geometry) for piece in pieces)[0]
    rows, columns = np.indices(geometry.shape)[..., None] - 199.5
    rays = geometry.detector - geometry.source + rows * geometry.v + columns * geometry.u
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    across = np.cross(rays, ends[1] / np.linalg.norm(ends[1]))
    sine = np.linalg.norm(across, axis=2)
    miss = np.abs(across @ geometry.source[0]) / sine
    core = (miss < 1.5) & (np.abs(rows[..., 0]) < 115)
    assert core.sum() > 1000
    np.testing.assert_allclose(path[core], 2 * np.sqrt(4 - miss[core] ** 2) / sine[core], atol=0.25)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_whole_and_repeatable(kind):
    first, again = (random_implant(np.random.default_rng(4), kind, voxel=0.4) for _ in range(2))
    assert 1 < parts_volume(first) < 100_000 * (2 if kind == "two-hips" else 1)
    for part, twin in zip(first, again, strict=True):
        assert (part.kind, part.fraction.dtype, part.fraction.shape) == (kind, np.float32, part.grid.shape)
        assert 0 <= part.fraction.min() < part.fraction.max() <= 1
        assert part.fraction[1:-1, 1:-1, 1:-1].sum(dtype=float) == pytest.approx(
            part.fraction.sum(dtype=float)
        )
        np.testing.assert_array_equal(part.fraction, twin.fraction)


def test_the_kinds_use_all_five_metals():
    assert {metal for kind in KINDS.values() for metal in kind.metals} == set(METALS)


def test_a_screw_has_a_thread_and_a_bore():
    screw = bone_screw(diameter=5, length=40, bore=2)
    z = np.arange(10, 30, 0.02)
    crests = np.diff(inside(screw, np.stack([z * 0 + 2.2, z * 0, z], axis=1)).astype(int)) == 1
    assert crests.sum() == 10
    assert inside(screw, [(0, 0, 20), (1.4, 0, 20), (2.6, 0, 20)]).tolist() == [False, True, False]


def test_a_plate_lies_on_the_bone_and_has_holes():
    site = BoneSite.shaft(radius=12, frame=np.eye(3))
    plate = bone_plate(site, holes=[-12, 0, 12], width=12, thickness=3, hole=4)
    points = [(13.5, 0, 6), site.surface(6, 0.3, 1.5), (13.5, 0, 12), (11.5, 0, 6), (15.5, 0, 6)]
    assert inside(plate, points).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("file_type", ["stl", "stl_ascii"])
@pytest.mark.parametrize("fault", [None, "inside out", "mixed winding"])
def test_an_stl_keeps_its_volume_and_its_hole(tmp_path, file_type, fault):
    ring = trimesh.creation.annulus(r_min=1.5, r_max=3, height=12)
    expected = ring.volume
    ring.apply_transform(trimesh.transformations.rotation_matrix(0.7, (1, 2, 3), (300, 0, 0)))
    flipped = {None: np.s_[:0], "inside out": np.s_[:], "mixed winding": np.s_[::3]}[fault]
    ring.faces[flipped] = ring.faces[flipped, ::-1].copy()
    ring.export(tmp_path / "Ring.STL", file_type=file_type)
    parts = random_implant(np.random.default_rng(0), tmp_path / "Ring.STL", "gold")
    assert parts_volume(parts) == pytest.approx(expected, rel=0.03)
    assert inside(read_stl(tmp_path / "Ring.STL"), [(0, 0, 0), (2.2, 0, 5)]).tolist() == [False, True]


def test_implants_that_meet_are_not_counted_twice(tmp_path):
    trimesh.creation.box((4, 5, 10)).export(tmp_path / "block.stl")
    sites = [BoneSite.shaft(radius=9, frame=np.eye(3), center=(0, 0, z)) for z in (0, 5)]
    parts = fit_implants(np.random.default_rng(0), [(Implant(tmp_path / "block.stl"), s) for s in sites])
    assert parts_volume(parts) == pytest.approx(4 * 5 * 15, rel=0.05)


def test_bad_stl_files_are_refused(tmp_path):
    cube = trimesh.creation.box((5, 5, 5))
    trimesh.Trimesh(cube.vertices, cube.faces[:-1]).export(tmp_path / "open.stl")
    trimesh.creation.box((0.004, 0.004, 0.04)).export(tmp_path / "metres.stl")
    (tmp_path / "text.stl").write_text("not a mesh")
    (tmp_path / "empty.stl").touch()
    (tmp_path / "cut.stl").write_bytes(cube.export(file_type="stl")[:300])
    reasons = {"open": "is open", "metres": "in mm", "absent": "no STL file"}
    for name in (*reasons, "text", "empty", "cut"):
        with pytest.raises(InputError, match=reasons.get(name, "cannot be read")):
            read_stl(tmp_path / f"{name}.stl")


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match="no implant named 'rivet'"):
        Implant("rivet")
    with pytest.raises(InputError, match="no metal named 'tin'"):
        Implant("screw", "tin")
