"""Fit the uncertainty's weights on the validation sets, or score it on the test sets.

    python Testing/benchmarks/uncertainty.py fit      # rewrites Logic/cbctmar/uncertainty.json
    python Testing/benchmarks/uncertainty.py score

Both look at the tissue in the slices that hold metal. Fit again whenever a route or its networks change.
"""

import argparse
import json
import time
from collections.abc import Iterable

import numpy as np
import SimpleITK as sitk
from corrections import ROUTES, Correction, add_arguments, corrections
from scipy.optimize import minimize

from cbctmar.uncertainty import CONFIDENCE, TERMS, WEIGHTS, Terms

SAMPLES = 20_000
"""Voxels from each case, so that a large one counts no more than a small one."""
ROUNDING_HU = 2
"""Added to errors and estimates before their logarithms are taken."""
LARGE_HU, TOP_SHARE = 200, 0.15


def scored(case: Correction) -> tuple[np.ndarray, np.ndarray]:
    """Where the uncertainty is judged, and the error everywhere."""
    with_metal = (case.metal_distance_mm == 0).any(axis=(1, 2))
    error = np.subtract(sitk.GetArrayViewFromImage(case.result.volume), case.truth, dtype=np.float32)
    return case.tissue & with_metal[:, None, None], np.abs(error)


def fit(cases: Iterable[Correction]) -> dict[str, float]:
    """Quantile regression of the logarithm, so that a tenth too little costs the same at any size."""
    rng, rows = np.random.default_rng(0), []
    for case in cases:
        (where, error), terms = scored(case), Terms(case.result)
        if not where.any():
            continue
        levels, y, x = np.unravel_index(rng.choice(np.flatnonzero(where), SAMPLES), where.shape)
        for z in np.unique(levels):
            at = y[levels == z], x[levels == z]
            rows.append(np.c_[error[z][at], *(terms.in_voxels(term)[at] for term in terms.in_cells(z))])
    table = np.vstack(rows).astype(float)
    errors, scales = np.log(table[:, 0] + ROUNDING_HU), table[:, 1:].mean(axis=0)
    terms = table[:, 1:] / scales

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        estimates = terms @ weights + ROUNDING_HU
        excess = errors - np.log(estimates)
        slopes = np.where(excess > 0, CONFIDENCE, CONFIDENCE - 1)
        return np.mean(slopes * excess), -(slopes / estimates) @ terms / len(terms)

    best = minimize(loss, np.full(len(TERMS), 5.0), jac=True, bounds=[(0, None)] * len(TERMS), tol=1e-10)
    return {name: float(f"{weight:.3g}") for name, weight in zip(TERMS, best.x / scales, strict=True)}


def score(cases: Iterable[Correction]) -> None:
    print(f"{'case':16}  covered  errors over {LARGE_HU} HU  in the top {TOP_SHARE:.0%}  added time")
    rows = []
    for case in cases:
        (where, error), started = scored(case), time.process_time()
        stated = sitk.GetArrayViewFromImage(case.result.uncertainty)
        seconds = time.process_time() - started
        if where.any():
            rows.append((stated[where], error[where], seconds, case.seconds))
            show(case.name, *rows[-1])
    stated, errors, added, seconds = zip(*rows, strict=True)
    show("ranked together", np.concatenate(stated), np.concatenate(errors), sum(added), sum(seconds))


def show(name: str, stated: np.ndarray, error: np.ndarray, added: float, seconds: float) -> None:
    large = stated[error > LARGE_HU]
    held = np.mean(large > np.quantile(stated, 1 - TOP_SHARE)) if len(large) else np.nan
    shares = f"{held:14.1%}  {added / seconds:10.1%}"
    print(f"{name:16}  {np.mean(error <= stated):7.1%}  {len(large):18}  {shares}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=("fit", "score"))
    parser.add_argument("--route", choices=ROUTES, help="(default: both)")
    add_arguments(parser)
    arguments = parser.parse_args()
    for route in [arguments.route] if arguments.route else ROUTES:
        print(f"From the {route}")
        if arguments.task == "score":
            score(corrections(route, "test", arguments.cases, arguments))
        else:
            weights = fit(corrections(route, "validation", arguments.cases, arguments))
            WEIGHTS.write_text(
                json.dumps(json.loads(WEIGHTS.read_bytes()) | {route: weights}, indent=2) + "\n"
            )
            print(weights)


if __name__ == "__main__":
    main()
