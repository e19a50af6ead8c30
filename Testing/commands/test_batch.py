"""Cohorts: reading them, resuming them, and their summary."""

import csv
import io
import json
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
from cbctmar_training.batch import correct_cohort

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


def test_a_volume_in_another_format_is_never_called_done_with_other_settings(cohort, command):
    Path("cohort/hip.NRRD").unlink()
    knee = Path("out/knee é")
    for options in ("--voxel 6", "--voxel 4 --format nii.gz", "--voxel 4"):
        command(f"{BATCH} {options}")
        assert statuses() == {"knee é": "done"}
    spacings = {
        path.relative_to(knee).as_posix(): sitk.ReadImage(path).GetSpacing()[0]
        for path in knee.rglob("knee*")
    }
    assert spacings == {"knee é.nrrd": 4, "knee é.nii.gz": 4, "earlier-1/knee é.nrrd": 6}
    assert json.loads((knee / "earlier-1/report.json").read_text())["given"]["voxel"] == 6


VOLUMES = "batch volumes -o out --workers 1"


@pytest.fixture
def volumes(here):
    Path("volumes").mkdir()
    shutil.copy("clean.nrrd", "volumes/hip.nrrd")


def test_another_cohorts_case_of_the_same_name_gets_a_folder_of_its_own(here, volumes, command, contents):
    command(VOLUMES)
    shutil.copytree("volumes", "second")
    before, second = contents(here / "out/hip"), VOLUMES.replace("volumes", "second")
    assert "under second-hip" in command(second).err
    assert statuses() == {"second-hip": "done"} and contents(here / "out/hip") == before
    shutil.rmtree("out/hip")
    command(second)
    assert statuses() == {"second-hip": "done before"}


def test_an_edited_summary_is_refused_before_any_work(here, volumes, command, contents):
    command(VOLUMES)
    with open("out/summary.csv", "a") as summary:
        summary.write("my own remark\n")
    before = contents(here)
    assert "summary.csv" in command(VOLUMES, code=2).err
    assert contents(here) == before


def test_a_second_cohort_with_other_names_leaves_the_firsts_summary(volumes, command):
    command(VOLUMES)
    Path("list.csv").write_text("clean.nrrd\n")
    command(VOLUMES.replace("volumes", "list.csv"))
    assert (statuses(), statuses("out/earlier-1")) == ({"clean": "done"}, {"hip": "done"})


