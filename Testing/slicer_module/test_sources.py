"""The stand-ins against Slicer's and CTK's own source, in the folders SLICER_SOURCE and CTK_SOURCE.

The module can use only what the stand-ins offer, so this checks every such name that its tests reach.
"""

import ast
import inspect
import re
import xml.etree.ElementTree as ElementTree

import pytest
import SimpleITK as sitk
import slicer
import vtk

from slicer_module.harness import application, dicom_utils, layout, scripted, widgets
from slicer_module.harness.application import MODULE_FOLDER

_DEFINED = {**vars(application), **vars(layout), **vars(widgets)}
STAND_INS = [kind for kind in _DEFINED.values() if hasattr(kind, "HEADER")]


def wrapped_names(header):
    """What PythonQt takes from a header: its properties, public slots, Q_INVOKABLE methods and signals."""
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", header)
    properties = set(re.findall(r"Q_PROPERTY\s*\(\s*\S+\s+(\w+)", text))
    methods, signals = set(re.findall(r"Q_INVOKABLE[^(;]*?(\w+)\s*\(", text)), set()
    parts = re.split(r"(?m)^\s*((?:public|protected|private)(?: \w+)?|signals|Q_SIGNALS)\s*:", text)
    for section, body in zip(parts[1::2], parts[2::2], strict=True):
        declared = re.findall(r"(\w+)\s*\(", body)
        methods.update(declared if section in ("public slots", "public Q_SLOTS") else ())
        signals.update(declared if section in ("signals", "Q_SIGNALS") else ())
    return properties, methods - properties, signals


@pytest.mark.parametrize("kind", STAND_INS, ids=lambda kind: kind.__name__)
def test_a_stand_in_offers_only_what_its_header_wraps(sources, kind):
    root = sources["CTK" if kind.__name__.startswith("ctk") else "SLICER"]
    headers = [kind.HEADER] if isinstance(kind.HEADER, str) else kind.HEADER
    properties, methods, signals = wrapped_names("\n".join((root / name).read_text() for name in headers))
    inherited = set(getattr(kind, "INHERITED", ()))
    own = {name: type(value).__name__ for name, value in vars(kind).items()}
    assert {name for name in own if own[name] == "Property"} <= properties | inherited
    assert {name for name in own if own[name] == "Signal"} <= signals | inherited
    assert set(getattr(kind, "INVOKABLE", ())) <= methods | inherited


@pytest.mark.parametrize(
    ("file", "names"),
    [
        (
            "Base/Python/slicer/ScriptedLoadableModule.py",
            [name for name in dir(scripted) if "Loadable" in name],
        ),
        ("Modules/Scripted/SampleData/SampleData.py", ["SampleDataLogic"]),
    ],
)
def test_a_python_stand_in_has_only_slicers_methods_and_arguments(sources, file, names):
    classes = {
        node.name: node
        for node in ast.parse((sources["SLICER"] / file).read_text()).body
        if hasattr(node, "name")
    }
    for name in names:
        real = {node.name: node for node in classes[name].body if isinstance(node, ast.FunctionDef)}
        for method, function in vars(getattr(scripted, name)).items():
            if callable(function):
                assert set(inspect.signature(function).parameters) <= {a.arg for a in real[method].args.args}


def test_the_dicom_import_has_slicers_arguments(sources):
    tree = ast.parse((sources["SLICER"] / "Modules/Scripted/DICOMLib/DICOMUtils.py").read_text())
    (real,) = (node for node in tree.body if getattr(node, "name", "") == "importDicom")
    assert list(inspect.signature(dicom_utils.importDicom).parameters) == [a.arg for a in real.args.args]


def test_slicer_names_its_acquisition_transform_as_the_module_expects(sources):
    plugin = (sources["SLICER"] / "Modules/Scripted/DICOMPlugins/DICOMScalarVolumePlugin.py").read_text()
    assert "vtkMRMLGridTransformNode()" in plugin and '" acquisition transform"' in plugin


def test_the_ui_file_sets_only_properties_that_its_widgets_have(app):
    """Qt's loader would take a misspelt name as a new property, without a word."""
    app.open_panel()
    for element in ElementTree.parse(MODULE_FOLDER / "Resources/UI/CBCTMetalMAR.ui").iter("widget"):
        meta = app.control(element.get("name")).metaObject()
        assert all(meta.indexOfProperty(found.get("name")) >= 0 for found in element.findall("property"))


def test_every_slicer_name_in_the_module_exists_even_on_paths_that_no_test_takes(app):
    code = "\n".join(file.read_text() for file in MODULE_FOLDER.rglob("*.py"))
    for dotted in set(re.findall(r"(?<!from )\bslicer\.([\w.]+)", code)):
        found = slicer
        for name in dotted.split("."):
            found = getattr(found, name)
    classes = [getattr(slicer, name) for name in dir(slicer) if name.startswith("vtk")]
    methods = {
        name for kind in (*classes, vtk.vtkPointData, sitk, sitk.ImageFileReader) for name in dir(kind)
    }
    assert set(re.findall(r"\.((?:Get|Set|Add|Remove|Create|Is)[A-Z]\w+)\(", code)) - methods == set()
