"""How long and how fast to train. Needs only the standard library to import."""

import math
from dataclasses import dataclass

from cbctmar.errors import InputError

SCHEDULES = ("cosine", "linear", "constant", "logarithmic")
OPTIMIZERS = ("adam", "muon")


@dataclass(frozen=True, kw_only=True)
class Settings:
    steps: int
    batch_size: int = 8
    """Examples a step, over all processes together."""
    learning_rate: float = 1e-3
    schedule: str = "cosine"
    """`logarithmic` falls a hundredfold over the first 25 epochs, one notch an epoch, and then stays."""
    warmup_steps: int = 0
    optimizer: str = "adam"
    """`muon` orthogonalises the updates of weight matrices. It suits short runs, at Adam's learning rates."""
    weight_decay: float = 0.0
    clip_norm: float | None = None
    """The largest norm of the gradient."""
    epoch_steps: int = 500
    """Steps between validations, each of which also saves a checkpoint."""
    patience: int | None = None
    """Stop after this many epochs with no better validation error."""
    averaging: float = 0.0
    """The decay a step, such as 0.99, of a moving average of the weights that is validated and kept."""
    adversarial: float = 0.0
    """The weight of the adversarial loss."""
    bfloat16: bool = True
    """Use bfloat16 products where the hardware has them."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "epoch_steps", "patience", "learning_rate", "clip_norm"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"The {name.replace('_', ' ')} must be above 0, not {value}.")
        for name in ("warmup_steps", "weight_decay", "adversarial", "seed"):
            if not 0 <= getattr(self, name) < 2**63:
                raise InputError(f"The {name.replace('_', ' ')} cannot be {getattr(self, name)}.")
        if not 0 <= self.averaging < 1:
            raise InputError(f"The averaging must be at least 0 and under 1, not {self.averaging}.")
        for value, choices in ((self.schedule, SCHEDULES), (self.optimizer, OPTIMIZERS)):
            if value not in choices:
                raise InputError(f"{value!r} is not one of {', '.join(choices)}.")

    def learning_rate_at(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        decay = {
            "cosine": (1 + math.cos(math.pi * step / self.steps)) / 2,
            "linear": 1 - step / self.steps,
            "constant": 1.0,
            "logarithmic": 0.01 ** min(step // self.epoch_steps / 24, 1),
        }[self.schedule]
        return self.learning_rate * decay * min(1, (step + 1) / (self.warmup_steps + 1))
