"""Light that falls off towards the edges, with no flat field to show it."""

import numpy as np
import pytest

import analytic
from cbctmar import reconstruct
from inputs.columns import counts, integrals

GEOMETRY = analytic.circle(np.arange(0, 360, 6), shape=(96, 96), pixel=1.5)
SPECIMEN = (((3, -2, 0), 16, 0.04), ((8, 2, 4), 4, 0.04))
TRUTH = analytic.line_integrals(GEOMETRY, SPECIMEN)
DOWN, ALONG = np.ogrid[-1:1:96j, -1:1:96j]
DOME = np.exp(-0.6 * ((DOWN - 0.1) ** 2 + (ALONG + 0.05) ** 2))
IN_FRAME = np.where(np.hypot(DOWN, ALONG) < 0.98, 1, 0.03)


@pytest.mark.parametrize("air", [40_000, 75_000], ids=["measured", "saturated"])
@pytest.mark.parametrize("frame", [1, IN_FRAME], ids=["open", "round"])
def test_it_is_not_taken_for_attenuation(read, frame, air):
    scan = read(counts(frame * DOME * np.exp(-TRUTH), air), geometry=GEOMETRY, mu_water=0.04)
    assert scan.report["lighting"]["highest"] == pytest.approx(air, rel=0.02)
    image = reconstruct(scan, voxel=2, size=(40, 40, 4), center=(0, 0, 0))
    assert analytic.mean_near(image, (-25, 10, 0), 4) == pytest.approx(-1000, abs=15)
    assert analytic.mean_near(image, (-3, -5, 0), 4) == pytest.approx(0, abs=15)


@pytest.mark.parametrize(
    "scene",
    [
        integrals(GEOMETRY, [(0, 0, 60, 0.1), (0, 0, 57, -0.1), (5, 3, 9, 0.02)]),
        integrals(GEOMETRY, [(0, 0, 70, 0.02)]),
        analytic.line_integrals(GEOMETRY, [((0, 0, 0), 44, 0.1), ((0, 0, 0), 42, -0.1)]),
        analytic.line_integrals(GEOMETRY, [((0, 0, 45), 60, 0.02)]),
    ],
    ids=["wide tube", "wide cylinder", "shell", "crown of a head"],
)
def test_an_object_in_even_light_is_not_taken_for_it(read, scene):
    assert "lighting" not in read(counts(np.exp(-scene)), geometry=GEOMETRY, values="counts").report
