"""The networks of Fan et al. 2023, at the paper's size and at a compact one."""

from functools import partial
from typing import Any

from cbctmar.networks.first_guess import PIXEL_MM
from cbctmar.networks.weights import Blueprint

from .inpainting import InpaintingTask
from .settings import Settings
from .task import Recipe

_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "mpn": ("mpn", {}),
    "mpn-gated": ("mpn", {"gated": True}),
    "vit-cnn": ("vit-cnn", {}),
    "swin": ("swin-cnn", {}),
    "swin-se": ("swin-cnn", {"embedding": "self"}),
    "swin-ne": ("swin-cnn", {"embedding": "neighbourhood", "embedding_window": 16}),
    "swin-ne-w4": ("swin-cnn", {"embedding": "neighbourhood", "embedding_window": 4}),
    "swin-ne-w8": ("swin-cnn", {"embedding": "neighbourhood", "embedding_window": 8}),
    "swin-ne-w32": ("swin-cnn", {"embedding": "neighbourhood", "embedding_window": 32}),
}

_SMALL_DECODER = {"decoder": [64, 48, 32], "convolutions": 1, "expansion": 2}
_COMPACT: dict[str, dict[str, Any]] = {
    "mpn": {"encoder": [16, 32, 64, 64, 64], "decoder": [64, 64, 32]},
    "vit-cnn": {"channels": 96, "heads": 3, "depth": 4, **_SMALL_DECODER},
    "swin-cnn": {"channels": 24, "heads": 1, "depths": [2, 2, 2], **_SMALL_DECODER},
}

COMPACT_TILING: dict[str, Any] = {"tile": 128, "pixel_mm": PIXEL_MM, "residual": True}
COMPACT_SETTINGS = Settings(
    steps=1500,
    batch_size=4,
    learning_rate=3e-3,
    schedule="linear",
    warmup_steps=30,
    optimizer="muon",
    weight_decay=0.02,
    clip_norm=1.0,
)

# An epoch is the paper's 2,700 views. It runs 100 and keeps the one with the least error in the trace.
PAPER_SETTINGS = Settings(
    steps=100 * 675, epoch_steps=675, batch_size=4, learning_rate=1e-4, warmup_steps=500, adversarial=0.01
)


def compact(name: str) -> Recipe:
    architecture, config = _VARIANTS[name]
    return Recipe(
        blueprint=Blueprint(architecture, config | COMPACT_TILING | _COMPACT[architecture]),
        settings=COMPACT_SETTINGS,
        task=partial(InpaintingTask, **COMPACT_TILING),
    )


def paper(name: str) -> Recipe:
    architecture, config = _VARIANTS[name.removeprefix("paper-")]
    tiling: dict[str, Any] = {"tile": 512, "pixel_mm": 0.31, "residual": False}
    return Recipe(
        blueprint=Blueprint(architecture, config | tiling),
        settings=PAPER_SETTINGS,
        task=partial(InpaintingTask, **tiling),
    )
