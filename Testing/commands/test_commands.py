"""Each command gives what the API gives, with its report."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

import cbctmar
from analytic import mean_near
from cbctmar.io.report import NOTICE, plain, report_path
from cbctmar_cli.main import COMMANDS
from cbctmar_cli.progress import Bars
from formats.samples import edit, save_series

CLASSICAL = "--segmenter cmar --inpainter interpolation"


def array(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from cbctmar_cli.main import COMMANDS, build_parser\n"
        "for name in COMMANDS: build_parser(name)\n"
        "print(*{'numpy', 'torch', 'numba', 'scipy', 'SimpleITK', 'dask', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(command, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        command(f"{name} --help")
    assert f"usage: cbctmar {name}" in capsys.readouterr().out


def test_reconstruct_takes_the_grid_and_gives_hounsfield_units(here, command):
    command("reconstruct scan -o new/out.nii.gz --voxel 2 --size 41 37 21 --center 4 -3 0")
    image = sitk.ReadImage("new/out.nii.gz")
    assert image.GetSize() == (41, 37, 21) and image.GetOrigin() == (-36, -39, -20)
    assert mean_near(image, (20, 8, 6)) == pytest.approx(1000, abs=150)
    report = json.loads(Path("new/out.json").read_text())
    assert report["given"]["voxel"] == 2 and report["versions"]["cbctmar"] == cbctmar.__version__
    assert {"read", "process", "write", "total"} <= report["seconds"].keys()


@pytest.mark.parametrize("line", ["reconstruct scan", f"correct scan {CLASSICAL}"])
def test_motion_and_scatter_reach_the_engine(here, command, monkeypatch, line):
    name, asked = line.split()[0], {}
    step = getattr(cbctmar, name)
    monkeypatch.setattr(cbctmar, name, lambda scan, **given: asked.update(given) or step(scan, **given))
    command(f"{line} -o out.nrrd --voxel 3 --motion off --scatter on")
    assert (asked["motion"], asked["scatter"]) == ("off", "on")
    assert json.loads(Path("out.json").read_text())["motion"]["corrected"] is False
    assert "invalid choice" in command(f"{line} -o out.nrrd --motion yes", code=2).err


def test_correct_takes_the_metal_as_a_mask_on_another_grid(here, command):
    ball = sitk.GetImageFromArray((np.square(np.mgrid[-6:7, -6:7, -6:7]).sum(axis=0) <= 25).astype(np.uint8))
    ball.SetOrigin((-12, -1, 2))
    sitk.WriteImage(ball, "ball.nrrd")
    line = "correct scan -o c.nrrd --voxel 2 --inpainter interpolation --given-metal ball.nrrd"
    command(f"{line} --uncorrected u.nrrd")
    (implant,) = json.loads(Path("c.json").read_text())["implants"]
    assert implant["center_mm"] == pytest.approx([-6, 5, 8], abs=1)
    assert not np.array_equal(array("c.nrrd"), array("u.nrrd"))
    assert "not allowed with" in command(f"{line} --trace ball.nrrd", code=2).err


def test_correct_writes_what_the_api_returns(here, command):
    extras = "--uncorrected u.mha --metal m.nrrd --save-trace t.npy --save-projections p.npy --picture p.png"
    command(
        f"correct scan/scan.toml -o c.nrrd {CLASSICAL} --margin 2 --seed-hu 6000 {extras} --report r.json"
    )
    scan, options = cbctmar.read_scan("scan"), cbctmar.MethodOptions(seed_hu=6000)
    result = cbctmar.correct(scan, segmenter="cmar", inpainter="interpolation", margin=2, options=options)
    for path, image in (("c.nrrd", result.volume), ("u.mha", result.uncorrected), ("m.nrrd", result.metal)):
        np.testing.assert_array_equal(array(path), sitk.GetArrayViewFromImage(image))
    assert result.trace.any() and np.array_equal(np.load("t.npy"), result.trace)
    np.testing.assert_array_equal(np.load("p.npy"), scan.projections)
    assert Image.open("p.png").width > 1000 and not Path("c.json").exists()
    assert json.loads(Path("r.json").read_text())["given"]["options"]["seed_hu"] == 6000


def test_segment_feeds_inpaint_and_correct(here, command):
    command("segment scan -o trace.tif --segmenter cmar")
    command("inpaint scan --trace trace.tif -o filled.mha --inpainter interpolation")
    trace, changed = array("trace.tif") > 0, array("filled.mha") != array("scan/projections.nrrd")
    assert trace.any() and np.array_equal(changed, trace)
    command("correct scan --trace trace.tif -o given.nrrd --inpainter interpolation")
    command(f"correct scan -o found.nrrd {CLASSICAL}")
    np.testing.assert_array_equal(array("given.nrrd"), array("found.nrrd"))


def test_a_metal_free_volume_comes_back_the_same_and_says_so_once(here, command):
    printed = command("correct-volume clean.nrrd -o same.nrrd --picture same.jpg")
    np.testing.assert_array_equal(array("same.nrrd"), array("clean.nrrd"))
    assert printed.err.count("No metal") == 1


def test_dicom_keeps_its_patient_and_the_report_does_not(here, command):
    command("convert clean.nrrd -o Doe_Jane")
    for file in Path("Doe_Jane").iterdir():
        dataset = pydicom.dcmread(file)
        dataset.PatientName, dataset.PatientID = "Doe^Jane", "Doe-123"
        dataset.save_as(file)
    Path("Doe.v1").mkdir()
    printed = command("correct-volume Doe_Jane -o Doe.v1 --progress json --verbose")
    assert Path(json.loads(printed.out.splitlines()[-1])["source"]).parent == here / "Doe_Jane"
    assert "Doe" not in Path("Doe.v1.json").read_text() + printed.err + command("info Doe_Jane").out
    command("convert clean.nrrd -o liked --like Doe_Jane")
    for folder in ("Doe.v1", "liked"):
        assert pydicom.dcmread(next(Path(folder).iterdir())).PatientID == "Doe-123"


def test_info_tells_scans_from_volumes_and_names_what_is_missing(here, command):
    scan, volume = (json.loads(command(f"info {name} --json").out) for name in ("scan", "clean.nrrd"))
    assert (scan["kind"], scan["views"], scan["geometry"]["sod_mm"]) == ("scan", 60, 400)
    assert (volume["kind"], volume["spacing_mm"]) == ("volume", [3, 3, 3])
    np.save("bare.npy", array("scan/projections.nrrd"))
    assert "Missing: --sdd, --pixel." in command("info bare.npy --sod 400").out


def test_json_progress_is_all_that_reaches_stdout(here, command):
    printed = command("reconstruct scan -o größe.nrrd --progress json")
    lines = [json.loads(line) for line in printed.out.splitlines()]
    assert printed.out.isascii() and lines[-1]["fraction"] == 1
    assert all(line["step"] and 0 <= line["fraction"] <= 1 for line in lines)


def test_bars_are_drawn_on_a_terminal_only(monkeypatch):
    for terminal in (True, False):
        stream = io.StringIO()
        stream.isatty = lambda answer=terminal: answer
        monkeypatch.setattr(sys, "stderr", stream)
        bars = Bars()
        bars("Projecting", 0.5)
        bars.close()
        assert ("Projecting" in stream.getvalue()) == terminal


def test_another_programs_json_file_is_spared(here, command):
    Path("clean.json").write_text('{"Modality": "CT"}')
    for _ in range(2):
        command("correct-volume clean.nrrd -o clean.nii.gz")
    assert Path("clean.json").read_text() == '{"Modality": "CT"}'
    assert sorted(path.name for path in here.glob("*.json")) == ["clean.json", "clean.report.json"]


@pytest.mark.parametrize(
    ("output", "report"),
    [("a.NII.GZ", "a.json"), ("a.b.nrrd", "a.b.json"), ("2027.01.02", "2027.01.02.json")],
)
def test_the_reports_name(tmp_path, output, report):
    assert report_path(tmp_path / output) == tmp_path / report


def test_each_output_of_one_stem_keeps_its_own_report(here, command):
    for output, threshold in (("v.nrrd", 1), ("v.nii.gz", 2), ("v", 3), ("v.nii.gz", 4), ("v.nrrd", 5)):
        command(f"correct-volume clean.nrrd -o {output} --threshold {threshold}000")
    thresholds = {
        path.name: json.loads(path.read_text())["given"]["threshold"] for path in here.glob("*.json")
    }
    assert thresholds == {"v.json": 5000, "v.nii.gz.json": 4000, "v.dicom.json": 3000}


def test_a_report_of_release_0_2_0_is_replaced_only_if_it_can_be_no_other_outputs(tmp_path):
    (tmp_path / "v.json").write_text(json.dumps({"notice": NOTICE}))
    (tmp_path / "v.nrrd").touch()
    assert [report_path(tmp_path / name).name for name in ("v.nrrd", "v.mha")] == ["v.json", "v.mha.json"]


@pytest.mark.parametrize("text", ["[" * 100_000, '{"a":' * 100_000, "[" + "[]," * 3_000_000 + "[]]"], ids=len)
def test_json_that_is_too_deep_or_large_is_no_report(tmp_path, text):
    (tmp_path / "v.json").write_text(f'{{"notice": "{NOTICE}", "more": {text}}}')
    assert report_path(tmp_path / "v.nrrd").name == "v.report.json"


@pytest.mark.parametrize("numbered_on", [True, False])
def test_a_series_with_a_gap_is_corrected_where_it_lies(here, command, numbered_on):
    y, x = np.mgrid[-32:32, -32:32]
    streaks = 200 * np.sin(9 * np.arctan2(y, x)) * np.exp(-np.hypot(y, x) / 20)
    grey = np.where(np.hypot(y, x) < 3, 4095, np.where(np.hypot(y, x) < 26, 1024 + streaks, 24)).astype("<u2")
    places = [0, 1, 2, 6, 7, 8]
    for number, file in enumerate(save_series(here / "head", np.stack([grey] * 6), places=places)):
        edit(file, InstanceNumber=1 + (number if numbered_on else places[number]))
    command("correct-volume head -o out --series 1.2.3.4 --threshold 3000")
    made = [pydicom.dcmread(file) for file in sorted(Path("out").iterdir())]
    assert [tags.ImagePositionPatient[2] for tags in made] == [100, 102, 104, 112, 114, 116]
    assert all((tags.pixel_array + tags.RescaleIntercept != grey - 1024.0).any() for tags in made)
    report = Path("out.json").read_text()
    assert "unevenly spaced, 2 to 8 mm" in report and "1.2.3.4" not in report
    assert ("missing" in report) != numbered_on
    command("convert head -o out.nrrd", code=0 if numbered_on else 2)


def test_a_file_that_was_left_out_is_named_to_the_user_but_not_in_the_report(here, command):
    Path("views").mkdir()
    for number, view in enumerate(array("scan/projections.nrrd")):
        Image.fromarray(view).save(f"views/{number}.tif")
    Image.new("L", (4, 4)).save("views/O'Doe.png")
    assert "Doe" in command("reconstruct views -o out.nrrd --sod 400 --sdd 600 --pixel 2.6").err
    assert "left out" in Path("out.json").read_text() and "Doe" not in Path("out.json").read_text()


def test_reports_are_strict_json_without_paths():
    value = {"a": np.float32("nan"), "b": (np.int64(2), Path("Doe/flat.tif")), "c": np.eye(1, dtype=bool)}
    assert json.dumps(plain(value)) == '{"a": null, "b": [2, "file"], "c": [[true]]}'
