import pytest

from cbctmar import InputError, limits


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
