"""The layouts, and what is shown in them. Without a main window nothing here has an effect."""

from html import escape

import slicer
from slicer.i18n import tr as _

from . import nodes
from .nodes import Node
from .operations import Results

BEFORE, AFTER, VIEWS, REPORT = "MARBefore", "MARAfter", "MARViews", "MARReport"
SCAN_LAYOUT, VOLUME_LAYOUT, VIEWS_LAYOUT = 48611, 48612, 48613


def registerLayouts() -> None:
    """At start-up too, so that a scene that was saved in one of these layouts opens in it."""
    manager = slicer.app.layoutManager()
    if not manager:
        return
    # Links act within a view group, which keeps the projections and Slicer's own views out of the pair.
    pair = _row(_slice(BEFORE, _("Before"), "#9aa5b1", 48), _slice(AFTER, _("After"), "#5fb3a1", 48))
    stack = _slice(VIEWS, _("Views"), "#d9a05b", 49)
    space = _view("vtkMRMLViewNode", "1", viewlabel="1")
    table = _view("vtkMRMLTableViewNode", REPORT, viewlabel=_("Report"))
    layoutNode = manager.layoutLogic().GetLayoutNode()
    for number, rows in (
        (SCAN_LAYOUT, [(pair, 600), (_row(stack, space, table), 400)]),
        (VOLUME_LAYOUT, [(pair, 600), (_row(space, table), 400)]),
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
    center = results.metal.GetSegmentCenterRAS(results.metal.GetSegmentation().GetNthSegmentID(0))
    for name, volume in ((BEFORE, results.uncorrected), (AFTER, results.volume)):
        logic = _fill(name, volume)
        if center is not None:
            logic.GetSliceNode().JumpSliceByOffsetting(*center)
            logic.SnapSliceOffsetToIJK()
        logic.GetSliceCompositeNode().SetLinkedControl(True)
        logic.GetSliceCompositeNode().SetHotLinkedControl(True)
    _overlay(results.metal, inViews=False)
    if results.projections:
        _fillViews(results.projections, results.trace)
    slicer.mrmlScene.GetSingletonNode(REPORT, "vtkMRMLTableViewNode").SetTableNodeID(results.table.GetID())
    slicer.app.layoutManager().threeDWidget(0).threeDView().resetFocalPoint()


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
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(trace)
    editor.setSourceVolumeNode(projections)


def _arrange(layout: int) -> bool:
    manager = slicer.app.layoutManager()
    if manager:
        registerLayouts()
        manager.setLayout(layout)
    return bool(manager)


def _fill(view: str, volume: Node) -> slicer.vtkMRMLSliceLogic:
    logic = slicer.app.layoutManager().sliceWidget(view).sliceLogic()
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


def _hideOverlays() -> None:
    """An earlier scan's metal must not be drawn over this one."""
    for segmentation in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        if segmentation.GetAttribute(nodes.OVERLAY):
            segmentation.SetDisplayVisibility(False)


def _slice(name: str, label: str, color: str, group: int) -> str:
    return _view(
        "vtkMRMLSliceNode", name, orientation="Axial", viewlabel=label, viewcolor=color, viewgroup=str(group)
    )


def _view(className: str, name: str, **properties: str) -> str:
    inner = (
        f'<property name="{key}" action="default">{escape(text)}</property>'
        for key, text in properties.items()
    )
    return f'<view class="{className}" singletontag="{name}">{"".join(inner)}</view>'


def _row(*views: str) -> str:
    return f'<layout type="horizontal">{"".join(f"<item>{view}</item>" for view in views)}</layout>'
