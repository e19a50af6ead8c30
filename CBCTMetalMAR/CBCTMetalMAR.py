"""The entry file that Slicer loads. The parts are in CBCTMetalMARLib."""

from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from CBCTMetalMARLib import operations, views
from CBCTMetalMARLib.job import wait
from CBCTMetalMARLib.locations import RESOURCES
from CBCTMetalMARLib.logic import CBCTMetalMARLogic
from CBCTMetalMARLib.selftest import CBCTMetalMARTest
from CBCTMetalMARLib.settings import Settings
from CBCTMetalMARLib.widget import CBCTMetalMARWidget
from CBCTMetalMARLib.worker import WorkerError, removeAbandoned

__all__ = [
    "CBCTMetalMAR",
    "CBCTMetalMARLogic",
    "CBCTMetalMARTest",
    "CBCTMetalMARWidget",
    "Settings",
    "WorkerError",
]

_SAMPLE_ADDRESS = "made-locally:CBCTMetalMAR"


class CBCTMetalMAR(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("CBCT Metal MAR")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Filtering")]
        parent.dependencies = ["Models", "SampleData", "Segmentations", "SegmentEditor"]
        parent.contributors = ["The CBCTMetalMAR contributors"]
        parent.helpText = _(
            "<p>Reduces metal artifacts in cone-beam CT, from the projections or from a reconstructed "
            "volume. Choose the input and click Apply. Sample Data has a simulated scan to try.</p>"
            "<p><b>Research software, not a medical device.</b> The correction estimates what the metal hid: "
            "read it beside the uncorrected volume.</p>"
        )
        parent.acknowledgementText = _(
            "The methods follow Agrawal et al. (2023) on finding metal in projections and Fan et al. (2023) "
            "on inpainting them. The model card beside each network's weights credits the public data that "
            "trained it. Built on PyTorch, SimpleITK and Numba."
        )
        slicer.app.connect("startupCompleted()", onStartup)


def onStartup() -> None:
    from SampleData import SampleDataLogic

    removeAbandoned(Path(slicer.app.temporaryPath))
    views.registerLayouts()
    SampleDataLogic.registerCustomSampleDataSource(
        category="CBCT Metal MAR",
        sampleName="LimbWithImplants",
        thumbnailFileName=str(RESOURCES / "Icons" / "CBCTMetalMAR.png"),
        uris=_SAMPLE_ADDRESS,
        fileNames=operations.SAMPLE_FILE,
        nodeNames="Limb",
        customDownloader=onSampleChosen,
    )
    SampleDataLogic.registerUrlRewriteRule("CBCTMetalMAR", onSampleWanted)


def onSampleWanted(address: str) -> str:
    """`SampleData.downloadSample` ignores `customDownloader`, but asks here before it looks in its cache."""
    return wait(operations.sampleFiles())[0].as_uri() if address == _SAMPLE_ADDRESS else address


def onSampleChosen(source: object) -> None:
    slicer.util.selectModule("CBCTMetalMAR")
    slicer.util.getModuleWidget("CBCTMetalMAR").loadSample()
