"""The HU scale that is found where neither water's attenuation nor the voltage is given."""

import numpy as np
import pytest

from cbctmar import reconstruct
from inputs.columns import LIMB, WATER, counts, integrals, scanner

BONE = 0.068

SCENES = {
    "limb": LIMB,
    "rail outside the field": [*LIMB, (-70, 60, 6, 0.45)],
    "two nails": [*LIMB, (15, -5, 4, 0.5), (5, 25, 3, 0.5)],
    "bone in a film of water": [(0, 0, 30, WATER), (1, 0, 26, BONE - WATER)],
    "bone beside a vial": [(8, 0, 25, BONE), (-30, 0, 6, WATER)],
    "water in an aluminium tube": [(0, 0, 40, 0.1), (0, 0, 39, -0.1), (5, 3, 12, WATER)],
}


def water_of(read, cylinders, scale=1, **keywords):
    """`scale` shrinks the scene and raises its attenuation alike, as a soft beam in micro-CT does."""
    report, passed = {}, np.exp(-integrals(scanner(), cylinders))
    scan = read(counts(passed), sod=400 / scale, sdd=600 / scale, pixel=1.1 / scale, **keywords)
    reconstruct(scan, size=(8, 8, 2), report=report)
    return report["mu_water_per_mm"] / scale, report["mu_water_from"]


@pytest.mark.parametrize("scene", SCENES)
def test_neither_metal_nor_bone_moves_it(read, scene):
    assert water_of(read, SCENES[scene]) == (pytest.approx(WATER, rel=0.03), "soft-tissue peak")


def test_a_small_bone_that_could_be_water_in_a_soft_beam_yields_to_the_water_beside_it(read):
    scene = [(0, 0, 5 * 8, WATER / 8), (1, 0, 4.2 * 8, (BONE - WATER) / 8)]
    assert water_of(read, scene, scale=8)[0] * 8 == pytest.approx(WATER, rel=0.05)


def test_water_in_a_soft_beam_is_still_water(read):
    assert water_of(read, LIMB, scale=2)[0] == pytest.approx(WATER, rel=0.03)


def test_a_dry_bone_is_not_taken_for_water(read):
    dry = [(5, 0, 25, BONE), (5, 0, 10, -BONE)]
    assert water_of(read, dry) == (0.02, "assumed")
    assert water_of(read, dry, kv=80) == (pytest.approx(0.0222, rel=0.05), "kV")
