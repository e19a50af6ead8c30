import numpy as np
import pytest

import analytic
from cbctmar import read_scan

CIRCLE = {"sod": 400.0, "sdd": 600.0, "pixel": 2.5}


@pytest.fixture(scope="session")
def truth():
    """Sixty exact views of the asymmetric phantom."""
    return analytic.scan_of(analytic.circle(np.arange(0, 360, 6), shape=(56, 72), pixel=2.5))


@pytest.fixture(scope="session")
def counts(truth):
    return np.round(30_000 * np.exp(-truth.projections)).astype(np.uint16)


@pytest.fixture
def read(tmp_path):
    """Read a path, or an array once saved, with the distances and pixel size of `truth`."""

    def read(source, **keywords):
        if isinstance(source, np.ndarray):
            np.save(tmp_path / "stack.npy", source)
            source = tmp_path / "stack.npy"
        return read_scan(source, **(keywords if "geometry" in keywords else CIRCLE | keywords))

    return read
