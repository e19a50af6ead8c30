"""The parts of the Slicer module.

widget -> logic -> operations and exports -> worker -> supervisor -> the `cbctmar` command line. Only the
engine's light modules, such as its method tables, are imported into Slicer itself.
"""

import sys

from .locations import ENGINE_PATHS

if str(ENGINE_PATHS[0]) not in sys.path:
    sys.path.insert(0, str(ENGINE_PATHS[0]))
