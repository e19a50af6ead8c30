"""The layouts, and what is shown in them. Without a main window nothing here has an effect."""

from collections.abc import Iterable
from html import escape

import slicer
from slicer.i18n import tr as _

from . import nodes
from .nodes import Node
from .results import Results, link, partOf

PLANES = ("Axial", "Coronal", "Sagittal")
BEFORE = ("MARBefore", "MARBeforeCoronal", "MARBeforeSagittal")
AFTER = ("MARAfter", "MARAfterCoronal", "MARAfterSagittal")
VIEWS, REPORT = "MARViews", "MARReport"
SCAN_LAYOUT, VOLUME_LAYOUT, VIEWS_LAYOUT = 48611, 48612, 48613
_DIFFERENCE_HU = 400
_OVERLAY_OPACITY = 0.5


def registerLayouts() -> None:
    """At start-up too, so that a scene that was saved in one of these layouts opens in it."""
    manager = slicer.app.layoutManager()
    if not manager:
        return
    # Links act within a view group, which keeps the projections and Slicer's own views out of the pairs.
    before, after = (
        _row(*(_slice(name, label, color, 48, plane) for name, plane in zip(names, PLANES, strict=True)))
        for names, label, color in ((BEFORE, _("Before"), "#9aa5b1"), (AFTER, _("After"), "#5fb3a1"))
    )
    stack = _slice(VIEWS, _("Views"), "#d9a05b", 49, PLANES[0])
    space = _view("vtkMRMLViewNode", "1", viewlabel="1")
    table = _view("vtkMRMLTableViewNode", REPORT, viewlabel=_("Report"))
    layoutNode = manager.layoutLogic().GetLayoutNode()
    for number, rows in (
        (SCAN_LAYOUT, [(before, 360), (after, 360), (_row(stack, space, table), 280)]),
        (VOLUME_LAYOUT, [(before, 360), (after, 360), (_row(space, table), 280)]),
        (VIEWS_LAYOUT, [(stack, 1000)]),
    ):
        if not layoutNode.IsLayoutDescription(number):
            items = "".join(f'<item splitSize="{size}">{row}</item>' for row, size in rows)
            layoutNode.AddLayoutDescription(number, f'<layout type="vertical" split="true">{items}</layout>')


def showResults(results: Results) -> None:
    if not _arrange(SCAN_LAYOUT if results.projections else VOLUME_LAYOUT):
        return
    _hideOverlays()
    display = results.volume.GetDisplayNode()
    nodes.setWindow(results.uncorrected, (display.GetWindowLevelMin(), display.GetWindowLevelMax()))
    for names, volume in ((BEFORE, results.uncorrected), (AFTER, results.volume)):
        for name in names:
            logic = _fill(name, volume)
            if results.report.get("implants"):
                logic.GetSliceNode().JumpSliceByOffsetting(*results.implantCenter(0))
                logic.SnapSliceOffsetToIJK()
            logic.GetSliceCompositeNode().SetLinkedControl(True)
            logic.GetSliceCompositeNode().SetHotLinkedControl(True)
    _overlay(results.metal, inViews=False)
    if results.projections:
        _fillViews(results.projections, results.trace)
    slicer.mrmlScene.GetSingletonNode(REPORT, "vtkMRMLTableViewNode").SetTableNodeID(results.table.GetID())
    _centerSpace()


def showLayers(results: Results, *, fade: float, difference: bool, uncertainty: bool) -> None:
    """What the views named After show. `fade` runs from 0, uncorrected, to 1; either switch overrides it."""
    if not _arrange(SCAN_LAYOUT if results.projections else VOLUME_LAYOUT):
        return
    below, above, opacity = results.volume, results.uncorrected, 1 - fade
    if difference:
        below, opacity = _differenceOf(results), 0
    if uncertainty and results.uncertainty:
        above, opacity = results.uncertainty, _OVERLAY_OPACITY
    for name in BEFORE:
        _logicOf(name).GetSliceCompositeNode().SetBackgroundVolumeID(results.uncorrected.GetID())
    for name in AFTER:
        composite = _logicOf(name).GetSliceCompositeNode()
        composite.SetBackgroundVolumeID(below.GetID())
        composite.SetForegroundVolumeID(above.GetID() if opacity else None)
        composite.SetForegroundOpacity(opacity)


def showsResults() -> bool:
    manager = slicer.app.layoutManager()
    layout = manager and manager.layoutLogic().GetLayoutNode().GetViewArrangement()
    return layout in (SCAN_LAYOUT, VOLUME_LAYOUT)


