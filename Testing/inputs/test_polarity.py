"""Values that rise with the attenuation are never read as counts, and the same scenes as counts are."""

import numpy as np
import pytest

from cbctmar import InputError
from cbctmar.calibration.values import kind_of
from cbctmar.io.stacks import open_views
from cbctmar.runtime.progress import silent
from inputs.columns import LIMB, WATER, counts, integrals, scanner

GEOMETRY = scanner()
ROW, COLUMN = np.indices(GEOMETRY.shape)
BLADES = 4 * ((np.abs(ROW - 19.5) > 14) | (np.abs(COLUMN - 71.5) > 64))
TUBE = integrals(GEOMETRY, [(0, 0, 40, 0.1), (0, 0, 38, -0.1)])
SCENES = {
    "tube": TUBE,
    "steel rod": integrals(GEOMETRY, [(0, 0, 8, 0.4)]),
    "nail in water": integrals(GEOMETRY, [(0, 0, 42, WATER), (0, 0, 5, 0.5)]),
    "limb behind blades": integrals(GEOMETRY, LIMB) + BLADES,
    "blades that hide the air": integrals(GEOMETRY, [(3, 0, 70, WATER)]) + BLADES,
}


def kind(views):
    return kind_of(views.astype(np.float32), is_scan=True, warnings=[])


def assert_only_the_counts_are_counts(measured, air):
    assert kind(measured) == "counts"
    scaled = np.round(1000 * np.log(air / measured.clip(0.5)).clip(0))
    for other in (measured.max() - measured, 65_535 - measured, scaled):
        with pytest.raises(InputError, match=r"inverted.*--values line-integrals"):
            kind(other)


@pytest.mark.parametrize("scene", SCENES)
def test_still_objects_and_blades(scene):
    assert_only_the_counts_are_counts(counts(np.exp(-SCENES[scene])), 40_000)


def test_counts_of_opaque_steel_in_a_round_frame_are_known_by_their_noise():
    frame = 5 * (np.hypot((ROW - 19.5) / 20, (COLUMN - 71.5) / 72) > 0.9)
    assert kind(counts(np.exp(-SCENES["steel rod"] - frame))) == "counts"


def test_a_tube_with_no_noise():
    assert_only_the_counts_are_counts(np.round(40_000 * np.exp(-TUBE)), 40_000)


@pytest.mark.parametrize("name", ["fuse", "head-phantom"])
def test_the_real_scans(shared_data, name):
    measured = open_views(shared_data / "real-scans" / name).load(silent)[::2]
    assert_only_the_counts_are_counts(measured, measured.max())
