"""The first Apply, with the real pip, a launcher like PythonSlicer, and tiny wheels in local folders."""

import os
import re
import sys
import tomllib
import zipfile

import pytest

from slicer_module.harness.application import MODULE_FOLDER
from slicer_module.helpers import fake_engine, fill

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux has a separate CPU build of torch"
)

_PROJECT = """
[project]
dependencies = ["numpy", "torch>=2.2"]
optional-dependencies.astra = ["tomosipo"]
optional-dependencies.rtk = ["itk_rtk"]
"""
_SAY_VERSIONS = "import numpy, torch, sys; sys.exit(f'cbctmar: {numpy.__version__} {torch.__version__}')"
_NEED_RTK = """
import sys
try:
    import itk_rtk
except ImportError:
    print("cbctmar:", {refusal}, file=sys.stderr)
    sys.exit(2)
sys.exit(f"cbctmar: {{itk_rtk.__version__}}")
"""


def publish(index, name, version):
    folder = index / name.replace("_", "-")
    folder.mkdir(parents=True)
    file = f"{name}-{version}-py3-none-any.whl"
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{file}">{file}</a>')
    with zipfile.ZipFile(folder / file, "w") as wheel:
        wheel.writestr(f"{name}.py", f"__version__ = {version!r}")
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def installer(app, tiny_scan, tmp_path, monkeypatch):
    """A fresh Slicer whose engine only says which numpy and torch it got. PyPI's torch is the newer one."""
    from CBCTMetalMARLib import installer

    for index, name, version in (
        ("pypi", "numpy", "0.1"),
        ("pypi", "torch", "3.0"),
        ("pypi", "tomosipo", "0.7"),
        ("pypi", "itk_rtk", "2.7"),
        ("cpu", "torch", "2.9+cpu"),
    ):
        publish(tmp_path / index, name, version)
    launcher = tmp_path / "PythonSlicer"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o700)
    (tmp_path / "pyproject.toml").write_text(_PROJECT)
    for name in ["CBCTMAR_PYTHON", *(name for name in os.environ if name.startswith("PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "pypi").as_uri())
    monkeypatch.setattr(installer, "CPU_TORCH_INDEX", (tmp_path / "cpu").as_uri())
    monkeypatch.setattr(installer, "ENGINE", tmp_path)
    monkeypatch.setattr(installer, "ENGINE_PATHS", [fake_engine(tmp_path / "engine", _SAY_VERSIONS)])
    app.open_panel()
    fill(app, path=tiny_scan, kind="Reconstructed")
    return installer


def test_apply_asks_once_and_the_gpu_button_names_the_licence(app, logic, installer, tmp_path):
    app.answers.append(False)
    app.click("applyButton")
    assert not app.widget.busy and not (tmp_path / "home").exists()
    with pytest.raises(app.module.WorkerError, match="not installed"):
        logic.reconstruct("scan.toml")

    app.answers.append(True)
    for _ in range(2):
        app.click("applyButton")
        assert app.finish() == "0.1 2.9+cpu"
    assert len(app.questions) == 2 and str(installer.packagesFolder()) in app.questions[0]
    assert not (installer.packagesFolder() / "tomosipo.py").exists()

    app.answers.append(True)
    app.click("gpuButton")
    assert "installed" in app.finish() and "GPL-3.0" in app.questions[-1]
    assert (installer.packagesFolder() / "tomosipo.py").exists() and logic.isReady()

    # A newer extension needs more. If that cannot be had, what was installed stays whole.
    (tmp_path / "pyproject.toml").write_text(_PROJECT.replace('"numpy"', '"numpy>=1"'))
    app.answers.append(True)
    app.click("applyButton")
    assert "numpy>=1" in app.finish()
    assert (installer.packagesFolder() / "numpy.py").exists()
    app.wait_until(
        lambda: list(installer.packagesFolder().parent.iterdir()) == [installer.packagesFolder()], 60
    )


def test_varians_reader_is_installed_when_a_scan_needs_it(app, installer, tmp_path):
    reader = (MODULE_FOLDER.parent / "Logic/cbctmar/io/scanners/varian_files.py").read_text()
    (refusal,) = re.findall(r'InputError\(\s*(".*itk-rtk.*")', reader)
    fake_engine(tmp_path / "engine", _NEED_RTK.format(refusal=refusal))
    app.answers += [True, True]
    app.click("applyButton")
    assert app.finish() == "2.7" and "Varian" in app.questions[1] and installer.isReady()


def test_without_the_cpu_build_nothing_is_installed(app, logic, installer, tmp_path, monkeypatch):
    monkeypatch.setattr(installer, "CPU_TORCH_INDEX", (tmp_path / "unreachable").as_uri())
    with pytest.raises(app.module.WorkerError, match="torch"):
        logic.install()
    assert not logic.isReady() and not installer.packagesFolder().exists()


def test_the_requirements_are_the_packages_own(app):
    from CBCTMetalMARLib.installer import requirements

    project = tomllib.loads((MODULE_FOLDER.parent / "pyproject.toml").read_text())["project"]
    assert requirements() == project["dependencies"]
    assert any(line.startswith("torch") for line in requirements())
    assert {line[:5] for line in set(requirements(gpu=True)) - set(requirements())} == {"astra", "tomos"}
