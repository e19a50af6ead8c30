"""Which way the scanner's axis runs through a stored volume."""

import numpy as np
import SimpleITK as sitk


def scanner_axis(image: sitk.Image) -> int:
    """The axis of the [k, j, i] array that is nearest to z. Streaks lie across it."""
    return 2 - int(np.abs(image.GetDirection()[6:]).argmax())
