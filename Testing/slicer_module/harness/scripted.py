"""Stand-ins for the parts of `slicer.ScriptedLoadableModule` and `SampleData` that the module uses."""

import unittest

import slicer


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        super().__init__()
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """Slicer adds its developer buttons here."""

    def onReload(self):
        slicer.util.reloadScriptedModule(type(self).__name__.removesuffix("Widget"))


class ScriptedLoadableModuleLogic:
    def getParameterNode(self):
        name, kind = type(self).__name__.removesuffix("Logic"), "vtkMRMLScriptedModuleNode"
        if not slicer.mrmlScene.GetSingletonNode(name, kind):
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(name)
            node.SetName(name)
            slicer.mrmlScene.AddNode(node)
        return slicer.mrmlScene.GetSingletonNode(name, kind)


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.util.delayDisplay(message)


class SampleDataLogic:
    @staticmethod
    def registerCustomSampleDataSource(
        *, category, sampleName, thumbnailFileName, uris, fileNames, nodeNames, customDownloader
    ):
        slicer.modules.sampleDataSources[sampleName] = customDownloader
