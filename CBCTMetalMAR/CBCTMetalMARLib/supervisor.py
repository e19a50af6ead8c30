"""The script between Slicer and the work. It needs the standard library alone.

It owns one scratch folder and runs a command for each request file that is named on its standard input.
That input closes on Cancel, when the job is done, and when Slicer quits or crashes. Whichever it was, the
command is killed with all its children and the folder is removed.
"""

import contextlib
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

HEARTBEAT_SECONDS = 30


def supervise(folder: Path) -> None:
    threading.Thread(target=_beat, args=(folder,), daemon=True).start()
    command = None
    try:
        for line in sys.stdin:
            command = _start(folder / line.strip())
    finally:
        if command is not None and command.poll() is None:
            _kill(command)
        _remove(folder)


def execute(request: Path) -> None:
    """Become the requested module, with the requested folders ahead of the interpreter's own packages."""
    wanted = json.loads(request.read_text(encoding="ascii"))
    sys.path[0:1] = wanted["paths"]  # in place of this script's folder
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*wanted["paths"], *inherited]))
    # Slicer's plug-in for ITK would be loaded into the worker's own, different ITK. The variable can only be
    # dropped here, because PythonSlicer's launcher sets it again each time that it starts.
    os.environ.pop("ITK_AUTOLOAD_PATH", None)
    sys.argv = [wanted["module"], *wanted["arguments"]]
    runpy.run_module(wanted["module"], run_name="__main__", alter_sys=True)


def _start(request: Path) -> subprocess.Popen:
    scratch = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(request.parent))
    with request.with_suffix(".errors").open("wb") as errors:
        command = subprocess.Popen(
            [sys.executable, __file__, str(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # so that the command ends at its next line if this script is killed
            stderr=errors,
            env={**os.environ, **scratch, "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
    threading.Thread(target=_record, args=(command, request), daemon=True).start()
    return command


def _record(command: subprocess.Popen, request: Path) -> None:
    assert command.stdout is not None
    try:
        with request.with_suffix(".output").open("wb", buffering=0) as output:
            for line in command.stdout:
                output.write(line)
        request.with_suffix(".code").write_text(f"{command.wait()}\n")
    except OSError as error:
        # With a full disk nothing can be left for Slicer to read, but it does notice this script's end.
        print(error.strerror, file=sys.stderr, flush=True)
        _kill(command)
        _remove(request.parent)
        os._exit(1)


def _kill(command: subprocess.Popen) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(command.pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(command.pid, signal.SIGKILL)
    command.wait()


def _remove(folder: Path) -> None:
    """Slicer may still be reading or writing a file there, which on Windows holds it for a while."""
    for _ in range(600):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.2)


def _beat(folder: Path) -> None:
    """Keep the folder's date fresh, which tells it from one that a power cut left behind."""
    with contextlib.suppress(OSError):
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            os.utime(folder)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (the user may choose any interpreter)
        sys.exit("It is older than Python 3.11.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    target = Path(sys.argv[1])
    if target.is_dir():
        supervise(target)
    else:
        execute(target)
