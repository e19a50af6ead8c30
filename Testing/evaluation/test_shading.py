"""The scores of shading, on a small cylinder of water."""

import numpy as np
import pytest

from cbctmar.errors import InputError
from cbctmar_training.evaluation.shading import ShadingCase, evaluate_shading
from cbctmar_training.evaluation.shading_scenes import Scene


def test_a_known_shading_is_scored_as_it_was_added(tmp_path):
    case = ShadingCase(Scene(80, 100, height=0.2, scatter=0, finer=1), tmp_path, tmp_path / "case.npz")
    assert case.score(case.volume(case.scan("exact")))["p95_hu"] < 2
    x, y, _ = case.grid.axes()
    scores = case.score(case.reference + 5 - 40 * (np.hypot(x, y) < 15))
    assert scores["worst_ring_hu"] == pytest.approx(35, abs=0.1)
    assert scores["ring_span_hu"] == pytest.approx(40, abs=0.1)


def test_an_unknown_case_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match="water-200"):
        evaluate_shading("test", ["nothing"])
