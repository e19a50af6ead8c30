import hashlib
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from cbctmar.errors import InputError
from cbctmar.networks import weights
from cbctmar.networks.weights import (
    Blueprint,
    load_network,
    pack_weights,
    read_network,
    save_network,
    write_tensors,
)

SMALL = Blueprint("paper-unet", {"channels": 2, "depth": 1})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "small.safetensors"
    network = SMALL.build()
    save_network(network, SMALL, path, half=False)
    pack_weights(path, path.with_name("packed"))
    return network, path


def test_a_file_alone_rebuilds_its_network(saved):
    network, path = saved
    seed_state = torch.get_rng_state()
    loaded, blueprint = read_network(path, role="segmenter")
    assert blueprint == SMALL
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed_state)
    assert not load_network(str(path), role="segmenter").training


@given(
    where=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans(), packed=st.booleans()
)
def test_any_flipped_bit_or_lost_ending_is_refused(saved, where, bit, cut, packed):
    data = bytearray((saved[1].with_name("packed") if packed else saved[1]).read_bytes())
    at = int(where * len(data))
    data[at] ^= 1 << bit
    damaged = saved[1].with_name("damaged.safetensors")
    damaged.write_bytes(data[:at] if cut else data)
    with pytest.raises(InputError, match=r"damaged\.safetensors"):
        load_network(damaged, role="segmenter")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a safetensors file"),
        (pickle.dumps({"weight": [1.0]}), "not a safetensors file"),
        (safetensors.torch.save({"weight": torch.ones(1)}), "did not write it"),
        (safetensors.torch.save({"weight": torch.ones(1)}, {"cbctmar_format": "99"}), "another version"),
    ],
    ids=["empty", "pickle", "foreign", "newer"],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_network(tmp_path / "file", role="segmenter")


@pytest.mark.parametrize(
    ("claimed", "message"),
    [
        (Blueprint("paper-unet", {"channels": 4, "depth": 1}), "do not fit"),
        (Blueprint("paper-unet", {"channels": 2, "depth": 2}), "do not fit"),
        (Blueprint("paper-unet", {"colour": 2}), "do not fit"),
        (Blueprint("unheard-of"), "this version of cbctmar knows"),
        (Blueprint("mpn"), "for the single-view inpainter, not for the segmenter"),
    ],
)
def test_mismatched_weights_are_refused(saved, tmp_path, claimed, message):
    save_network(saved[0], claimed, tmp_path / "file")
    with pytest.raises(InputError, match=message):
        load_network(tmp_path / "file", role="segmenter")


@pytest.mark.parametrize("source", ["unheard-of", Path("absent.safetensors"), Path(".")])
def test_missing_weights_are_refused(source):
    with pytest.raises(InputError, match="no weights"):
        load_network(source, role="segmenter")


def test_weights_beyond_float16_are_not_written(tmp_path):
    network = SMALL.build()
    torch.nn.init.constant_(network.head.weight, 1e6)
    with pytest.raises(InputError, match="not finite"):
        save_network(network, SMALL, tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_a_file_of_format_1_opens(tmp_path):
    tensors = {name: tensor.half() for name, tensor in SMALL.build().state_dict().items()}
    header = '{"architecture": "paper-unet", "config": {"channels": 2, "depth": 1}}'
    contents = b"".join(name.encode() + tensors[name].numpy().tobytes() for name in sorted(tensors))
    checksum = hashlib.sha256(header.encode() + contents).hexdigest()
    metadata = {"cbctmar_format": "1", "header": header, "sha256": checksum}
    safetensors.torch.save_file(tensors, tmp_path / "file", metadata)
    loaded = read_network(tmp_path / "file", role="segmenter")[0]
    torch.testing.assert_close(loaded.half().state_dict(), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(("fineness", "bits"), [(5, 4.7), (10, 5.7)])
def test_packing_rounds_each_row_to_its_own_grid(tmp_path, fineness, bits):
    blueprint = Blueprint("paper-unet", {"channels": 32, "depth": 1})
    network = blueprint.build().requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_()
    kernel = network.narrowing[0].weight
    kernel[0], kernel[1], kernel[2, 0, 0, 0] = 0, kernel[1] / 100, 1000
    save_network(network, blueprint, tmp_path / "plain")
    pack_weights(tmp_path / "plain", tmp_path / "packed", fineness)
    loaded = read_network(tmp_path / "packed", role="segmenter")[0]
    errors = (loaded.narrowing[0].weight - kernel).flatten(1).abs().amax(1)
    steps = kernel.flatten(1).square().mean(1).sqrt() / fineness
    steps[2] = max(steps[2], 1000 / 126)
    assert (errors <= 1.02 * steps).all()
    assert ((loaded.narrowing[0].weight - kernel).sum((2, 3)).abs().amax(1) <= 0.55 * steps).all()
    assert torch.equal(loaded.head.weight, network.head.weight.half().float())
    assert 8 * (tmp_path / "packed").stat().st_size < bits * sum(map(torch.numel, network.parameters()))


def test_packing_refuses_what_it_cannot_do(saved, tmp_path):
    with pytest.raises(InputError, match="also an input"):
        pack_weights(saved[1], saved[1])
    with pytest.raises(InputError, match="fineness"):
        pack_weights(saved[1], tmp_path / "file", float("nan"))
    write_tensors({"packed": torch.ones(9, dtype=torch.uint8)}, {}, tmp_path / "file", version="2")
    with pytest.raises(InputError, match="cannot be unpacked"):
        load_network(tmp_path / "file", role="segmenter")


def test_every_shipped_file_has_a_model_card():
    files = list(weights.SHIPPED.glob("*.safetensors"))
    assert files
    assert [file.name for file in files if not file.with_suffix(".md").is_file()] == []
