import importlib.util
from pathlib import Path

import numba

from cbctmar.runtime import jit


def test_kernels_of_a_deep_install_are_cached_within_windows_longest_path(tmp_path, monkeypatch):
    source = tmp_path / ("d" * (210 - len(str(tmp_path)))) / "package" / "deep.py"
    source.parent.mkdir(parents=True)
    source.write_text("def twice(x):\n    return 2 * x\n")
    module = importlib.util.module_from_spec(found := importlib.util.spec_from_file_location("deep", source))
    found.loader.exec_module(module)
    monkeypatch.setattr(jit, "_LONGEST_PATH", 259)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    assert jit.kernel(module.twice)(4) == 8
    (cached,) = tmp_path.rglob("*.nbc")
    assert len(str(cached)) + len(".tmp.") + 16 <= 259 and numba.config.CACHE_DIR == ""