def test_a_cohort_and_its_results_can_move_together(volumes, command, monkeypatch):
    command(VOLUMES)
    Path("moved").mkdir()
    for name in ("volumes", "out"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved")
    command(VOLUMES)
    assert statuses() == {"hip": "done before"}


def test_results_of_release_0_2_0_are_set_aside(volumes, command):
    notice = "Written by cbctmar: research software, not a medical device."
    header = "name,status,source,command,metal_found,metal_mm3,seconds,output,message\r\n"
    old = {
        "hip/hip.nrrd": b"an old volume",
        "hip/report.json": json.dumps({"notice": notice, "fingerprint": "0" * 32}).encode(),
        "summary.csv": header.encode("utf-8-sig"),
        "contact-sheet.jpg": b"an old sheet",
    }
    Path("out/hip").mkdir(parents=True)
    for name, data in old.items():
        Path("out", name).write_bytes(data)
    command(VOLUMES)
    assert statuses() == {"hip": "done"}
    for name, data in old.items():
        assert Path("out", Path(name).parent, "earlier-1", Path(name).name).read_bytes() == data


def test_files_that_swap_their_roles_are_another_setting(here):
    counts = 1000 * np.exp(-sitk.GetArrayFromImage(sitk.ReadImage("scan/projections.nrrd")))
    np.save("counts.npy", counts)
    np.save("light.npy", np.full((1, 40, 56), 1000.0))
    np.save("unlit.npy", np.zeros((1, 40, 56)))
    Path("list.csv").write_text("scan,sod,sdd,pixel,voxel\ncounts.npy,400,600,2.6,6\n")

    def status(flat, dark):
        settings = {"segmenter": "cmar", "inpainter": "interpolation", "flat": flat, "dark": dark}
        return correct_cohort(Path("list.csv"), Path("out"), settings=settings)[0].status

    assert [status("light.npy", "unlit.npy") for _ in range(2)] == ["done", "done before"]
    assert "light" not in Path("out/counts/report.json").read_text()
    assert status("unlit.npy", "light.npy") != "done before"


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


@pytest.mark.parametrize(
    "row",
    ["Total;;", "TOTAL:;2;7", ";Grand total;", "Sum;;7", ";Total (2 scans);", "n = 2;;", "name;scan;voxel"],
)
def test_totals_and_a_repeated_header_are_not_cases(tmp_path, row):
    (tmp_path / "t.csv").write_text(f"name;scan;voxel\nTotal;a.mha;3\n{row}\nTotal hip;;4\n{row}\n")
    assert [case.name for case in read_cohort(tmp_path / "t.csv")] == ["Total", "Total hip"]


@pytest.mark.parametrize(
    ("column", "text", "settings"),
    [
        ("Voxel size (µm)", "400", {"voxel": 0.4}),
        ("SOD [cm]", "39,2", {"sod": 392}),
        ("sdd_m", "1.085", {"sdd": 1085}),
        ("Pixel pitch (microns/px)", "254 x 300", {"pixel": (0.254, 0.3)}),
        ("mu water (1/cm)", "0.2", {"mu_water": 0.02}),
        ("voxel\n;[cm]", "0.1", {"voxel": 1}),
        ("Arc (degrees)", "200", {"arc": 200}),
        ("margin (optional)", "2.0", {"margin": 2}),
        ("Size of implant (cm)", "12", {}),
    ],
)
def test_a_columns_unit_is_honoured(tmp_path, column, text, settings):
    (tmp_path / "t.csv").write_text(f"scan;{column}\na.mha;{text}\n", encoding="utf-8")
    (case,) = read_cohort(tmp_path / "t.csv")
    assert (case.settings, case.problem) == (settings, None)


@pytest.mark.parametrize(
    ("column", "word"),
    [("offset (pixels)", "in mm"), ("arc_rad", "in deg"), ("voxle", "'voxel'"), ("seed-hu", "--seed-hu")],
)
def test_a_setting_that_would_be_ignored_or_misread_is_refused(tmp_path, column, word):
    (tmp_path / "t.csv").write_text(f"scan,{column}\na.mha,3\n")
    with pytest.raises(InputError, match=word):
        read_cohort(tmp_path / "t.csv")


def test_a_table_beyond_the_limits_is_refused_and_an_empty_tail_is_not(tmp_path):
    for text in ("a.mha\n" * 20_001, "a.mha\n" * 100_000, "scan" + ",x" * 1000, "scan,sod\n" + " " * 2**23):
        (tmp_path / "t.csv").write_text(text)
        with pytest.raises(InputError, match="beyond the limit"):
            read_cohort(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("scan,sod\na.mha,400\n" + ",\n" * 400_000)
    assert len(read_cohort(tmp_path / "t.csv")) == 1


def test_dicom_is_a_case_whatever_its_name_and_no_file_is_passed_in_silence(here, command, caplog):
    for output in ("c/whole.dcm", "c/other.dcm", "c/hip", "c/header.mhd", "slices"):
        command(f"convert clean.nrrd -o {output}")
    Path("c/whole.dcm").rename("c/IM0001")
    Path("c/other.dcm").rename("c/1.2.840.5")
    for folder, place in (("c/hip", "c/hip"), ("slices", "c")):
        for file in sorted(Path(folder).iterdir()):
            file.rename(Path(place, file.stem))
    shutil.make_archive("c/knee", "zip", "c/hip")
    shutil.copy("clean.nrrd", "c/hip/segmentation.nrrd")
    Path("c/shoulder.vol").write_text("unknown")
    cases = {case.name: case.source.name for case in read_cohort(Path("c"))}
    assert cases == {name: name for name in ("IM0001", "1.2.840.5", "hip", "CT00001")} | {
        "knee": "knee.zip",
        "header": "header.mhd",
    }
    assert caplog.text.endswith("not cases: shoulder.vol.\n")
    command("batch c -o out --workers 1")
    assert statuses() == dict.fromkeys(cases, "done")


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
