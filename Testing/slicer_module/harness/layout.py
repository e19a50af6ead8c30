"""Stand-ins for the layout manager and its views, over Slicer's real layout, slice and link logic."""

import slicer
from PySide6.QtCore import QObject
from vtk.util.numpy_support import vtk_to_numpy

VIEW_PIXELS = 320


class qMRMLSliceWidget(QObject):
    HEADER = "Libs/MRML/Widgets/qMRMLSliceWidget.h"
    INVOKABLE = ("sliceLogic",)

    def __init__(self, node, application_logic):
        super().__init__()
        self._logic = slicer.vtkMRMLSliceLogic()
        self._logic.SetMRMLApplicationLogic(application_logic)
        self._logic.SetMRMLScene(node.GetScene())
        self._logic.SetSliceNode(node)
        self._logic.ResizeSliceNode(VIEW_PIXELS, VIEW_PIXELS)

    def sliceLogic(self):
        return self._logic

    def picture(self):
        """The view's volume as Slicer draws it, RGB with the top row first. Segmentations are not drawn."""
        source = self._logic.GetImageDataConnection().GetProducer()
        source.Update()
        image = source.GetOutputDataObject(0)
        pixels = vtk_to_numpy(image.GetPointData().GetScalars())
        pixels = pixels.reshape(*image.GetDimensions()[1::-1], 4)[::-1]
        return pixels[..., :3] * (pixels[..., 3:] > 0)


class qMRMLThreeDView(QObject):
    HEADER = "Libs/MRML/Widgets/qMRMLThreeDView.h"
    INVOKABLE = ("resetFocalPoint",)

    def resetFocalPoint(self):
        """There is no camera without OpenGL."""


class qMRMLThreeDWidget(QObject):
    HEADER = "Libs/MRML/Widgets/qMRMLThreeDWidget.h"
    INVOKABLE = ("threeDView",)

    def threeDView(self):
        return qMRMLThreeDView()


class qMRMLLayoutManager(QObject):
    HEADER = "Libs/MRML/Widgets/qMRMLLayoutManager.h"
    INVOKABLE = ("layoutLogic", "setLayout", "sliceWidget", "threeDWidget")

    def __init__(self, scene, application_logic):
        super().__init__()
        self._scene, self._application_logic = scene, application_logic
        self._slices = {}
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(scene)

    def layoutLogic(self):
        return self._logic

    def setLayout(self, layout):
        self._logic.GetLayoutNode().SetViewArrangement(layout)

    def sliceWidget(self, name):
        """None for a view that no layout has made."""
        node = self._scene.GetSingletonNode(name, "vtkMRMLSliceNode")
        if node and name not in self._slices:
            self._slices[name] = qMRMLSliceWidget(node, self._application_logic)
        return self._slices.get(name)

    def threeDWidget(self, index):
        return qMRMLThreeDWidget() if self._scene.GetNthNodeByClass(index, "vtkMRMLViewNode") else None
