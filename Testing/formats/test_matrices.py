"""3 x 4 projection matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import analytic
from cbctmar import InputError, read_scan
from cbctmar.io.acquisition import Views
from cbctmar.io.scanners.matrices import from_matrices, matrix_geometry
from formats.phantom_scans import SHAPE, assert_same_rays, assert_shows_the_phantom


def wobbling(rng, views=40, arc=360):
    circle = analytic.circle(np.arange(views) * arc / views + 17, shape=SHAPE, pixel=(3, 2.5))
    turns = Rotation.from_rotvec(rng.normal(0, 0.001, (views, 3))).as_matrix()
    return circle.shifted(columns=2.5, rows=-1).moved(turns, rng.normal(0, 0.3, (views, 3)))


def views_for(count, shape=SHAPE):
    return Views((count, *shape), lambda progress: np.zeros((count, *shape)), ())


GEOMETRY = wobbling(np.random.default_rng(0))
ROWS = GEOMETRY.matrices.reshape(-1, 12)


def lines(separator=" ", rows=ROWS, form="{:.12g}"):
    return [separator.join(form.format(x) for x in row) for row in rows]


@given(seed=st.integers(0, 10**6), arc=st.sampled_from([200, 360, -220]), transposed=st.booleans())
def test_any_scale_or_sign_gives_the_same_vectors(seed, arc, transposed):
    rng = np.random.default_rng(seed)
    truth = wobbling(rng, arc=arc).transposed() if transposed else wobbling(rng, arc=arc)
    scales = rng.choice([-1, 1], len(truth)) * 10 ** rng.uniform(-8, 8, len(truth))
    geometry, warnings = from_matrices(truth.matrices * scales[:, None, None], truth.shape, truth.pixel[0])
    assert not warnings
    for name in ("source", "detector", "u", "v"):
        np.testing.assert_allclose(getattr(geometry, name), getattr(truth, name), atol=1e-6)


@given(seed=st.integers(0, 10**6), arc=st.sampled_from([200, 360]))
def test_any_world_is_brought_about_z_without_mirroring(seed, arc):
    rng = np.random.default_rng(seed)
    truth = analytic.circle(np.arange(30) * arc / 30, shape=SHAPE, pixel=3)
    foreign = truth.moved(Rotation.random(random_state=seed).as_matrix(), rng.normal(0, 300, 3))
    geometry, warnings = from_matrices(foreign.matrices, SHAPE)
    assert "rotation axis ran along" in warnings[0]
    np.testing.assert_allclose(geometry.sod, 400)
    np.testing.assert_allclose(geometry.source[:, 2], 0, atol=1e-6)
    turn, _ = Rotation.align_vectors(truth.source, geometry.source)
    assert_same_rays(geometry.moved(turn.as_matrix()), truth)


def test_a_world_about_y_reconstructs_as_rtks_does_and_is_reported(tmp_path):
    truth = analytic.circle(np.arange(0, 360, 4), shape=SHAPE, pixel=3)
    foreign = truth.moved([[1, 0, 0], [0, 0, 1], [0, -1, 0]], (50, -20, 400))
    np.save(tmp_path / "views.npy", analytic.line_integrals(truth))
    np.save(tmp_path / "matrices.npy", -3 * foreign.matrices)
    scan = read_scan(tmp_path / "views.npy", geometry=tmp_path / "matrices.npy")
    assert_shows_the_phantom(scan)
    assert any("(0, 1, 0) through (50, -20, 400)" in warning for warning in scan.report["warnings"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        lines(),
        lines(", ", form="{:.11E}"),
        ["Calibration 2", "", "view,p1,p2", *(f"{i},{line},," for i, line in enumerate(lines(",")))],
        [line.replace(".", ",") for line in lines(";")],
        [line.replace(".", ",") for line in lines("\t")],
        [line.replace(".", ",") for line in lines(",", form='"{:.12g}"')],
        lines(",", form='"{:.12g}"'),
        ["# 40 matrices", "40", *lines("  ", ROWS.reshape(-1, 4))],
        [f"[{line}] " for line in lines()],
    ],
)
def test_text_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "m.txt").write_bytes("\r\n".join([*text, "", ""]).encode(encoding))
    assert_same_rays(matrix_geometry(tmp_path / "m.txt", views_for(40))[0], GEOMETRY)


@pytest.mark.parametrize("array", [ROWS, ROWS.reshape(-1, 4), np.moveaxis(GEOMETRY.matrices, 0, 2)])
def test_numpy_layouts(tmp_path, array):
    np.save(tmp_path / "m.npy", array)
    assert_same_rays(matrix_geometry(tmp_path / "m.npy", views_for(40))[0], GEOMETRY)


CENTRED = np.array([[1, 0, -31.5], [0, 1, -23.5], [0, 0, 1]]) @ GEOMETRY.matrices
VECTORS = np.hstack([GEOMETRY.source, GEOMETRY.detector, GEOMETRY.u, GEOMETRY.v])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines()[1:], "39 matrices"),
        ([*lines()[:-1], lines()[-1][:60]], "Line 40"),
        ([*lines()[:5], "1 2 x", *lines()[5:]], "Line 6"),
        (["nothing"], "does not hold"),
        (lines(rows=np.zeros((40, 12))), "no source point"),
        (lines(rows=CENTRED.reshape(-1, 12)), "first corner"),
        (lines(rows=(GEOMETRY.matrices * (1, 1, 1, 0.001)).reshape(-1, 12)), "in mm"),
        (lines(rows=GEOMETRY.matrices.transpose(0, 2, 1).reshape(-1, 12)), "not 3 x 4"),
        (lines(rows=VECTORS), "not 3 x 4|singular"),
        (lines(rows=ROWS[[0] * 40]), "does not circle"),
    ],
)
def test_bad_matrices_name_their_fault(tmp_path, text, cause):
    (tmp_path / "m.txt").write_text("\n".join(text))
    with pytest.raises(InputError, match=cause):
        matrix_geometry(tmp_path / "m.txt", views_for(40))


@given(at=st.integers(0, 6000), junk=st.text('0123456789.,;-e "\n#[x', max_size=8))
def test_mangled_text_gives_a_geometry_or_a_message(tmp_path_factory, at, junk):
    file, text = tmp_path_factory.mktemp("m") / "m.txt", "\n".join(lines())
    file.write_text(text[:at] + junk + text[at + 3 :])
    try:
        geometry, _ = matrix_geometry(file, views_for(40))
    except InputError:
        return
    assert len(geometry) == 40


def test_a_genuine_ompl_file(shared_data):
    file = shared_data / "geometry/fullscan_90views_600x400.ompl"
    geometry, warnings = matrix_geometry(file, views_for(90, (400, 600)))
    assert not warnings
    np.testing.assert_allclose([geometry.sod, geometry.sdd], [[400] * 90, [960] * 90])
    # By hand, from the file's first matrix.
    np.testing.assert_allclose(geometry.project([0, 10, 20])[0, 0], (64_000 / 400, 128_000 / 400))
    with pytest.raises(InputError, match="600 x 400"):
        matrix_geometry(file, views_for(90))
