"""The words that `read_scan` takes, apart from it so that a command line can list them without numpy."""

CIRCLE = ("sod", "sdd", "pixel", "arc", "angles", "axis", "offset", "roll", "direction")
SCAN_SETTINGS = ("geometry", *CIRCLE, "flat", "dark", "values", "rings", "kv", "mu_water", "raw", "dataset")

AXES = ("vertical", "horizontal")
DIRECTIONS = ("ccw", "cw")
VALUES = ("counts", "transmission", "line-integrals", "display")
