"""How long and how fast to train. Needs only the standard library to import."""

import math
from dataclasses import dataclass

from cbctmar.errors import InputError

SCHEDULES = ("cosine", "linear", "constant", "logarithmic")
OPTIMIZERS = ("adam", "muon")
ENDLESS = 10**9
"""The steps of a run that only the clock ends."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    steps: int
    minutes: float | None = None
    """A budget on the clock, from the first step on. The schedule follows whichever budget is more spent."""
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
    pool: int | None = None
    """Make this many examples once, keep them on the training device, and draw every batch from them."""
    workers: int | None = None
    """Processes that make examples: by default one a core, but on a CPU only while filling a pool."""
    eager: bool = False
    """On a GPU, launch each step's kernels one by one and not as a CUDA graph."""

    def __post_init__(self) -> None:
        counts = "steps", "batch_size", "epoch_steps", "patience", "pool", "workers"
        for name in (*counts, "minutes", "learning_rate", "clip_norm"):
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

    def spent(self, step: int, seconds: float) -> float:
        """The share of the budget that is used up after so many steps and seconds."""
        return min(max(step / self.steps, seconds / 60 / (self.minutes or math.inf)), 1.0)

    def learning_rate_at(self, step: int, seconds: float = 0.0) -> float:
        """The learning rate of a step, counted from 0, that begins after `seconds` of training."""
        spent = self.spent(step, seconds)
        decay = {
            "cosine": (1 + math.cos(math.pi * spent)) / 2,
            "linear": 1 - spent,
            "constant": 1.0,
            "logarithmic": 0.01 ** min(step // self.epoch_steps / 24, 1),
        }[self.schedule]
        return self.learning_rate * decay * min(1, (step + 1) / (self.warmup_steps + 1))
