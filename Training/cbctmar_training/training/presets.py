"""The table of what `cbctmar train` can train. Needs only the standard library to import."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from cbctmar.errors import InputError
from cbctmar.methods import Method

if TYPE_CHECKING:
    from .task import Recipe

SINGLE_VIEW = {
    "mpn": "MPN",
    "mpn-gated": "MPN (gated)",
    "vit-cnn": "ViT16-CNN",
    "swin": "Swin-CNN",
    "swin-se": "Swin-CNN (SE)",
    "swin-ne-w4": "Swin-CNN (NE W4)",
    "swin-ne-w8": "Swin-CNN (NE W8)",
    "swin-ne": "Swin-CNN (NE W16)",
    "swin-ne-w32": "Swin-CNN (NE W32)",
}
"""The second paper's networks, and its names for them."""

# Each home is "module:function" in this package. The function takes the preset's name and returns a Recipe.
PRESETS: dict[str, Method] = {
    "fast-unet": Method(
        "fast_segmenter:recipe", "The shipped segmenter, on views and radiographs with metal added"
    ),
    "prior": Method("volume_cleaning:prior", "The default inpainter's first volume network, on whole scans"),
    "prior-revision": Method("prior_revising:recipe", "Its second, which also sees under the metal"),
    "metal-shape": Method("metal_shaping:recipe", "The network that draws the metal's first shape"),
    "volume-only": Method(
        "volume_correcting:recipe", "The networks of correct-volume, on metal-free CT volumes"
    ),
    "paper-unet": Method(
        "paper_segmenter:recipe", "The first paper's U-Net, on full views and their quarters"
    ),
    "paper-unet-full": Method("paper_segmenter:recipe", "The same, on full views alone"),
    "paper-unet-crops": Method("paper_segmenter:recipe", "The same, on random crops alone"),
    "first-guess": Method("first_guess:recipe", "The fill that the compact single-view networks correct"),
    **{name: Method("inpainting_recipes:compact", f"{what}, compact") for name, what in SINGLE_VIEW.items()},
    **{
        f"paper-{name}": Method("inpainting_recipes:paper", f"{what}, at the second paper's size")
        for name, what in SINGLE_VIEW.items()
    },
}


def recipe_of(name: str) -> Recipe:
    if name not in PRESETS:
        raise InputError(f"There is no preset named {name!r}; choose from {', '.join(PRESETS)}.")
    return resolve_name(f"{__package__}.{PRESETS[name].home}")(name)