def centerOn(ras: Iterable[float]) -> None:
    if showsResults():
        for logic in map(_logicOf, (*BEFORE, *AFTER)):
            logic.GetSliceNode().JumpSliceByCentering(*ras)
            logic.SnapSliceOffsetToIJK()


def showModels(results: Results, models: Iterable[Node]) -> None:
    """They take the place of earlier models in 3D, and of the metal's segment."""
    if _arrange(SCAN_LAYOUT if results.projections else VOLUME_LAYOUT):
        _hideOverlays("vtkMRMLModelNode")
        results.metal.GetDisplayNode().SetVisibility3D(False)
        for model in models:
            model.SetDisplayVisibility(True)
        _centerSpace()


def showPreview(volume: Node) -> None:
    """In three planes, where a region of interest can be drawn."""
    if _arrange(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView):
        _hideOverlays()
        for name in ("Red", "Green", "Yellow"):
            _fill(name, volume)


def showProjections(projections: Node, trace: Node | None = None) -> None:
    if _arrange(VIEWS_LAYOUT):
        _hideOverlays()
        _fillViews(projections, trace)


def editTrace(trace: Node, projections: Node) -> None:
    showProjections(projections, trace)
    _edit(trace, projections)


def editMetal(metal: Node, volume: Node) -> None:
    _hideOverlays("vtkMRMLModelNode")
    _overlay(metal, inViews=False)
    metal.GetDisplayNode().SetVisibility3D(True)
    _edit(metal, volume)


def _edit(segmentation: Node, volume: Node) -> None:
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(volume)


def _differenceOf(results: Results) -> Node:
    """Made when first shown, since it takes as much memory as the volume."""
    volume = results.volume
    if not (difference := partOf(volume, "difference")):
        reach = results.inGreyLevels(_DIFFERENCE_HU) - results.inGreyLevels(0)
        name = f"{volume.GetName()} {_('difference')}"
        difference = nodes.addDifference(name, volume, results.uncorrected, reach)
        link(volume, "difference", difference)
    return difference


def _centerSpace() -> None:
    slicer.app.layoutManager().threeDWidget(0).threeDView().resetFocalPoint()


def _logicOf(view: str) -> slicer.vtkMRMLSliceLogic:
    return slicer.app.layoutManager().sliceWidget(view).sliceLogic()


def _arrange(layout: int) -> bool:
    manager = slicer.app.layoutManager()
    if manager:
        registerLayouts()
        manager.setLayout(layout)
    return bool(manager)


def _fill(view: str, volume: Node) -> slicer.vtkMRMLSliceLogic:
    logic = _logicOf(view)
    composite = logic.GetSliceCompositeNode()
    composite.SetBackgroundVolumeID(volume.GetID())
    composite.SetForegroundVolumeID(None)
    composite.SetLabelVolumeID(None)
    logic.GetSliceNode().SetOrientationToDefault()
    if view == VIEWS:
        logic.GetSliceNode().RotateToVolumePlane(volume)
    logic.FitSliceToAll()
    logic.SnapSliceOffsetToIJK()
    return logic


def _fillViews(projections: Node, trace: Node | None) -> None:
    _fill(VIEWS, projections)
    if trace is not None and trace.IsA("vtkMRMLSegmentationNode"):
        _overlay(trace, inViews=True)


def _overlay(segmentation: Node, *, inViews: bool) -> None:
    """A trace belongs in the projections' view alone, and the metal in every other."""
    segmentation.CreateDefaultDisplayNodes()
    display = segmentation.GetDisplayNode()
    display.RemoveAllViewNodeIDs()
    for view in slicer.util.getNodesByClass("vtkMRMLAbstractViewNode"):
        if (view.GetLayoutName() == VIEWS) == inViews:
            display.AddViewNodeID(view.GetID())
    display.SetVisibility(True)


def _hideOverlays(className: str = "vtkMRMLDisplayableNode") -> None:
    """An earlier scan's metal and models must not be drawn over this one."""
    for node in slicer.util.getNodesByClass(className):
        if node.GetAttribute(nodes.OVERLAY):
            node.SetDisplayVisibility(False)


def _slice(name: str, label: str, color: str, group: int, plane: str) -> str:
    return _view(
        "vtkMRMLSliceNode", name, orientation=plane, viewlabel=label, viewcolor=color, viewgroup=str(group)
    )


def _view(className: str, name: str, **properties: str) -> str:
    inner = (
        f'<property name="{key}" action="default">{escape(text)}</property>'
        for key, text in properties.items()
    )
    return f'<view class="{className}" singletontag="{name}">{"".join(inner)}</view>'


def _row(*views: str) -> str:
    return f'<layout type="horizontal">{"".join(f"<item>{view}</item>" for view in views)}</layout>'
