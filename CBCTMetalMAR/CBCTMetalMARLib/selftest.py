"""The test behind Reload and Test, and CTest."""

import numpy as np
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from . import messages
from .logic import CBCTMetalMARLogic


class CBCTMetalMARTest(ScriptedLoadableModuleTest):
    """It adds its nodes to the scene and removes nothing from it."""

    def test_correctsTheSample(self) -> None:
        logic = CBCTMetalMARLogic()
        if not logic.isReady():
            self.assertTrue(slicer.util.confirmOkCancelDisplay(messages.installQuestion()), "Not installed.")
            logic.install()
        self.delayDisplay("Correcting the sample with the default methods")
        projections, settings = logic.loadSample()
        results = logic.correct(projections, settings)
        logic.show(results)

        before, after = map(slicer.util.arrayFromVolume, (results.uncorrected, results.volume))
        segment = results.metal.GetSegmentation().GetNthSegmentID(0)
        metal = slicer.util.arrayFromSegmentBinaryLabelmap(results.metal, segment, results.volume) > 0
        self.assertGreater(np.median(after[metal]), 3000, "The metal's segment lies off the metal.")
        self.assertEqual(results.projections, projections)

        slices = metal.any(axis=(1, 2))
        tissue = np.abs(after[slices] + before[slices]) / 2 < 300  # chosen by neither volume alone
        spreadBefore, spreadAfter = (np.std(volume[slices][tissue]) for volume in (before, after))
        self.assertLess(spreadAfter, 0.9 * spreadBefore, "The streaks in the soft tissue remain.")
        self.delayDisplay("Test passed")
