"""The panel's controls for reading a result. They change what is shown, and no voxel."""

from collections.abc import Callable
from typing import Any

from slicer.i18n import tr as _

from . import messages, nodes, table, views
from .parameters import Parameters
from .results import Results, resultsOf


class Reading:
    def __init__(self, ui: Any, parameters: Parameters, say: Callable[[str], None]) -> None:
        self._ui, self._parameters, self._say = ui, parameters, say
        self._implant = -1
        ui.fadeSlider.connect("valueChanged(int)", lambda value: self.showLayers())
        for box in (ui.uncertaintyBox, ui.differenceBox):
            box.connect("toggled(bool)", lambda on: self.showLayers())
        ui.detailsBox.connect("toggled(bool)", lambda on: self._showTable())
        ui.boneButton.connect("clicked()", lambda: self._setWindow(nodes.BONE_WINDOW))
        ui.softButton.connect("clicked()", lambda: self._setWindow(nodes.SOFT_WINDOW))
        ui.nextButton.connect("clicked()", self._nextImplant)
        ui.showButton.connect("clicked()", self.show)

    @property
    def results(self) -> Results | None:
        """Those of the corrected volume that is chosen in the panel."""
        return resultsOf(self._parameters.node("export"))

    def show(self) -> None:
        """Lay the results out afresh, with the corrected volume itself in the views named After."""
        if results := self.results:
            self._implant = -1
            views.showResults(results)
            self._ui.fadeSlider.value, self._ui.differenceBox.checked = 100, False
            self.showLayers()
            self._showTable()

    def showLayers(self) -> None:
        ui = self._ui
        if results := self.results:
            views.showLayers(
                results,
                fade=ui.fadeSlider.value / 100,
                difference=ui.differenceBox.checked,
                uncertainty=ui.uncertaintyBox.checked,
            )
        self.showState()

    def showState(self) -> None:
        ui, results = self._ui, self.results
        ui.readOptions.enabled = ui.showButton.enabled = ui.modelsButton.enabled = results is not None
        ui.uncertaintyBox.enabled = bool(results and results.uncertainty)
        ui.legendLabel.visible = ui.uncertaintyBox.checked
        ui.fadeSlider.enabled = not (ui.uncertaintyBox.checked or ui.differenceBox.checked)
        ui.nextButton.enabled = bool(results and results.report.get("implants"))

    def _showTable(self) -> None:
        if results := self.results:
            table.fill(results.table, results.volume, unfolded=self._ui.detailsBox.checked)

    def _setWindow(self, hu: tuple[float, float]) -> None:
        if results := self.results:
            low, high = map(results.inGreyLevels, hu)
            for volume in (results.volume, results.uncorrected):
                nodes.setWindow(volume, (low, high))

    def _nextImplant(self) -> None:
        if (results := self.results) and (implants := results.report.get("implants")):
            self._implant = (self._implant + 1) % len(implants)
            center = results.implantCenter(self._implant)
            self.showLayers()
            views.centerOn(center)
            about = messages.aboutImplant(implants[self._implant], center)
            sentence = _("Implant {number} of {count}: {about}.")
            self._say(sentence.format(number=self._implant + 1, count=len(implants), about=about))
