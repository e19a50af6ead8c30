"""Cohorts: reading them, resuming them, and their summary."""

import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbctmar import InputError, jobs
from cbctmar.batch.cohort import read_cohort
from cbctmar.batch.summary import Row, write_summary

BATCH = "batch cohort -o out --workers 1 --segmenter cmar --inpainter interpolation --voxel 3"


@pytest.fixture
def cohort(here):
    shutil.copytree("scan", "cohort/knee é")
    shutil.copy("clean.nrrd", "cohort/hip.NRRD")
    for litter in ("Thumbs.db", "._hip.nrrd", "notes.txt"):
        Path("cohort", litter).write_text("x")
    return here / "cohort"


def statuses(folder="out"):
    with open(f"{folder}/summary.csv", encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row["status"] for row in csv.DictReader(file)}


def test_a_bad_case_is_passed_and_a_second_run_does_only_what_is_left(cohort, command):
    Path("cohort/broken.mha").write_text("not an image")
    assert "broken" in command(BATCH, code=1).err
    assert statuses() == {"broken": "failed", "hip": "done", "knee é": "done"}
    assert not Path("out/broken").exists() and Image.open("out/contact-sheet.jpg").width > 500
    command("correct scan -o alone.nrrd --segmenter cmar --inpainter interpolation --voxel 3")
    assert Path("alone.nrrd").read_bytes() == Path("out/knee é/knee é.nrrd").read_bytes()

    sitk.WriteImage(sitk.ReadImage("clean.nrrd"), "cohort/broken.mha")
    Path("out/hip/hip.nrrd").unlink()
    written = Path("out/knee é/knee é.nrrd").stat().st_mtime_ns
    command(BATCH)
    assert statuses() == {"broken": "done", "hip": "done", "knee é": "done before"}
    assert Path("out/knee é/knee é.nrrd").stat().st_mtime_ns == written


def test_a_changed_input_or_setting_is_done_again(cohort, command):
    command(f"{BATCH} --format dicom")
    os.utime("cohort/hip.NRRD", (0, 0))
    command(f"{BATCH} --format dicom")
    assert statuses() == {"hip": "done", "knee é": "done before"}
    command(f"{BATCH} --format dicom --voxel 4")
    assert statuses() == {"hip": "done before", "knee é": "done"}
    assert sitk.ReadImage(next(Path("out/knee é/dicom").iterdir())).GetSpacing()[0] == 4


def test_an_interrupted_run_keeps_its_finished_cases(cohort, command, monkeypatch):
    def interrupted(job):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(jobs, "correct", interrupted)
        command(BATCH, code=130)
    assert statuses() == {"hip": "done", "knee é": "not run"}
    command(BATCH)
    assert statuses() == {"hip": "done before", "knee é": "done"}


def test_results_inside_the_cohort_are_not_taken_for_a_case(cohort, command):
    for _ in range(2):
        command(f"{BATCH} -o cohort/results")
    assert set(statuses("cohort/results").values()) == {"done before"}


def test_nobody_elses_files_are_replaced(cohort, command, contents):
    Path("out/hip").mkdir(parents=True)
    Path("out/hip/hip.nrrd").write_text("mine")
    assert "did not write" in command(BATCH, code=1).err
    assert Path("out/hip/hip.nrrd").read_text() == "mine"
    Path("summary.csv").write_text("scan\nclean.nrrd\n")
    Path("list.csv").write_text("scan,name\nclean.nrrd,scan\nscan,other\n")
    before = contents(cohort.parent)
    for line in ("cohort -o cohort", "summary.csv -o .", "list.csv -o .", "scan -o elsewhere"):
        command(f"batch {line} --workers 1", code=2)
    assert contents(cohort.parent) == before


def test_a_row_has_its_own_settings_and_its_own_faults(here, command):
    np.save("bare.npy", sitk.GetArrayFromImage(sitk.ReadImage("scan/projections.nrrd")))
    Path("cases.csv").write_text(
        "Name;Scan;SOD (mm);SDD;Pixel;Voxel;Age\n"
        "a;bare.npy;400;600;2,6;3,5;71\nb;scan;;;;fine\nc;gone.mha\nd\n"
    )
    printed = command(BATCH.replace("cohort", "cases.csv"), code=1)
    assert statuses() == {"a": "done", "b": "failed", "c": "failed", "d": "failed"}
    assert sitk.ReadImage("out/a/a.nrrd").GetSpacing() == (3.5, 3.5, 3.5)
    assert all(word in printed.err for word in ("age", "'fine'", "gone.mha", "names no scan"))


