"""`python -m cbctmar_cli`, for where the `cbctmar` script is not on the path."""

import sys

from .main import main

if __name__ == "__main__":
    sys.exit(main())
