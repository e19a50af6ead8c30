"""Seeded histories of runs, cohorts, settings, edits and kills in one output folder.

The correction is replaced by one that writes down what it was given, so that the test can tell for itself
whose every file is and whether it is stale.
"""

import csv
import os
import random
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from cbctmar import InputError, jobs
from cbctmar.batch import correct_cohort
from cbctmar.io.report import read_report, write_report

COHORTS = {"a": ("hip", "knee"), "b": ("knee", "wrist"), "c": ("toe",)}
FORMATS = ("nrrd", "nii.gz", "dicom")
HISTORIES = int(os.environ.get("CBCTMAR_BATCH_HISTORIES", 30))


class Killed(BaseException):
    pass


@contextmanager
def stopped_at(step, error):
    """Raise at that change to the disk. After a kill, unlike after Ctrl-C, no later change happens either."""
    steps = count()

    def guarded(real):
        def change(*arguments, **keywords):
            now = next(steps)
            if now == step or (now > step and error is Killed):
                raise error
            return real(*arguments, **keywords)

        return change

    with pytest.MonkeyPatch.context() as patch, suppress(error):
        for name in ("replace", "rename", "mkdir", "rmdir", "unlink"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


def made_from(source, threshold):
    return f"{source.parent.name}/{source.stem} {source.read_bytes()[-8:].hex()} {threshold}"


def noting_correction(job):
    note, main = made_from(job.source, job.processing["threshold"]), job.outputs.main
    if main.name == "dicom":
        main.mkdir()
    for file in [main / "1.dcm", main / "2.dcm"] if main.is_dir() else [main]:
        file.write_text(note)
    Image.new("L", (2, 2)).save(job.outputs.picture)
    report = {"command": "correct-volume", "note": note, "seconds": {"total": 0}, "warnings": [], **job.notes}
    write_report(report, job.outputs.report)
    return jobs.Finished(report, None)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(jobs, "correct_volume", noting_correction)
    monkeypatch.setattr("cbctmar.io.report.versions", dict)
    monkeypatch.setattr("cbctmar.batch.run.contact_sheet", lambda pictures: Image.new("L", (2, 2)))


class World:
    def __init__(self, folder, seed):
        self.folder, self.out, self.random = folder, folder / "out", random.Random(seed)
        self.users_files, self.seen, self.record_lost = {}, Counter(), False
        for cohort, names in COHORTS.items():
            (folder / cohort).mkdir(parents=True)
            for name in names:
                self.write_input(folder / cohort / f"{name}.nrrd")

    def write_input(self, path):
        """Always of one size and time, as files from one archive are."""
        sitk.WriteImage(sitk.GetImageFromArray(np.full((2, 2, 2), self.random.random())), path)
        os.utime(path, (1e9, 1e9))

    def visible(self):
        files = (path for path in self.out.rglob("*") if path.is_file())
        return {p: p.read_bytes() for p in files if "/." not in f"/{p.relative_to(self.out).as_posix()}"}

    def change_input(self):
        self.write_input(self.random.choice(sorted(self.folder.glob("[abc]/*.nrrd"))))

    def save_own_file(self):
        names = ["summary.csv", "contact-sheet.jpg", "knee/knee.nrrd", "knee/report.json", "hip/hip.nii.gz"]
        names += ["hip/dicom/2.dcm", "hip/dicom/mine.dcm", "toe/notes.txt", "toe/batch-record.json"]
        path = self.out / self.random.choice(names)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.users_files[path] = f"mine {self.random.random()}".encode()
        path.write_bytes(self.users_files[path])
        self.record_lost |= "record" in path.name

    def delete(self):
        choices = sorted(self.users_files) or sorted(p for p in self.out.rglob("*") if "record" not in p.name)
        if choices:
            path = self.random.choice(choices)
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            self.users_files.pop(path, None)

    def run(self):
        cohort, threshold = self.random.choice("aaabc"), self.random.choice((3000, 4000))
        extension = self.random.choice(FORMATS)
        error = self.random.choice((None, None, Killed, KeyboardInterrupt))
        before, rows = self.visible(), []
        with (
            stopped_at(self.random.randrange(90) if error else -1, error or KeyboardInterrupt),
            suppress(InputError),
        ):
            settings = {"kind": "volume", "threshold": threshold}
            rows = correct_cohort(self.folder / cohort, self.out, settings=settings, extension=extension)
        after = self.visible()
        self.seen.update([row.status for row in rows] or ["stopped" if error else "refused"])

        for path, data in self.users_files.items():
            # Once a folder's record is lost, its results pass for an older release's and are set aside.
            aside = [after[p] for p in after if "earlier-" in str(p) and self.record_lost]
            assert after.get(path) == data or data in aside, path
        for path, data in before.items():
            name = path.relative_to(self.out).parts[0]
            notes = [d for p, d in before.items() if p.is_relative_to(self.out / name) and d[1:2] == b"/"]
            if any(note[:1] != cohort.encode() for note in notes) or "earlier-" in str(path):
                assert after.get(path) == data, path
        for row in rows:
            assert row.status != "failed" or "batch did not write" in row.message
            if row.status in ("done", "done before"):
                source = self.folder / cohort / f"{row.name.removeprefix(f'{cohort}-')}.nrrd"
                self.assert_fresh(row.name, row.output, source, threshold)
        if after != before and after.get(self.out / "summary.csv", b"").count(b","):
            self.assert_summary_is_true(before, after, threshold)

    def assert_fresh(self, name, output, source, threshold):
        note, volume = made_from(source, threshold), self.out / output
        files = [volume / "1.dcm", volume / "2.dcm"] if volume.is_dir() else [volume]
        assert {file.read_text() for file in files} == {note}
        assert read_report(self.out / name / "report.json")["note"] == note

    def assert_summary_is_true(self, before, after, threshold):
        """Unless the run ended before it had touched any case or the summary."""
        changed = {p for p in {*before, *after} if before.get(p) != after.get(p)}
        if any(path.parent != self.out and "earlier-" not in path.parent.name for path in changed):
            with (self.out / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
                for row in (row for row in csv.DictReader(file) if row["status"].startswith("done")):
                    self.assert_fresh(row["name"], row["output"], self.folder / row["source"], threshold)


def test_nothing_is_replaced_wrongly_and_nothing_stale_is_called_done(tmp_path):
    seen = Counter()
    for seed in range(HISTORIES):
        world = World(tmp_path / str(seed), seed)
        for _ in range(14):
            steps = [world.run, world.change_input, world.save_own_file, world.delete]
            world.random.choices(steps, (12, 1, 2, 2))[0]()
        seen += world.seen
    assert min(seen[outcome] for outcome in ("done", "done before", "failed", "refused", "stopped")) > 5, seen


@pytest.mark.parametrize("extension", ["nrrd", "dicom"])
def test_after_a_kill_at_any_step_the_next_run_finishes(tmp_path, extension):
    world = World(tmp_path, 0)

    def run(threshold, extension):
        settings = {"kind": "volume", "threshold": threshold}
        return correct_cohort(tmp_path / "c", world.out, settings=settings, extension=extension)

    finished = None
    for step in count():
        run(3000, "nrrd")
        with stopped_at(step, Killed):
            finished = run(4000, extension)
        threshold = (3000, 4000)[step % 2]
        (row,) = run(threshold, "nrrd")
        world.assert_fresh("toe", row.output, tmp_path / "c/toe.nrrd", threshold)
        assert not list(world.out.rglob(".*"))
        shutil.rmtree(world.out)
        if finished:
            break
    assert step > 30
