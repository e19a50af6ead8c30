"""Scores by scan, their means with standard errors, and the tables that show them."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .metrics import quotient

_DIGITS = {"dice": 4, "iou": 4, "recall": 4, "ssim": 4, "mae": 4, "fpr": 4, "identical": 2, "metal_bright": 4}
_SHOWN_AS = {"fpr": ("fpr x 1000", 1000.0)}


@dataclass(frozen=True)
class Row:
    """One method on one scan. `ratios` are (numerator, denominator) pairs. Each `group` has its own table."""

    case: str
    method: str
    scores: dict[str, float]
    ratios: dict[str, tuple[float, float]] = field(default_factory=dict)
    group: str = ""

    @property
    def values(self) -> dict[str, float]:
        """The scores, then the ratios worked out."""
        return self.scores | {name: quotient(*pair) for name, pair in self.ratios.items()}


def unchanged_scores(after: np.ndarray, before: np.ndarray) -> dict[str, float]:
    """For a volume with no metal, which should come back as it was."""
    change = np.abs(np.subtract(after, before, dtype=np.float32))
    return {"identical": float(not change.any()), "largest_change_hu": float(change.max())}


def mean_and_error(values: Iterable[float]) -> tuple[float, float]:
    """The mean of the finite values, and its standard error."""
    kept = np.array([value for value in values if math.isfinite(value)])
    error = kept.std(ddof=1) / math.sqrt(len(kept)) if len(kept) > 1 else math.nan
    return float(kept.mean()) if len(kept) else math.nan, float(error)


def ratio_of_means(pairs: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """The sum of the numerators over that of the denominators, and its standard error by the delta method."""
    above, below = np.array([pair for pair in pairs if np.isfinite(pair).all()]).reshape(-1, 2).T
    ratio = quotient(float(above.sum()), float(below.sum()))
    return ratio, quotient(mean_and_error(above - ratio * below)[1] * len(below), float(below.sum()))


def markdown(rows: Sequence[Row]) -> str:
    """A table for each method and group: the scans, their mean and standard error, and their range."""
    sections = dict.fromkeys((row.method, row.group) for row in rows)
    return "\n".join(
        f"### {', '.join(filter(None, key))}\n\n{_table([r for r in rows if (r.method, r.group) == key])}"
        for key in sections
    )


def as_csv(rows: Sequence[Row]) -> str:
    """One line for each row, at full precision, with no summary."""
    text = io.StringIO()
    writer = csv.DictWriter(text, ["case", "method", "group", *_columns(rows)], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        values = {name: value for name, value in row.values.items() if not math.isnan(value)}
        writer.writerow({"case": _as_text(row.case), "method": row.method, "group": row.group, **values})
    return text.getvalue()


def _as_text(name: str) -> str:
    """A file's name that a spreadsheet will not run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(
        dict.fromkeys(name for row in rows for name, value in row.values.items() if not math.isnan(value))
    )


def _table(rows: Sequence[Row]) -> str:
    columns = [
        [
            "scan",
            *(row.case.replace("|", "\\|") for row in rows),
            "mean",
            "ratio of means",
            "lowest",
            "highest",
        ]
    ]
    for name in _columns(rows):
        title, scale = _SHOWN_AS.get(name, (name, 1.0))
        values = [row.values.get(name, math.nan) * scale for row in rows]
        pairs = [row.ratios[name] for row in rows if name in row.ratios]
        digits = _DIGITS.get(name, 3 if pairs or np.nanmax(np.abs(values)) < 2 else 1)
        entries = [*((value,) for value in values), mean_and_error(values), ratio_of_means(pairs)]
        entries += [(np.nanmin(values),), (np.nanmax(values),)]
        cells = [" +- ".join(f"{n:.{digits}f}" for n in entry if not math.isnan(n)) for entry in entries]
        columns.append([title, *cells])
    widths = [max(map(len, column)) for column in columns]
    lines = [line for line in zip(*columns, strict=True) if any(line[1:])]
    lines.insert(1, tuple("-" * width for width in widths))
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
