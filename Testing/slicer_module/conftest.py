import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import slicer

import analytic
from cbctmar.io.scans import write_scan
from slicer_module import harness
from slicer_module.helpers import METAL, fake_engine


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    """Shared, so that the sample is simulated once."""
    return tmp_path_factory.mktemp("slicer-cache")


@pytest.fixture
def app(tmp_path, cache_folder, monkeypatch):
    """Slicer with an empty scene, whose worker runs on this Python.

    Every test also shows that no slot raised, and that no process or temporary file was left.
    """
    monkeypatch.setenv("CBCTMAR_PYTHON", sys.executable)
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    app = harness.start()
    app.use_folder(tmp_path / "slicer", cache_folder)
    app.answers, app.questions, app.selected_module = [], [], ""
    app.core.startupCompleted.emit()
    before = set(psutil.Process().children())
    yield app
    app.close_panel()
    slicer.mrmlScene.Clear()
    app.wait_until(
        lambda: not any(app.temporary.iterdir()) and set(psutil.Process().children()) <= before, 60
    )


@pytest.fixture
def logic(app):
    return app.module.CBCTMetalMARLogic()


@pytest.fixture
def stuck_engine(app, tmp_path, monkeypatch):
    """The command line replaced by one that reports some progress and then never ends."""
    monkeypatch.setattr("CBCTMetalMARLib.installer.ENGINE_PATHS", [fake_engine(tmp_path / "engine")])
    return tmp_path / "engine"


@pytest.fixture(scope="session")
def tiny_scan(tmp_path_factory):
    """The scan.toml of the asymmetric phantom with a metal ball, under a name that needs quoting."""
    geometry = analytic.circle(np.arange(0, 360, 4), shape=(40, 64), pixel=2.5)
    scan = analytic.scan_of(geometry, (*analytic.ASYMMETRIC, METAL))
    return write_scan(scan, tmp_path_factory.mktemp("scans") / "Zoë's knee & co")


@pytest.fixture(scope="session")
def sources():
    """Checkouts of Slicer 5.12 and of the CTK revision that it pins."""
    folders = {name: os.environ.get(f"{name}_SOURCE") for name in ("SLICER", "CTK")}
    if not all(folders.values()):
        pytest.skip("SLICER_SOURCE and CTK_SOURCE are not set")
    return {name: Path(folder).resolve() for name, folder in folders.items()}
