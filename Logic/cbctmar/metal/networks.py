"""The networks that follow the segmenter in the default correction."""

from functools import cached_property
from pathlib import Path
from typing import cast

from torch import nn

from ..errors import InputError
from ..methods import MethodOptions
from ..networks.first_guess import FirstGuess
from ..networks.weights import load_network, role_of

SHIPPED = {
    "metal shaper": "metal-shape",
    "first guess": "first-guess",
    "volume cleaner": "prior",
    "prior reviser": "prior-revision",
}
"""For each role, the name of its weights."""


class Networks:
    """Each is loaded on first use. The user's inpainter weights replace the network of their role."""

    def __init__(self, options: MethodOptions, *, own_weights: bool = True) -> None:
        self._sources: dict[str, str | Path] = dict(SHIPPED)
        if own_weights and (given := options.inpainter_weights):
            if (role := role_of(given)) not in SHIPPED:
                raise InputError(f"{given} holds weights for the {role}, not for the default inpainter.")
            self._sources[role] = given

    @cached_property
    def shaper(self) -> nn.Module:
        return self._loaded("metal shaper")

    @cached_property
    def guesser(self) -> FirstGuess:
        return cast(FirstGuess, self._loaded("first guess"))

    @cached_property
    def cleaner(self) -> nn.Module:
        return self._loaded("volume cleaner")

    @cached_property
    def reviser(self) -> nn.Module:
        return self._loaded("prior reviser")

    def _loaded(self, role: str) -> nn.Module:
        return load_network(self._sources[role], role=role)
