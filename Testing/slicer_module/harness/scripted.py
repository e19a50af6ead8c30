"""Stand-ins for the parts of `slicer.ScriptedLoadableModule` and `SampleData` that the module uses."""

import types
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
        slicer.modules.sampleDataSources[sampleName] = types.SimpleNamespace(
            uri=uris, fileName=fileNames, customDownloader=customDownloader
        )

    @staticmethod
    def registerUrlRewriteRule(name, rewriteFunction):
        slicer.modules.sampleDataUrlRewriteRules[name] = rewriteFunction

    def downloadSample(self, sampleName):
        """As in Slicer, the rules come first, and a file that is in the cache is not fetched."""
        source = slicer.modules.sampleDataSources[sampleName]
        for rule in slicer.modules.sampleDataUrlRewriteRules.values():
            rule(source.uri)
        return slicer.modules.volumes.logic().AddArchetypeVolume(
            f"{slicer.app.cachePath}/{source.fileName}", ""
        )
