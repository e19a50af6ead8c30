"""The extension as CMake builds it, and as the Extensions Index sees it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from slicer_module.harness.application import MODULE_FOLDER

ROOT = MODULE_FOLDER.parent

_RUN_BUILT = """
import pathlib, sys
from slicer_module import harness
modules, folder = map(pathlib.Path, sys.argv[1:3])
app = harness.start(modules)
app.use_folder(folder)
app.open_panel()
print(app.module.CBCTMetalMARLogic().describe(sys.argv[3])["views"], sys.modules["cbctmar"].__file__)
"""


def run(*words, folder=None):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_slicers_macros_build_an_extension_that_runs(sources, app, tiny_scan, tmp_path):
    build, installed = tmp_path / "build", tmp_path / "installed"
    config = Path(__file__).parent / "harness" / "cmake"
    run("cmake", "-S", ROOT, "-B", build, f"-DSlicer_DIR={config}", f"-DPYTHON_EXECUTABLE={sys.executable}")
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", installed)
    assert re.search(r": py_CBCTMetalMAR$", run("ctest", "-N", folder=build), re.M)
    shutil.rmtree(build)

    modules = installed / "lib/Slicer-5.12/qt-scripted-modules"
    engine = modules / "CBCTMetalMAREngine"
    assert [file.name for file in modules.glob("*.py")] == ["CBCTMetalMAR.py"]
    for pattern in (
        "Logic/cbctmar/weights/*",
        "Training/cbctmar_training/**/*.json",
        "Logic/*/*.json",
        "pyproject.toml",
    ):
        assert {file.name for file in engine.glob(pattern)} == {file.name for file in ROOT.glob(pattern)}
    said = run(
        sys.executable, "-c", _RUN_BUILT, modules, tmp_path / "other", tiny_scan, folder=ROOT / "Testing"
    )
    assert said.split() == ["90", str(engine / "Logic/cbctmar/__init__.py")]


def test_the_index_entry_and_the_cmake_file_name_files_of_this_repository():
    cmake = (ROOT / "CMakeLists.txt").read_text()
    entry = json.loads((ROOT / "CBCTMetalMAR.json").read_text())
    assert entry["scm_url"] == re.search(r'EXTENSION_HOMEPAGE "(.+)"', cmake)[1] + ".git"
    assert "$" not in "".join(re.findall(r'set\(EXTENSION_\w+URLS? "(.+)"', cmake))  # The Index expands none.
    named = re.findall(r'(?:/raw/main|\$\{CMAKE_CURRENT_SOURCE_DIR\})/(.+)"', cmake)
    assert len(named) == 4 and all((ROOT / name).is_file() for name in named)


def test_the_folder_holds_one_module_whose_help_says_what_it_is_not(app):
    assert [file.name for file in MODULE_FOLDER.glob("*.py")] == ["CBCTMetalMAR.py"]
    assert (MODULE_FOLDER / "Resources/Icons/CBCTMetalMAR.png").is_file()
    assert "not a medical device" in app.description.helpText
