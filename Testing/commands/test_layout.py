"""Imports point one way, and kernels compile once even from a read-only install."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GUI = {"slicer", "qt", "ctk", "PySide6", "CBCTMetalMAR", "CBCTMetalMARLib"}
FORBIDDEN = {
    "Logic": {"cbctmar_training", "cbctmar_cli", "argparse", *GUI},
    "Training": {"cbctmar_cli", "argparse", *GUI},
    "Commands": GUI,
    "CBCTMetalMAR": {"cbctmar_training", "torch", "numba"},
}


def nodes(folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            yield f"{file.relative_to(ROOT)}:{getattr(node, 'lineno', 0)}", node


def packages(node):
    if isinstance(node, ast.Import):
        return {alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.ImportFrom) and not node.level:
        return {node.module.partition(".")[0]}
    return set()


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_point_one_way(folder):
    assert [place for place, node in nodes(folder) if packages(node) & FORBIDDEN[folder]] == []


@pytest.mark.parametrize("folder", ["Logic", "Training"])
def test_the_libraries_never_print(folder):
    assert [place for place, node in nodes(folder) if isinstance(node, ast.Name) and node.id == "print"] == []


USE_A_KERNEL = """
import numpy as np
from cbctmar.tomography import kernels
kernels.store_columns(np.zeros((6, 128), np.float32), np.ones((4, 4), np.float32))
print(kernels.__file__, sum(kernels.store_columns.stats.cache_hits.values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder as Linux does")
def test_the_kernel_cache_works_from_a_read_only_install(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(
        ROOT / "Logic/cbctmar", site / "cbctmar", ignore=shutil.ignore_patterns("__pycache__", "weights")
    )
    for package in list(site.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # A file in the folder's place stops root too.
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}

    def hits(cache):
        moved = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(cache)}
        printed = subprocess.check_output(
            [sys.executable, "-c", USE_A_KERNEL], env=environment | moved, text=True
        )
        assert printed.startswith(str(site))
        return int(printed.split()[-1])

    assert [hits(tmp_path / "cache"), hits(tmp_path / "cache")] == [0, 1]
    assert hits(site / "cbctmar/__init__.py") == 0  # With nowhere to write at all, it still runs.
