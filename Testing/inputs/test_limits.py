import tracemalloc

import numpy as np
import pytest

import analytic
from cbctmar import InputError, Scan
from cbctmar.io.angles import read_angles
from cbctmar.io.scans import describe_scan, write_scan
from cbctmar.runtime import limits


@pytest.mark.parametrize("shape", [(400, 748, 940), (3600, 4096, 4096), (1, 16_384, 16_384)])
def test_real_scans_are_within_the_limits(shape):
    limits.check_scan_size(shape)


@pytest.mark.parametrize("shape", [(0, 5, 5), (20_001, 5, 5), (5, 16_385, 5), (10_000, 10_000, 10_000)])
def test_a_scan_beyond_them_is_refused_with_its_size(shape):
    with pytest.raises(InputError, match=f"{shape[0]:,} views"):
        limits.check_scan_size(shape)


@pytest.mark.parametrize("size", [(0, 5, 5), (8193, 5, 5), (8000, 8000, 8000)])
def test_a_volume_beyond_them_is_refused(size):
    with pytest.raises(InputError, match="voxels"):
        limits.check_volume_size(size)


def test_a_job_that_does_not_fit_is_refused_with_the_advice():
    limits.check_memory(1000, "bin it")
    with pytest.raises(InputError, match=r"needs 1,000,000.0 GB .* is free: bin it\.$"):
        limits.check_memory(1e15, "bin it")


def test_a_container_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\n")
    monkeypatch.setattr(limits, "_CGROUP", tmp_path)
    assert limits.available_memory() == 4000


ROW = "[1.5, 2.5, 3.5],\n"
OVERSIZED = {
    "dotted key": ("scan.toml", "a" + ".a" * 20_000 + " = 1"),
    "quoted dotted key": ("scan.toml", "x = {a" + '.","' * 20_000 + " = 1}"),
    "angles in TOML": ("scan.toml", "angles = [" + "1," * 3_000_000 + "]"),
    "vectors": ("scan.toml", "[vectors]\n" + "".join(f"{key} = [{ROW * 21_000}]\n" for key in "uvxy")),
    "angles in lines": ("angles.txt", "1\n" * 3_000_000),
    "angles in fewer lines": ("angles.txt", "1\n" * 30_000),
    "angles in a line": ("angles.txt", "1," * 3_000_000),
    "matrices": ("geometry.txt", "1 2 3 4 5 6 7 8 9 1 2 3\n" * 100_000),
    "XML": ("geometry.xml", "<a>" + "<b/>" * 3_000_000 + "</a>"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_text_is_refused_before_it_is_parsed(tmp_path, kind):
    name, text = OVERSIZED[kind]
    (tmp_path / name).write_text(text)
    np.save(tmp_path / "views.npy", np.ones((3, 4, 5)))
    keywords = (
        {"angles": tmp_path / name, "sod": 4, "sdd": 6} if "angles" in name else {"geometry": tmp_path / name}
    )
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"limit of 20,000|too many|more keys"):
            describe_scan(tmp_path / "views.npy", pixel=1, **keywords)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_the_longest_scan_can_be_described(tmp_path):
    geometry = analytic.circle(np.linspace(0, 359, limits.MAX_VIEWS), shape=(2, 2)).rolled(1)
    write_scan(Scan(np.ones((len(geometry), 2, 2)), geometry), tmp_path / "scan")
    assert describe_scan(tmp_path / "scan")["views"] == limits.MAX_VIEWS
    table = "".join(
        f"{index};{angle};view {index}.tif\r\n" for index, angle in enumerate(geometry.angles_deg)
    )
    (tmp_path / "angles.csv").write_text("view;angle;file\r\n" + table, newline="")
    assert np.array_equal(read_angles(tmp_path / "angles.csv"), geometry.angles_deg)
