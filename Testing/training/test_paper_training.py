"""Both papers' tasks, from a data set that `cbctmar simulate` wrote to weights that the engine loads."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import cbctmar
from cbctmar.methods import MethodOptions
from cbctmar.networks.weights import read_network
from cbctmar.tomography.field_of_view import default_grid
from cbctmar_cli.main import main
from cbctmar_training.evaluation.cases import Case
from cbctmar_training.papers import inpainting, segmentation
from cbctmar_training.papers.study import Study
from cbctmar_training.simulation.dataset import read_dataset
from cbctmar_training.training import augmentation, first_guess
from cbctmar_training.training.critic import least_squares
from cbctmar_training.training.paper_segmenter import quarters_with_metal
from cbctmar_training.training.presets import SINGLE_VIEW, recipe_of
from cbctmar_training.training.task import Sources


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "data"
    small = "--scans 2 --views 32 --detector 96 48 --pixel-at-axis 1.2 --voxel 2 --anatomy limb"
    words = f"{small} --implants nail --material steel --metal-free 0 --workers 1".split()
    assert main(["simulate", "-o", str(folder), *words]) == 0
    return folder


def train(preset, data, folder, *more):
    return main(["train", preset, str(data), "-o", str(folder), "--steps", "2", "--batch-size", "2", *more])


def test_the_papers_unet_trains_and_the_segmenter_loads_it(data, tmp_path):
    assert train("paper-unet", data, tmp_path, "--pool", "9", "--pack", "10") == 0
    run = json.loads((tmp_path / "training.json").read_text())["run"]
    assert (run["seed"], run["learning_rate"], run["patience"], run["optimizer"]) == (2060, 1e-4, 5, "adam")
    scan = read_dataset(data)[0].load().scan()
    options = MethodOptions(segmenter_weights=tmp_path / "packed.safetensors")
    assert cbctmar.segment(scan, segmenter="unet", options=options).shape == scan.projections.shape


def test_shipped_weights_fine_tune_with_the_adversarial_loss(data, tmp_path):
    assert train("mpn", data, tmp_path, "--start-from", "mpn", "--adversarial", "0.01") == 0
    sample = read_dataset(data)[0].load()
    tuned, shipped = (
        cbctmar.inpaint(
            sample.scan(), sample.trace, inpainter="mpn", options=MethodOptions(inpainter_weights=file)
        )
        for file in (tmp_path / "weights.safetensors", None)
    )
    assert 0 < np.abs(tuned - shipped)[sample.trace].mean() < 0.01


def test_the_first_guess_learns_to_beat_interpolation(data, tmp_path, monkeypatch):
    monkeypatch.setattr(first_guess, "POOL_VIEWS", 100)
    assert train("first-guess", data, tmp_path, "--steps", "60", "--warmup-steps", "0") == 0
    task = first_guess.PixelTask(Sources(training=[data]))
    batch, trained = (task.pool[None],), read_network(tmp_path / "weights.safetensors", role="first guess")
    assert task.loss(trained[0], batch) < 0.7 * task.loss(trained[1].build(), batch)


def test_unusable_data_is_named_and_leaves_no_run(data, tmp_path, capsys):
    for folder, more, message in [
        (tmp_path, [], "is not a data set"),
        (data, ["--validation", str(data)], "holds training scans"),
        (data, ["--start-from", "fast-unet"], "for the segmenter"),
        (data, ["--start-from", "paper-swin"], "no weights named"),
    ]:
        assert train("swin", folder, tmp_path / "run", *more) == 2
        assert message in capsys.readouterr().err
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("preset", "shapes"),
    [("paper-unet-full", {(48, 96)}), ("paper-unet-crops", {(33, 53)}), ("paper-unet", {(48, 96), (24, 48)})],
)
def test_full_views_and_crops(data, preset, shapes):
    task = recipe_of(preset).task(Sources(training=[data]))
    assert {task.example(np.random.default_rng(seed))[0].shape[1:] for seed in range(20)} == shapes


def test_a_quarter_needs_100_pixels_of_metal():
    pair = np.zeros((2, 748, 940), np.float32)
    pair[1, 0, :100] = pair[1, -1, :99] = 1
    assert [(quarter.shape, quarter[1].sum()) for quarter in quarters_with_metal(pair)] == [
        ((2, 374, 470), 100)
    ]


@pytest.mark.parametrize("augment", augmentation.AUGMENTATIONS, ids=lambda function: function.__name__)
def test_each_augmentation_changes_the_view_and_keeps_the_label_on_the_metal(augment):
    label = torch.zeros(60, 80)
    label[8:24, 10:40] = label[36:50, 50:70] = 1
    pair = torch.stack([0.2 + 0.8 * label, label])
    view, moved = augment(pair.clone(), np.random.default_rng(1))
    assert not torch.equal(view, pair[0]) and moved.sum() > 200
    assert ((view > 0.6) != (moved > 0.5)).sum() <= 2


def test_inpainting_examples_never_show_the_metal(data):
    task = recipe_of("swin").task(Sources(training=[data]))
    sample = read_dataset(data, "train")[0].load()
    assert (sample.corrupted - sample.truth).max() > 1.5
    for seed in range(30):
        view, truth, mask = task.example(np.random.default_rng(seed))
        assert mask.any() and (view - truth).max() < 1


def test_varying_a_batch_moves_the_view_its_truth_and_its_trace_together(data):
    task = recipe_of("swin").task(Sources(training=[data]))
    mask = torch.zeros(40, 1, 128, 128, dtype=torch.bool)
    mask[..., 20:30, 40:60] = mask[..., 0, 64] = True
    torch.manual_seed(0)
    views, truth, moved = task.varied((1.0 + mask, 2.0 + 2 * mask, mask), np.random.default_rng(0))
    assert torch.equal(truth, 2 * views) and views[moved].min() > 1.5
    assert set(moved.sum((1, 2, 3)).tolist()) == {200, 201}
    assert len(moved.flatten(1).unique(dim=0)) > 35 and moved[..., 64:, :].any()


def test_the_critic_counts_only_patches_that_touch_metal():
    mask = torch.zeros(1, 1, 16, 16, dtype=torch.bool)
    mask[..., 3, 7:9] = True
    assert least_squares(torch.tensor([[[[3.0, 0.0], [50.0, 50.0]]]]), 1, mask) == (4 + 1) / 2


def test_the_paper_size_presets_are_the_papers():
    for name in SINGLE_VIEW:
        recipe = recipe_of(f"paper-{name}")
        assert (
            recipe.settings.steps * recipe.settings.batch_size == 100 * 2700 and recipe.settings.adversarial
        )
        assert (recipe.blueprint.config["tile"], recipe.blueprint.config["residual"]) == (512, False)


@pytest.fixture
def study(data, tmp_path):
    """One step on the tiny data set, scored on its held-out scan."""
    sample = read_dataset(data, "validation")[0].load()
    grid = default_grid(sample.geometry, 2.0)

    class Tiny(Study):
        def simulated(self, name, recipe):
            return data

        def cases(self):
            yield Case("nail", sample, grid, np.full(grid.shape, 5.0), np.zeros(grid.shape))
            bare = replace(sample, corrupted=sample.twin, path_mm=0 * sample.path_mm)
            yield Case("bare", bare, grid, np.full(grid.shape, np.inf), np.zeros(grid.shape))

    return Tiny(folder=tmp_path, steps=1, data=tmp_path, cache=tmp_path)


def cells(tables, method):
    """The method's line in each table."""
    return [
        line.strip("| ").split(" | ")[1:] for line in tables.splitlines() if line.startswith(f"| {method} |")
    ]


def test_the_second_papers_tables(study, monkeypatch):
    monkeypatch.setattr(inpainting, "SINGLE_VIEW", {"swin-ne-w4": SINGLE_VIEW["swin-ne-w4"]})
    tables = inpainting.reproduce(study)
    assert cells(tables, "Interpolation")[0][4:] == ["1.000", "1.000"]
    guessed = float(cells(tables, "First guess alone")[0][4])
    assert float(cells(tables, "Swin-CNN (NE W4)")[0][4]) == pytest.approx(guessed, abs=0.02)
    assert (study.folder / "tables.md").read_text(encoding="utf-8") == tables


def test_runs_trained_elsewhere_are_found_from_their_summary_and_packed_weights(study, monkeypatch):
    monkeypatch.setattr(inpainting, "SINGLE_VIEW", {"mpn": "MPN"})
    study = replace(study, fineness=10, changes={"batch_size": 2})
    weights = inpainting.trained(study)
    for file in weights["mpn"].parent.iterdir():
        if file.name not in ("training.json", "packed.safetensors"):
            file.unlink()
    monkeypatch.setattr(inpainting, "InpaintingTask", lambda *_, **__: pytest.fail("It trained again."))
    assert inpainting.trained(study) == weights
    assert read_network(weights["mpn"], role="single-view inpainter")[0].method == "mpn"


def test_the_first_papers_tables(study, monkeypatch):
    monkeypatch.setattr(segmentation, "STRATEGIES", {"paper-unet": "full+crops"})
    monkeypatch.setattr(segmentation, "SEEDS", (2060,))
    tables = segmentation.reproduce(study)
    assert float(cells(tables, "CMAR")[0][0]) > 50
    overlap, false_alarms, by_seed = cells(tables, "Clean (full+crops)")
    assert overlap[0] == by_seed[0] and 0 <= float(false_alarms[0]) <= 1000
