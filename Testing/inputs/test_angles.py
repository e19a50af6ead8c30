import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbctmar import InputError
from cbctmar.io.angles import read_angles

ANGLES = [-3.5, 0.0, 1.25, 90.0, 180.75, 361.0]


def comma(angle):
    return f"{angle:g}".replace(".", ",")


def lines(form, heading=""):
    return heading + "".join(form(number, angle) + "\n" for number, angle in enumerate(ANGLES, 1))


LAYOUTS = {
    "plain": lines(lambda n, a: f"{a}"),
    "numpy": lines(lambda n, a: f"{a:.18e}", "# angles\n"),
    "titled": lines(lambda n, a: f"  {a} ", "Scan of 2 May\n\nAngle (deg)\n") + "\n\n",
    "degree signs": lines(lambda n, a: f"{a}°"),
    "decimal commas": lines(lambda n, a: comma(a), "Winkel\n"),
    "quoted commas": lines(lambda n, a: f'"{comma(a)}"'),
    "semicolons": lines(lambda n, a: f"{n};{comma(a)};", "sep=;\nview;angle;\n") + ";;\n",
    "csv": lines(lambda n, a: f'{n},"{a}",80', "view,angle,kV\n"),
    "remarks": lines(lambda n, a: f"{n},{a},all well", "view,angle,note\n"),
    "numbered": lines(lambda n, a: f"{n}\t{a}"),
    "named": lines(lambda n, a: f"p{n}.tif {a}"),
    "one line": ", ".join(map(str, ANGLES)),
    "one line of commas": " ".join(map(comma, ANGLES)),
    "one line of semicolons": ";".join(map(comma, ANGLES)),
    "python": str(ANGLES),
    "wrapped": "-3.5 0 1.25 90\n180.75 361\n",
    "radians": lines(lambda n, a: f"{np.radians(a)}", "angle_rad\n"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lists_as_people_save_them(tmp_path, layout):
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]:
        (tmp_path / "a.csv").write_text(LAYOUTS[layout], encoding, newline=newline)
        assert read_angles(tmp_path / "a.csv") == pytest.approx(ANGLES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no angles"),
        ("0\n1\nnan\n3\n", "Line 3"),
        ("0\n1\n2 3\n4\n", "Line 3"),
        ("view,angle\n1,(10)\n2,20\n3,30\n", "Line 2"),
        ("view,angle\n1,NaN\n2,20\n3,30\n", "Line 2"),
        ("view,angle\n1,\n2,\n3,\n", "which column"),
        ("1,2\n2,4\n3,6\n", "decimal comma"),
        ("0.5;7.5\n1.5;3.5\n", "which column"),
    ],
)
def test_a_doubtful_list_gets_a_message(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_angles(tmp_path / "a.txt")


def test_radians_are_read_right_and_reported(read, truth):
    scan = read(truth.projections, angles=np.radians(truth.geometry.angles_deg))
    assert np.allclose(scan.geometry.source, truth.geometry.source)
    assert "radians" in scan.report["warnings"][0]
    with pytest.raises(InputError, match="radians"):
        read(truth.projections, arc=2 * np.pi)


def test_more_angles_than_views(read, truth):
    with pytest.raises(InputError, match=r"60 views.*61"):
        read(truth.projections, angles=np.arange(0, 361, 6))


@given(
    angles=st.lists(st.integers(-72_000, 72_000).map(lambda n: n / 100), min_size=2, max_size=20),
    separator=st.sampled_from(["\n", "\r\n", ";", "\t", " "]),
    point=st.sampled_from(".,"),
    heading=st.sampled_from(["", "angle\n", "# degrees\n"]),
)
def test_any_list_reads_back_or_is_called_ambiguous(tmp_path_factory, angles, separator, point, heading):
    path = tmp_path_factory.mktemp("a") / "a.txt"
    path.write_bytes((heading + separator.join(f"{a:.2f}".replace(".", point) for a in angles)).encode())
    try:
        assert read_angles(path).tolist() == angles
    except InputError as error:
        assert point == "," and "decimal comma" in str(error)


@given(st.text('0123456789.,;-e \t\n"#a°\0', max_size=40))
def test_any_text_gives_finite_angles_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("a") / "a.txt"
    path.write_text(text, "utf-8")
    try:
        angles = read_angles(path)
    except InputError:
        return
    assert len(angles) and np.isfinite(angles).all()


def test_one_typeset_minus_does_not_make_utf_8_pass_for_a_windows_code_page(tmp_path):
    rows = "".join(f"{view},{30.25 * view - 45.75}\n" for view in range(1, 13))
    (tmp_path / "angles.csv").write_text("view,angle\n" + rows.replace("-", "\N{MINUS SIGN}"), "utf-8")
    assert read_angles(tmp_path / "angles.csv")[:2].tolist() == [-15.5, 14.75]
