"""The three protocols and the tables of their methods. Needs only the standard library to import."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from .errors import InputError
from .runtime.progress import Progress, silent

if TYPE_CHECKING:
    import numpy as np

    from .arrays import Array, Kind
    from .geometry import Geometry
    from .grid import Grid
    from .scan import Scan


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """What a segmenter or an inpainter is built from. Each reads the fields that concern it."""

    backend: str = "auto"
    seed_hu: float = 7000.0
    """Metal in a volume starts from voxels above this."""
    grow_hu: float = 3000.0
    """It grows through connected voxels above this."""
    enlarge: float = 1.0
    """Look for metal on a grid this many times the field of view."""
    voxel: float | None = None
    """The voxel size in mm of that grid."""
    match_noise: bool = False
    """Give the fill the noise of its surroundings: an even texture, at the cost of that noise."""
    segmenter_weights: Path | None = None
    inpainter_weights: Path | None = None

    def __post_init__(self) -> None:
        if not 0 < self.grow_hu <= self.seed_hu:
            raise InputError(
                "The metal's growing threshold must be above 0 HU and no higher than its seed's."
            )
        if not 1 <= self.enlarge <= 3:
            raise InputError(f"The grid can be enlarged 1 to 3 times, not {self.enlarge:g}.")

    @classmethod
    def of(cls, options: MethodOptions | None, backend: str | None) -> MethodOptions:
        """The given options or the defaults, with the backend that a call names."""
        options = options or cls()
        return options if backend is None else replace(options, backend=backend)


class Segmenter(Protocol):
    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        """The pixels whose rays cross metal, boolean [view, row, column], with no margin."""


class Inpainter(Protocol):
    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        """A copy of the projections with exactly the pixels of `trace` filled in.

        If the class sets `takes_tensors`, the trace may be a tensor beside `scan.views`, and the result
        is then one too.
        """


class Views(Protocol):
    """Projections as an array, or anything else that gives view `index` when asked, from any thread.

    A projector on a GPU asks for slices of views instead.
    """

    def __getitem__(self, index: Any, /) -> Any: ...


class Projector(Protocol):
    """Volumes are float32 [z, y, x] and projections float32 [view, row, column].

    Each is an array, a tensor in main memory or a tensor on `device`, and results are of the same kind.
    """

    name: str
    device: str
    """Where it is best to keep the data: "cpu" or "cuda"."""

    def forward(self, volume: Kind, grid: Grid, geometry: Geometry, progress: Progress = silent) -> Kind:
        """Line integrals: the volume's unit times mm."""

    def back(
        self,
        projections: Views,
        geometry: Geometry,
        grid: Grid,
        progress: Progress = silent,
        *,
        radius: float = float("inf"),
        out: Array | None = None,
    ) -> Any:
        """For each voxel, the sum over the views of the value behind it times (sdd / depth) squared.

        Voxels further than `radius` mm from the axis are 0.
        """


@dataclass(frozen=True)
class Method:
    """A row of a table: where the class lives, as "module:Class", and a line for menus and help."""

    home: str
    summary: str


SEGMENTERS = {
    "auto": Method("segmentation.checked:Checked", "The network, checked by a fitted model of the metal"),
    "cmar": Method("segmentation.classical.cmar:Cmar", "Threshold the volume and project it"),
    "mmar": Method("segmentation.classical.mmar:Mmar", "CMAR, refined by the edges in each view"),
    "unet": Method("segmentation.unet:Unet", "The network alone, view by view; needs no geometry"),
    "consistency": Method(
        "segmentation.papers.consistency:Consistency", "The network, where nearly all views agree"
    ),
}

INPAINTERS = {
    "auto": Method(
        "inpainting.learned_prior:LearnedPrior", "A learned prior, and the signal under the metal"
    ),
    "interpolation": Method("inpainting.interpolation:Interpolation", "Smooth 2D interpolation"),
    "nmar": Method("inpainting.classical.nmar:Nmar", "Interpolation normalised by a tissue-class prior"),
    "mpn": Method("inpainting.papers.single_view:Mpn", "Mask pyramid network"),
    "mpn-gated": Method(
        "inpainting.papers.single_view:GatedMpn", "Mask pyramid network with gated convolutions"
    ),
    "vit-cnn": Method("inpainting.papers.single_view:VitCnn", "ViT16 encoder with a CNN decoder"),
    "swin": Method("inpainting.papers.single_view:Swin", "Swin encoder with a CNN decoder"),
    "swin-se": Method("inpainting.papers.single_view:SwinSe", "Swin-CNN with metal self-embedding"),
    "swin-ne": Method("inpainting.papers.single_view:SwinNe", "Swin-CNN with metal neighbourhood embedding"),
}

PROJECTORS = {
    "auto": Method("tomography.backends:best_projector", "The GPU if it passes a check, else the CPU"),
    "cpu": Method("tomography.cpu:CpuProjector", "Threaded, vectorised kernels"),
    "astra": Method("tomography.astra:AstraProjector", "ASTRA through tomosipo, on a CUDA GPU"),
}

WINDOWS = ("shepp-logan", "ram-lak", "cosine", "hamming", "hann")
"""FDK's filter windows. The first is the default."""


def make_segmenter(choice: str | Segmenter, options: MethodOptions) -> Segmenter:
    """`choice` is a name in the table, "module:Class", "file.py:Class", or an object of one's own."""
    if isinstance(choice, str) and not is_own_name(choice):
        return _load("segmenter", SEGMENTERS, choice)(options)
    from .own_methods import OwnSegmenter

    return OwnSegmenter(choice, options)


def make_inpainter(choice: str | Inpainter, options: MethodOptions) -> Inpainter:
    """`choice` is as for `make_segmenter`."""
    if isinstance(choice, str) and not is_own_name(choice):
        return _load("inpainter", INPAINTERS, choice)(options)
    from .own_methods import OwnInpainter

    return OwnInpainter(choice, options)


def is_own_name(choice: object) -> bool:
    """Whether it names code to import. Such a name must come from the user, and never from a data file."""
    return isinstance(choice, str) and ":" in choice


def name_of(choice: object) -> str:
    """What reports and tables call a method. A file's folder is left out, as every path is."""
    if not isinstance(choice, str):
        return (choice if isinstance(choice, type) else type(choice)).__name__
    place, _, name = choice.rpartition(":")
    return f"{Path(place).stem}:{name}" if place.endswith(".py") else choice


def anchored_name(name: str) -> str:
    """The same method for a process with another working folder. A module in this one counts as a file."""
    place, _, attribute = name.rpartition(":")
    file = Path(place if place.endswith(".py") else f"{place}.py").expanduser()
    return f"{file.absolute()}:{attribute}" if place and file.is_file() else name


def make_projector(name: str = "auto") -> Projector:
    return _load("backend", PROJECTORS, name)()


def _load(kind: str, table: dict[str, Method], name: str) -> Any:
    if name not in table:
        raise InputError(f"There is no {kind} named {name!r}; choose from {', '.join(table)}.")
    return resolve_name(f"{__package__}.{table[name].home}")
