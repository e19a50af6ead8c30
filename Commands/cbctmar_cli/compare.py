"""`cbctmar compare`: chosen methods on one scan or volume, as a figure and a table."""

import argparse
from functools import partial
from typing import Any

from cbctmar.errors import InputError
from cbctmar.methods import INPAINTERS, SEGMENTERS
from cbctmar.runtime.progress import Progress

from . import options
from .options import number, path
from .summary import say, warn

FIGURE, TABLE = "methods.png", "methods.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=path, metavar="SOURCE", help="a scan or a volume")
    add("-o", "--output", type=path, required=True, metavar="DIR", help=f"for {FIGURE} and {TABLE}")
    add("--kind", choices=("scan", "volume"), help="(default: told from its files)")
    options.add_framing(parser)

    group = parser.add_argument_group("methods", "Each segmenter is paired with each inpainter.")
    options.add_methods(group, "segmenter", SEGMENTERS, dest="segmenters")
    options.add_methods(group, "inpainter", INPAINTERS, dest="inpainters", usual="auto nmar interpolation")
    options.add_thresholds(group)
    options.add_given_metal(group)
    group.add_argument("--margin", type=options.whole, metavar="PIXELS", help="safety margin round the trace")

    add = parser.add_argument_group("what to measure").add_argument
    add("--reference", type=path, metavar="VOLUME", help="the same object without metal, in the same place")
    add("--regions", type=path, metavar="LABELS", help="a label map; each label is a region")
    sphere = ("X", "Y", "Z", "RADIUS")
    add("--sphere", type=number, nargs=4, action="append", metavar=sphere, help="in LPS mm; may be repeated")
    options.add_reading(parser)
    options.add_grid(parser)
    options.add_motion_and_scatter(parser)
    options.add_series(parser)
    options.add_threshold(parser)
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    import cbctmar
    from cbctmar.batch.spreadsheet import write_rows
    from cbctmar.io.outputs import check_writable, write_together
    from cbctmar.io.picture import Framing, write_picture
    from cbctmar.io.scans import input_files
    from cbctmar.io.sources import holds_volume, volume_files

    source, reading, settings = arguments.source, options.reading(arguments), options.processing(arguments)
    is_volume = arguments.kind == "volume" if arguments.kind else holds_volume(source, reading)
    given, for_volumes = {*reading, *settings} - {"backend", "options"}, {"series", "threshold"}
    if unfit := sorted(given - for_volumes if is_volume else given & for_volumes):
        kind = "volume" if is_volume else "scan"
        raise InputError(f"{source} is a {kind}, to which --{unfit[0].replace('_', '-')} does not apply.")
    files = {
        name: file for name in ("reference", "regions", "given_metal") if (file := getattr(arguments, name))
    }
    inputs = volume_files(source) if is_volume else input_files(source, **reading)
    figure, table = arguments.output / FIGURE, arguments.output / TABLE
    check_writable([figure, table], [*inputs, *files.values()])

    settings |= {name: cbctmar.read_volume(file) for name, file in files.items()}
    for name in ("segmenters", "inpainters"):
        if chosen := getattr(arguments, name):
            settings[name] = list(dict.fromkeys(chosen))
    read: Any = cbctmar.read_volume if is_volume else cbctmar.read_scan
    found = cbctmar.compare(
        read(source, **reading, progress=progress),
        spheres=arguments.sphere or (),
        framing=Framing(arguments.picture_window, arguments.picture_at),
        progress=progress,
        **settings,
    )
    write_together({figure: partial(write_picture, found.picture), table: partial(write_rows, found.table)})
    warn(arguments, found.warnings)
    say(arguments, f"{_aligned(found.table)}\nWrote {figure} and {table}.")


def _aligned(table: list[list[Any]]) -> str:
    cells = [[f"{v:.1f}" if isinstance(v, float) else str(v or "") for v in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )
