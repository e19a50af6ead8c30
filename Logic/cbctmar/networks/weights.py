"""Networks in safetensors files that say how to rebuild them. Nothing is ever unpickled."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from ..errors import InputError
from ..io.atomic import atomic_path, refuse_overwriting
from .packing import FINENESS, packed, unpacked
from .runtime import placed

PLAIN_FORMAT, PACKED_FORMAT = "1", "2"
SHIPPED = Path(__file__).resolve().parents[1] / "weights"


@dataclass(frozen=True)
class Architecture:
    """Where a network's class lives, as "module:Class", and its job. One role, one way of calling."""

    home: str
    role: str


ARCHITECTURES = {
    "fast-unet": Architecture("fast_unet:FastUnet", "segmenter"),
    "volume-cleaner": Architecture("prior:VolumeCleaner", "volume cleaner"),
    "volume-corrector": Architecture("streaks:VolumeCorrector", "volume corrector"),
    "prior-reviser": Architecture("prior:PriorReviser", "prior reviser"),
    "metal-shape": Architecture("metal_shape:MetalShape", "metal shaper"),
    "paper-unet": Architecture("paper_unet:PaperUnet", "segmenter"),
    "first-guess": Architecture("first_guess:FirstGuess", "first guess"),
    "mpn": Architecture("mpn:MaskPyramidNetwork", "single-view inpainter"),
    "vit-cnn": Architecture("vit:VitCnn", "single-view inpainter"),
    "swin-cnn": Architecture("swin:SwinCnn", "single-view inpainter"),
}


@dataclass(frozen=True)
class Blueprint:
    """A row of `ARCHITECTURES` and the keyword arguments of its class, as JSON values."""

    architecture: str
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def role(self) -> str:
        return ARCHITECTURES[self.architecture].role

    def build(self) -> nn.Module:
        """An untrained network."""
        return resolve_name(f"{__package__}.{ARCHITECTURES[self.architecture].home}")(**self.config)


def save_network(network: nn.Module, blueprint: Blueprint, path: Path, *, half: bool = True) -> None:
    """Write the weights, as float16 unless `half` is false, with their blueprint and a checksum."""
    tensors = {
        name: tensor.half() if half and tensor.is_floating_point() else tensor
        for name, tensor in network.state_dict().items()
    }
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError("The network's weights are not finite; train it with a lower learning rate.")
    write_tensors(tensors, {"architecture": blueprint.architecture, "config": blueprint.config}, path)


def pack_weights(source: str | Path, target: str | Path, fineness: float = FINENESS) -> None:
    """Write a weights file again, rounded to about 5.5 bits a weight at the usual `fineness`.

    `source` is a file, or as a string the name of shipped weights.
    """
    path = _locate(source)
    refuse_overwriting([target], [path])
    tensors, header = read_tensors(path)
    if "architecture" not in header:
        raise InputError(f"{path} does not hold the weights of a network.")
    write_tensors({"packed": packed(tensors, fineness)}, header, Path(target), version=PACKED_FORMAT)


def load_network(source: str | Path, *, role: str) -> nn.Module:
    """A trained network for `role`, ready for inference on the best device.

    `source` is a file, or as a string the name of shipped weights.
    """
    return placed(read_network(source, role=role)[0]).eval().requires_grad_(False)


def read_network(source: str | Path, *, role: str) -> tuple[nn.Module, Blueprint]:
    """The network of `source` in float32 on the CPU, and its blueprint."""
    path = _locate(source)
    tensors, header = read_tensors(path)
    blueprint = _blueprint(header, path)
    if blueprint.role != role:
        raise InputError(f"{path} holds weights for the {blueprint.role}, not for the {role}.")
    try:
        with torch.random.fork_rng(devices=[]):
            network = blueprint.build()
        network.load_state_dict(tensors)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The weights in {path} do not fit this version's {blueprint.architecture} network."
        ) from error
    return network, blueprint


def role_of(source: str | Path) -> str:
    path = _locate(source)
    return _blueprint(read_tensors(path)[1], path).role


def _blueprint(header: dict[str, Any], path: Path) -> Blueprint:
    if header.get("architecture") == "view-refiner":
        raise InputError(
            f"{path} holds weights for prior-views, a stage that the default inpainter no longer has. "
            "Leave the file out, or train prior-revision on the same scans and give that."
        )
    if header.get("architecture") not in ARCHITECTURES:
        raise InputError(f"{path} does not hold the weights of a network that this version of cbctmar knows.")
    return Blueprint(header["architecture"], header["config"])


def write_tensors(
    tensors: dict[str, torch.Tensor], header: dict[str, Any], path: Path, *, version: str = PLAIN_FORMAT
) -> None:
    """Write tensors and a JSON header, whole or not at all."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(header, sort_keys=True)
    metadata = {"cbctmar_format": version, "header": text, "sha256": _checksum(tensors, text)}
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """What `write_tensors` wrote, checked against its checksum, and unpacked if need be."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if "cbctmar_format" not in metadata:
                raise InputError(f"{path} is a safetensors file, but `cbctmar train` did not write it.")
            if metadata["cbctmar_format"] not in (PLAIN_FORMAT, PACKED_FORMAT):
                raise InputError(f"{path} is in a weights format that needs another version of cbctmar.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    text = metadata.get("header", "")
    if metadata.get("sha256") != _checksum(tensors, text):
        raise InputError(f"{path} is damaged: its contents do not match their checksum.")
    if metadata["cbctmar_format"] == PACKED_FORMAT:
        try:
            tensors = unpacked(tensors["packed"])
        except (KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged: its weights cannot be unpacked.") from error
    return tensors, json.loads(text)


def _locate(source: str | Path) -> Path:
    if isinstance(source, str) and Path(source).stem == source:
        path = SHIPPED / f"{source}.safetensors"
        if not path.is_file():
            raise InputError(f"This installation has no weights named {source!r} in {SHIPPED}.")
        return path
    if not Path(source).is_file():
        raise InputError(f"There is no weights file at {source}.")
    return Path(source)


def _checksum(tensors: dict[str, torch.Tensor], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
