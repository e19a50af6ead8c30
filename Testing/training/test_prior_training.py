"""The default inpainter's presets, and the lesions that they learn from."""

import copy

import numpy as np
import pytest
from scipy import ndimage

from cbctmar.networks.weights import read_network
from cbctmar_cli.main import main
from cbctmar_training.evaluation.cases import distance_from
from cbctmar_training.simulation.anatomy.lesions import add_lesions
from cbctmar_training.simulation.showcase import lesion_phantom


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans") / "set"
    options = "--scans 2 --views 60 --detector 100 68 --pixel-at-axis 1.2 --voxel 1.5 --anatomy limb"
    more = "--implants screw --metal-free 0 --lesions 1 --scatter 0 --workers 1"
    assert main(["simulate", "-o", str(folder), *options.split(), *more.split()]) == 0
    return folder


@pytest.mark.parametrize(
    ("preset", "role"),
    [("prior", "volume cleaner"), ("prior-revision", "prior reviser"), ("metal-shape", "metal shaper")],
)
def test_each_stage_trains_on_what_the_one_before_leaves(scans, tmp_path, preset, role):
    options = "--steps 2 --batch-size 1 --warmup-steps 0 --workers 1"
    assert main(["train", preset, str(scans), "-o", str(tmp_path), *options.split()]) == 0
    network, _ = read_network(tmp_path / "weights.safetensors", role=role)
    assert network.unet.head.weight.abs().max() > 0  # it starts at zero


@pytest.mark.parametrize("seed", range(3))
def test_lesions_lie_in_the_body_and_mostly_beside_the_metal(seed):
    intact = lesion_phantom(fracture=False, lucency=False, voxel=0.8)
    phantom = copy.deepcopy(intact)
    add_lesions(np.random.default_rng(seed), phantom)
    change = phantom.hu - intact.hu
    assert change.min() < -100 and not change[intact.hu < -500].any()
    deepest = ndimage.binary_erosion(np.abs(change) > 30)
    assert np.median(distance_from(phantom.metal, phantom.grid)[deepest]) < 10
