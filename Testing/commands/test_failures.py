"""However a command ends, it says one sentence and leaves every existing file whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cbctmar
from cbctmar import jobs

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
CLASSICAL = "--segmenter cmar --inpainter interpolation"


def assert_one_sentence(stderr, word):
    assert stderr.startswith("cbctmar: ") and stderr.count("\n") == 1 and word in stderr, stderr


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("corect scan", "correct"),
        ("correct scan", "--output"),
        ("correct scan -o x.nrrd --pixel 0,3", "0,3"),
        ("correct scan -o x.nrrd --voxel nan", "--voxel"),
        ("correct scan -o x.nrrd --size 0 5 5", "--size"),
        ("correct scan -o x.nrrd --segmenter best", "cmar"),
        ("correct scan -o x.nrrd --seed-hu 100", "threshold"),
        ("correct nowhere -o x.nrrd", "nowhere"),
        ("correct scan -o x.stl", ".nrrd"),
        ("correct scan -o x.nrrd --picture x.pdf", ".png"),
        ("correct scan -o x.nrrd --save-trace t.doc", "t.doc"),
        ("correct scan -o x.nrrd --metal x.nrrd", "Two outputs"),
        ("correct scan -o x.nrrd --report .", "folder"),
        ("correct scan -o clean.nrrd/x.nrrd", "not a folder"),
        ("correct scan/scan.toml -o scan/projections.nrrd", "input"),
        ("correct scan/scan.toml -o x.nrrd --report scan/scan.toml", "input"),
        ("inpaint scan --trace clean.nrrd -o clean.nrrd", "input"),
        ("correct-volume clean.nrrd -o ./scan/../clean.nrrd", "input"),
        ("correct-volume clean.nrrd -o scan", "empty"),
        ("convert clean.nrrd -o clean.nrrd", "input"),
        ("demo -o .", "not from a demo"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_read(here, command, contents, monkeypatch, line, word):
    for reader in ("read_scan", "read_volume", "read_trace"):
        monkeypatch.setattr(jobs, reader, None)
    before = contents(here)
    assert_one_sentence(command(line, code=2).err, word)
    assert contents(here) == before


@posix
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_the_input_is_the_input(here, command, link):
    link("clean.nrrd", "link.nrrd")
    assert_one_sentence(command("correct-volume clean.nrrd -o link.nrrd", code=2).err, "input")


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("reconstruct clean.nrrd --sod 400 --sdd 600 --pixel 1", "correct-volume"),
        ("correct-volume scan/projections.nrrd", "cbctmar correct"),
        ("correct-volume cut.nrrd", "cut.nrrd"),
        ("correct-volume huge.mha", "huge.mha"),
        ("reconstruct scan --size 8000 8000 400", "GB"),
        ("inpaint scan --trace clean.nrrd", "trace"),
    ],
)
def test_bad_files_leave_an_older_output_alone(here, command, contents, line, word):
    Path("cut.nrrd").write_bytes(Path("clean.nrrd").read_bytes()[:5000])
    Path("huge.mha").write_text(
        "NDims = 3\nDimSize = 8000 8000 400\nElementType = MET_DOUBLE\nElementDataFile = LOCAL\n"
    )
    Path("out.nrrd").write_text("older")
    before = contents(here)
    assert_one_sentence(command(f"{line} -o out.nrrd", code=2).err, word)
    assert contents(here) == before


@pytest.mark.parametrize(("error", "word"), [(MemoryError(), "memory"), (KeyError("a\nb"), "--verbose")])
def test_an_unexpected_error_has_a_traceback_only_on_request(here, command, monkeypatch, error, word):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(cbctmar, "reconstruct", fail, raising=False)
    assert_one_sentence(command("reconstruct scan -o x.nrrd", code=1).err, word)
    assert "Traceback" in command("reconstruct scan -o x.nrrd --verbose", code=1).err


@posix
def test_a_disk_that_fills_at_the_last_output_changes_none(here, command, contents):
    import resource

    line = f"correct scan -o out.nrrd --voxel 4 --save-projections views.mha {CLASSICAL}"
    command(line)
    before, limits = contents(here), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("views.mha").stat().st_size // 2, limits[1]))
    try:
        printed = command(f"{line} --margin 3", code=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_one_sentence(printed.err, "views.mha")
    assert ".cbctmar" not in printed.err and contents(here) == before


STALLED_WRITE = """
import sys, time
from cbctmar import jobs
from cbctmar_cli.main import main

def write_half(image, path, **_):
    path.write_text("half")
    print("writing", flush=True)
    time.sleep(60)

jobs.write_volume = write_half
sys.exit(main(["reconstruct", "scan", "-o", "clean.nrrd"]))
"""


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_the_middle_of_writing(here, contents, number):
    before = contents(here)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STALLED_WRITE], **pipes) as child:
        assert child.stdout.readline() == "writing\n"
        child.send_signal(number)
        assert_one_sentence(child.communicate()[1], "Stopped")
    assert child.returncode == 128 + number and contents(here) == before


def test_a_signal_that_a_library_swallows_still_stops_the_run(here, command, contents, monkeypatch):
    def swallow(*arguments, **keywords):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return cbctmar.read_scan(*arguments, **keywords)

    monkeypatch.setattr(jobs, "read_scan", swallow)
    before = contents(here)
    command("reconstruct scan -o x.nrrd", code=130)
    assert contents(here) == before


@posix
def test_the_command_ends_quietly_when_its_reader_has_gone(here, contents):
    before, (read, write) = contents(here), os.pipe()
    os.close(read)
    words = [sys.executable, "-m", "cbctmar_cli", "reconstruct", "scan", "-o", "x.nrrd", "--progress", "json"]
    run = subprocess.run(words, stdout=write, stderr=subprocess.PIPE, text=True)
    os.close(write)
    assert (run.returncode, run.stderr) == (1, "") and contents(here) == before
