import shutil

import numpy as np
import pytest

import cbctmar
from analytic import ASYMMETRIC, circle, scan_of
from cbctmar.io.scans import write_scan
from cbctmar_cli.main import main


@pytest.fixture(scope="session")
def _originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    geometry = circle(np.arange(0, 360, 6), shape=(40, 56), pixel=2.6)
    scan = scan_of(geometry, (*ASYMMETRIC, ((-6.0, 5.0, 8.0), 5.0, 0.4)))
    write_scan(scan, folder / "scan")
    cbctmar.write_volume(cbctmar.reconstruct(scan_of(geometry), voxel=3), folder / "clean.nrrd")
    return folder


@pytest.fixture
def here(_originals, tmp_path, monkeypatch):
    """The working folder. It holds `scan`, with a metal ball at (-6, 5, 8), and a metal-free `clean.nrrd`."""
    shutil.copytree(_originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(capsys):
    """Runs a command line in this process, checks its exit code, and returns its `.out` and `.err`."""

    def run(line, *more, code=0):
        found = main([*line.split(), *map(str, more)])
        printed = capsys.readouterr()
        assert found == code, printed.err
        return printed

    return run


@pytest.fixture
def contents():
    """Every file and folder under a folder, with the files' bytes."""
    return lambda folder: {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