@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    hint=st.booleans(),
    point=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path_factory, delimiter, encoding, newline, hint, point, quoting
):
    text = io.StringIO(newline="")
    text.write(f"sep={delimiter}{newline}" * hint)
    rows = [
        ["Scan ", "mu-water", "Size", ""],
        ["", "", "", ""],
        ["2024\\Müller, A; B.mha", f"0{point}02", "4 x 5 x 6", ""],
    ]
    csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(rows)
    table = tmp_path_factory.getbasetemp() / "table.csv"
    table.write_bytes(text.getvalue().encode(encoding))
    (case,) = read_cohort(table)
    assert (case.name, case.source) == ("Müller, A; B", table.parent / "2024" / "Müller, A; B.mha")
    assert case.settings == {"mu_water": 0.02, "size": (4, 5, 6)}


@given(
    st.lists(
        st.sampled_from(["a", "A", "../a", "a-2", ".", "NUL", "x-a", "summary.csv"]) | st.text(max_size=300),
        min_size=1,
    )
)
def test_names_are_distinct_and_stay_inside_the_output(tmp_path_factory, names):
    table = tmp_path_factory.getbasetemp() / "names.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("scan", "name"), *(("x/a.mha", name) for name in names)])
    found = [case.name for case in read_cohort(table)]
    assert len({name.casefold() for name in found}) == len(names)
    assert all(Path(name).name == name and name[0] != "." and len(name.encode()) < 240 for name in found)
    assert not {"NUL", "summary.csv"} & set(found)


@pytest.mark.parametrize("title", ["Knees, 2024\n\n", "Source;PACS\nDate;today\n", ";;Geometry\n"])
def test_titles_above_the_header_are_passed_over(tmp_path, title):
    (tmp_path / "t.csv").write_text(f"{title}scan;name;sod\na.mha;knee;392,125\n")
    (case,) = read_cohort(tmp_path / "t.csv")
    assert (case.name, case.settings) == ("knee", {"sod": 392.125})


def test_a_plain_list_keeps_what_comes_before_a_scan_named_scan(tmp_path):
    (tmp_path / "t.csv").write_text("a.mha\nscan\n")
    assert [case.name for case in read_cohort(tmp_path / "t.csv")] == ["a", "scan"]


@pytest.mark.parametrize(("column", "text"), [("sdd", "1,536"), ("sod", "1.000"), ("flat", "30,000")])
def test_a_thousands_separator_is_not_taken_for_a_decimal_point(tmp_path, column, text):
    (tmp_path / "t.csv").write_text(f"scan;{column}\na.mha;{text}\nb.mha;{text}0\n")
    unclear, clear = read_cohort(tmp_path / "t.csv")
    assert "two ways" in unclear.problem and clear.settings == {column: float(text.replace(",", "."))}


def test_a_folder_pairs_stacks_with_their_descriptions(here):
    Path("c/d").mkdir(parents=True)
    for name in ("a.nrrd", "b.nrrd", "d/only.nrrd"):
        shutil.copy("scan/projections.nrrd", f"c/{name}")
    Path("c/first.toml").write_text('views = "a.nrrd"')
    Path("c/b.xml").touch()
    cases = {case.name: case for case in read_cohort(Path("c"))}
    assert set(cases) == {"first", "b", "d"} and cases["b"].settings == {"geometry": here / "c/b.xml"}
    assert cases["d"].source == here / "c/d/only.nrrd"


def test_the_loose_slices_of_a_series_are_one_case_and_are_never_overwritten(here, command):
    command("convert clean.nrrd -o slices")
    (case,) = read_cohort(Path("slices"))
    command("convert", case.source, "-o", max(Path("slices").iterdir()), code=2)


@pytest.mark.parametrize(
    ("text", "word"), [("", "no scans"), ("a,b\nx,y", "'scan'"), ("scan,sod,SOD\nx,1,2", "two columns")]
)
def test_a_table_that_makes_no_sense_is_refused(tmp_path, text, word):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=word):
        read_cohort(tmp_path / "t.csv")


@given(st.text('=+-@;,\t\r\n" a', max_size=12))
def test_no_text_in_the_summary_is_a_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "summary.csv"
    write_summary([Row(text, "failed", text, message=text)], path)
    for delimiter in ",;\t":
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
