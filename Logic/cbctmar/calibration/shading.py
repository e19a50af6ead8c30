"""A scan without its scatter and beam hardening."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime.progress import Progress, renamed, run_threaded, silent
from ..scan import Scan
from .body import is_truncated
from .hounsfield import usual_water
from .miniature import Miniature

SCATTER = ("auto", "on", "off")
"""The settings of the correction. The first is the default."""

_STEP = "Correcting scatter"


def looks_for_scatter(scan: Scan, scatter: str) -> bool:
    """Whether this setting asks for it. If so, `without_scatter` may need room for a copy of the views."""
    if scatter not in SCATTER:
        raise InputError(f"There is no scatter setting named {scatter!r}; choose from {', '.join(SCATTER)}.")
    return scatter == "on" or (scatter == "auto" and scan.report.get("values") in ("counts", "transmission"))


def without_scatter(scan: Scan, scatter: str, report: dict[str, Any], progress: Progress = silent) -> Scan:
    """A corrected copy, or the scan itself if it shows no cupping. The report's "scatter" says which."""
    report["scatter"] = {"setting": scatter, "corrected": False}
    if not looks_for_scatter(scan, scatter):
        return scan
    from .cupping import fit_cupping  # Line integrals do without scipy.optimize, which is slow to import.

    filled = scan.with_gaps_filled()
    water = usual_water(scan) if is_truncated(filled) else None
    cupping = fit_cupping(Miniature(filled), water, renamed(progress, _STEP, 0, 0.5))
    if cupping is None:
        return scan
    views = np.empty_like(scan.projections) if filled is scan else filled.projections
    geometry, box = scan.require_geometry(), scan.usable_box

    def correct(index: int) -> None:
        views[index] = cupping.correction.applied(filled.projections[index], geometry, box)

    run_threaded(correct, range(len(views)), _STEP, renamed(progress, _STEP, 0.5, 1))
    report["scatter"] |= {"corrected": True, "shading_hu": round(1000 * cupping.shading, 1)}
    report["scatter"] |= {name: round(value, 4) for name, value in asdict(cupping.correction).items()}
    return replace(scan, projections=views)
