"""The words that `read_scan` takes, apart from it so that a command line can list them without numpy."""

AXES = ("vertical", "horizontal")
DIRECTIONS = ("ccw", "cw")
VALUES = ("counts", "transmission", "line-integrals", "display")
