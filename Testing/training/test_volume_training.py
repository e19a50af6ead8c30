"""Training the networks of `correct-volume`."""

from contextlib import closing

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from cbctmar.networks.weights import read_network
from cbctmar_cli.main import main
from cbctmar_training.training import volume_correcting
from cbctmar_training.training.metal_free import metal_free_volumes
from cbctmar_training.training.processes import joined
from cbctmar_training.training.reservoir import renewed
from cbctmar_training.training.settings import Settings
from cbctmar_training.training.task import Sources


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder of two CT volumes, and a simulated data set."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "ct").mkdir()
    radius = np.broadcast_to(np.hypot(*np.ogrid[-30:30, -30:30]), (12, 60, 60))
    for name, bone in (("a", 900), ("b", 1400)):
        hu = np.select([radius < 8, radius < 25], [bone, 40], -1000).astype(np.int16)
        sitk.WriteImage(sitk.GetImageFromArray(hu), folder / f"ct/{name}.nrrd")
    options = (
        "--scans 2 --views 60 --detector 100 20 --pixel-at-axis 1.5 --voxel 2 --anatomy limb --scatter 0"
    )
    assert main(["simulate", "-o", str(folder / "set"), *options.split(), "--workers", "1"]) == 0
    return folder


def test_a_validation_volume_is_never_trained_on(data):
    training, validation = metal_free_volumes(
        Sources(training=[data / "ct"], validation=[data / "ct/b.nrrd"])
    )
    assert [[ct.hu.max() for ct in part] for part in (training, validation)] == [[900], [1400]]
    assert [len(part) for part in metal_free_volumes(Sources(training=[data / "set"]))] == [1, 1]


def test_the_preset_trains_both_networks_on_volumes_and_data_sets(data, tmp_path, monkeypatch):
    for name, value in {"SIDES": (64,), "VALIDATION_SLABS": 1, "_PIXELS_AN_EXAMPLE": 4 * 64**2}.items():
        monkeypatch.setattr(volume_correcting, name, value)
    options = "--steps 2 --batch-size 1 --warmup-steps 0 --workers 1"
    assert (
        main(
            [
                "train",
                "volume-only",
                str(data / "ct"),
                str(data / "set"),
                "-o",
                str(tmp_path),
                *options.split(),
            ]
        )
        == 0
    )
    network, _ = read_network(tmp_path / "weights.safetensors", role="volume corrector")
    heads = [each for name, each in network.named_parameters() if name.endswith("head.weight")]
    assert len(heads) == 4 and all(head.abs().max() > 0 for head in heads)  # they start at zero


@pytest.mark.parametrize("workers", [1, 2])
def test_new_examples_of_every_kind_keep_arriving(workers):
    def make(rng, kind):
        return torch.full((2, kind), rng.random())

    seen = set()
    with (
        joined() as processes,
        closing(renewed(make, (3, 5), Settings(steps=1, workers=workers), processes, 0)) as draws,
    ):
        for step, draw in zip(range(200_000), draws, strict=False):
            seen |= {(len(row), row[0].item()) for row in draw(5, 2, np.random.default_rng(step))}
            if len(seen) > 6:
                break
    assert sum(kind == 5 for kind, _ in seen) >= 4
