import inspect
import json
from dataclasses import fields, replace

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from cbctmar import InputError, read_scan
from cbctmar.io.acquisition import Settings
from cbctmar.io.choices import SCAN_SETTINGS
from cbctmar.io.scans import describe_scan, input_files, write_scan
from cbctmar_cli.main import build_parser

TEXT = """version = 1
views = "data/views.npy"  # Genou, côté droit
sod = 400
sdd = 600.0
pixel = 2.5
kv = 90
"""


@pytest.fixture
def described(truth, tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "views.npy", truth.projections)

    def described(text=TEXT, encoding="utf-8", newline="\n"):
        (tmp_path / "scan.toml").write_text(text, encoding, newline=newline)
        return tmp_path / "scan.toml"

    return described


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_editors_save_it(described, truth, tmp_path, encoding):
    (tmp_path / "data").rename(tmp_path / "Müller")
    text = (
        TEXT.replace('"data/views.npy"', r"'Müller\views.npy'").replace("2.5", '"2,5"').replace("sod", "SOD")
    )
    scan = read_scan(described(text, encoding, "\r\n"))
    assert np.allclose(scan.geometry.matrices, truth.geometry.matrices) and scan.kv == 90


def test_it_serves_as_the_scan_its_folder_or_the_geometry(described, tmp_path):
    path, views = described(), tmp_path / "data" / "views.npy"
    assert describe_scan(path) == describe_scan(tmp_path) == describe_scan(views, geometry=path)
    assert describe_scan(path, sod=300)["geometry"]["sod_mm"] == 300
    assert {path, views} <= set(input_files(tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pixel", "pixels", "'pixels' is unknown: did you mean 'pixel'"),
        ("version = 1", "version = 2", "version is 2"),
        ("2.5", "2,5", r"line 5 \(pixel = 2,5\)"),
        ("400", "400 mm", "line 3"),
        ("400", "nan", "'sod' must be"),
        ("400", "true", "'sod' must be"),
        ("400", "700", "swapped"),
        ("90", "90000", "kV"),
        ("data/views", r"data\views", "single quotes"),
        ("data/views", r"data\new", "single quotes"),
        ("data/views", "data/other", r"other\.npy' does not exist"),
        ("kv = 90", 'axis = "up"', "vertical, horizontal"),
        ("kv = 90", "[vectors]\nsource = [[0, 0, 0]]", "'detector'"),
    ],
)
def test_a_mistake_is_named(described, old, new, message):
    with pytest.raises(InputError, match=message):
        read_scan(described(TEXT.replace(old, new)))


def test_what_is_missing_is_listed(described, tmp_path):
    path = described(TEXT.replace("sdd = 600.0", ""))
    assert describe_scan(path)["missing"] == ["sdd"]
    assert read_scan(path).geometry is None
    with pytest.raises(InputError, match="--sdd and --pixel"):
        read_scan(tmp_path / "data" / "views.npy", sod=400)


def test_a_written_scan_reads_back_exactly(truth, tmp_path):
    wobble = np.random.default_rng(0).normal(0, 0.3, 60)
    scan = replace(
        truth, geometry=truth.geometry.shifted(columns=wobble), kv=80, report={"handedness_known": False}
    )
    again = read_scan(write_scan(scan, tmp_path / "scan"))
    assert np.array_equal(again.projections, scan.projections)
    assert np.array_equal(again.geometry.matrices, scan.geometry.matrices)
    assert (again.kv, again.mu_water, again.report["handedness_known"]) == (80, scan.mu_water, False)
    json.dumps(again.report, allow_nan=False)
    with pytest.raises(InputError, match="already exists"):
        write_scan(scan, tmp_path / "scan")
    with pytest.raises(InputError, match="full geometry"):
        read_scan(tmp_path / "scan", offset=1)


KEYS = (
    "version sod sdd pixel arc angles axis offset roll direction flat dark values rings kv geometry vectors"
)
VALUES = st.recursive(
    st.integers(-(2**63), 2**63) | st.floats() | st.booleans() | st.text(max_size=4) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["source", "u"]), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("key", KEYS.split())
@given(value=VALUES)
def test_any_value_is_understood_or_gets_a_message(tmp_path_factory, key, value):
    folder = tmp_path_factory.getbasetemp()
    np.save(folder / "three.npy", np.ones((3, 4, 5)))
    table = {"views": "three.npy", "sod": 400, "sdd": 600, "pixel": 1, key: value}
    (folder / "any.toml").write_text(tomli_w.dumps(table), "utf-8")
    try:
        description = describe_scan(folder / "any.toml")
    except InputError:
        return
    assert json.loads(json.dumps(description, allow_nan=False))["views"] == 3


def test_the_keywords_the_keys_and_the_options_have_the_same_names():
    keywords = inspect.signature(read_scan).parameters.keys() - {"path", "progress"}
    assert keywords == set(SCAN_SETTINGS) == {field.name for field in fields(Settings)}
    assert keywords < vars(build_parser("info").parse_args(["info", "scan"])).keys()
