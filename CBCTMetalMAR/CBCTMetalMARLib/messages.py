"""What the panel says about an input and a result, in plain words."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from . import installer, nodes


def aboutInput(description: Mapping[str, Any]) -> str:
    if description["kind"] == "volume":
        size = " x ".join(map(str, description["size"]))
        return _("A reconstructed volume of {size} voxels. It needs no geometry.").format(size=size)
    lines = [_("{views} views of {columns} x {rows} pixels.").format(**description)]
    if description["missing"]:
        needed = ", ".join(f"--{name}" for name in description["missing"])
        lines.append(_("Choose a preset or a geometry file, or fill in {fields}.").format(fields=needed))
    else:
        geometry = description["geometry"]
        across = description["rows" if geometry["axis"] == "horizontal" else "columns"]
        pitch = geometry["pixel_mm"][geometry["axis"] == "horizontal"]
        width = across * pitch * geometry["sod_mm"] / geometry["sdd_mm"]
        sentence = _("They cover {arc:.0f} degrees, and each spans {width:.0f} mm of the patient.")
        lines.append(sentence.format(arc=geometry["arc_deg"], width=width))
    return " ".join([*lines, *description["warnings"]])


def aboutPreview(report: Mapping[str, Any]) -> str:
    advice = _("This preview is coarse and uncorrected. Double edges or a wrong size mean a wrong geometry.")
    return "\n".join([advice, *report["warnings"]])


def aboutResult(report: Mapping[str, Any]) -> str:
    return "\n".join([_("Done."), *report["warnings"]])


def aboutExport(done: str, volume: nodes.Node, warnings: list[str]) -> str:
    unnamed = (
        [] if nodes.dicomSourceOf(volume) else [_("The input was not DICOM, so the series names no patient.")]
    )
    return " ".join([done, *unnamed, *warnings])


def aboutModels(folder: Path, report: Mapping[str, Any], *, made: bool) -> str:
    if not made:
        return _("The volume holds neither bone nor metal, so there is no model.")
    saved = _("The models are saved in {folder}.").format(folder=folder)
    mirrored = _("They may be mirrored, since the input does not settle left and right.")
    return saved if report.get("handedness_known", True) else f"{saved} {mirrored}"


def aboutImplant(implant: Mapping[str, Any], ras: Iterable[float]) -> str:
    """Its place is written as Slicer's Data Probe writes it."""
    place = ", ".join(
        f"{sides[int(mm < 0)]} {abs(mm):.0f}" for sides, mm in zip(("RL", "AP", "SI"), ras, strict=True)
    )
    size = " x ".join(f"{mm:.0f}" if mm >= 10 else f"{mm:.1f}" for mm in implant["size_mm"])
    sentence = _("{size} mm, {volume:.0f} mm³, at {place}")
    return sentence.format(size=size, volume=max(implant["volume_mm3"], 1), place=place)


def aboutMotion(motion: Mapping[str, Any]) -> str:
    if not motion["corrected"]:
        return _("No motion was corrected.")
    return _("Corrected: up to {largest_mm:.1f} mm and {largest_deg:.1f} degrees.").format(**motion)


def installQuestion() -> str:
    return _(
        "CBCT Metal MAR needs PyTorch and some other Python packages, about 2 GB on disk.\n\n"
        "They are downloaded from pypi.org and pytorch.org into {folder}. "
        "Slicer's own packages are not changed, and no image leaves this computer.\n\nInstall them now?"
    ).format(folder=installer.packagesFolder())


def varianQuestion() -> str:
    return _(
        "Varian's compressed views are read with RTK (Apache-2.0), which takes about 1 GB more in {folder}."
        "\n\nDownload it from pypi.org now?"
    ).format(folder=installer.packagesFolder())


def gpuQuestion() -> str:
    return _(
        "ASTRA and tomosipo reconstruct on an NVIDIA GPU. Both are licensed under the GNU General Public "
        "License, version 3 (GPL-3.0), unlike this extension, which is MIT-licensed and works without them."
        "\n\nThey are downloaded with NVIDIA's CUDA libraries, several GB under NVIDIA's licence, into "
        "{folder}.\n\nInstall them now?"
    ).format(folder=installer.packagesFolder())
