"""However the work ends, no process, temporary file or half-made node remains."""

import os
import subprocess
import sys
import time

import psutil
import pytest
import slicer

from cbctmar.errors import Cancelled
from slicer_module.harness.application import MODULE_FOLDER
from slicer_module.helpers import CLASSICAL, data_nodes, fake_engine, fill, load, stuck_processes


def apply_to_a_node(app, tiny_scan):
    load(tiny_scan.with_name("projections.nrrd"))
    app.open_panel()
    fill(app, kind="Reconstructed")
    app.click("applyButton")


@pytest.mark.parametrize("ending", ["cancel", "close the scene", "quit", "unload the module"])
def test_ending_a_job_kills_its_processes_and_removes_its_files(app, tiny_scan, stuck_engine, ending):
    apply_to_a_node(app, tiny_scan)
    nodes = data_nodes()
    app.wait_until(lambda: app.control("statusLabel").text() == "Stuck")
    assert app.control("progressBar").value() == 25 and not app.control("applyButton").isEnabled()
    assert len(stuck_processes(stuck_engine)) == 2
    (staged,) = app.temporary.glob("*/input.nrrd")
    assert staged.parent.stat().st_mode & 0o077 == 0
    {
        "cancel": lambda: app.click("cancelButton"),
        "close the scene": slicer.mrmlScene.Clear,
        "quit": app.core.aboutToQuit.emit,
        "unload the module": app.widget.cleanup,
    }[ending]()
    assert not app.widget.busy and not app.control("cancelButton").isVisible()
    app.wait_until(lambda: not stuck_processes(stuck_engine) and not any(app.temporary.iterdir()), 60)
    assert data_nodes() <= nodes


def test_the_console_can_cancel_the_real_command(app, logic, tiny_scan):
    def progress(step, fraction):
        if fraction:
            raise Cancelled

    nodes = data_nodes()
    with pytest.raises(Cancelled):
        logic.correct(tiny_scan, app.module.Settings(**CLASSICAL), progress=progress)
    assert data_nodes() == nodes


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os; os.kill(os.getpid(), 9)", "stopped unexpectedly (code -9)"),
        ("import sys; sys.exit('cbctmar: The disk is full.')", "The disk is full."),
        ("import no_such_package", "No module named 'no_such_package'"),
    ],
)
def test_a_failed_worker_is_reported_and_apply_works_again(app, tiny_scan, stuck_engine, source, message):
    fake_engine(stuck_engine, source)
    apply_to_a_node(app, tiny_scan)
    nodes = data_nodes()
    assert message in app.finish()
    assert data_nodes() == nodes and app.control("applyButton").isEnabled()


def test_the_worker_does_not_load_slicers_itk_plug_in(app, tiny_scan, stuck_engine, tmp_path, monkeypatch):
    """PythonSlicer is a launcher that sets the variable itself, whatever environment it is given."""
    launcher = tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\nITK_AUTOLOAD_PATH=plug-ins exec "{sys.executable}" "$@"\n')
    launcher.chmod(0o700)
    monkeypatch.setenv("CBCTMAR_PYTHON", str(launcher))
    fake_engine(stuck_engine, "import os, sys; sys.exit(f\"cbctmar: {os.getenv('ITK_AUTOLOAD_PATH')}\")")
    apply_to_a_node(app, tiny_scan)
    assert app.finish() == "None"


def test_a_wrong_python_is_reported(app, tiny_scan, tmp_path):
    (tmp_path / "broken").write_text("#!/bin/sh\necho No encodings. >&2\nexit 1\n")
    (tmp_path / "broken").chmod(0o700)
    app.open_panel()
    for name, message in (("absent", "cannot be started"), ("broken", "stopped unexpectedly. No encodings.")):
        fill(app, python=tmp_path / name, path=tiny_scan)
        app.click("applyButton")
        assert message in app.finish()


_SLICER = """
import pathlib, sys
from slicer_module import harness, helpers
folder, engine, stack = map(pathlib.Path, sys.argv[1:])
app = harness.start()
app.use_folder(folder)
app.core.startupCompleted.emit()
sys.modules["CBCTMetalMARLib.installer"].ENGINE_PATHS = [engine]
helpers.load(stack)
app.open_panel()
helpers.fill(app, kind="Reconstructed")
app.click("applyButton")
app.wait_until(lambda: app.control("statusLabel").text() == "Stuck")
print(sorted({"torch", "numba", "scipy"} & set(sys.modules)), flush=True)
app.finish()
"""


def test_slicer_loads_no_heavy_package_and_its_crash_leaves_nothing(app, tiny_scan, stuck_engine, tmp_path):
    words = [
        sys.executable,
        "-c",
        _SLICER,
        tmp_path / "other",
        stuck_engine,
        tiny_scan.with_name("projections.nrrd"),
    ]
    with subprocess.Popen(words, cwd=MODULE_FOLDER.parent / "Testing", stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline().strip() == b"[]"
            assert list(tmp_path.glob("other/temporary/*/input.nrrd"))
            (supervisor,) = psutil.Process(other.pid).children()
        finally:
            other.kill()
    app.wait_until(lambda: not supervisor.is_running() or supervisor.status() == psutil.STATUS_ZOMBIE, 60)
    assert not stuck_processes(stuck_engine) and not list(tmp_path.glob("other/temporary/*"))


def test_start_up_removes_only_what_a_power_cut_left(app, tmp_path):
    app.core.temporaryPath = str(tmp_path / "old")
    for name, owned, age in (("abandoned", True, 3600), ("running", True, 60), ("foreign", False, 3600)):
        folder = tmp_path / "old" / f"cbctmar-{name:_<8.8}"
        folder.mkdir(parents=True)
        (folder / ("owner" if owned else "notes")).touch()
        os.utime(folder, (time.time() - age,) * 2)
    app.core.startupCompleted.emit()
    assert sorted(os.listdir(tmp_path / "old")) == ["cbctmar-foreign_", "cbctmar-running_"]
