"""From HU to materials, by the four classes of Agrawal et al. (2023).

Density follows HU within each class and across their limits, so texture survives and no limit shows as an
edge. Air and soft tissue are water at the voxel's density. Through the bone class, cortical bone takes the
place of water and then grows denser. The metal class becomes `MetalPart`s; see `from_scan`.
"""

import numpy as np

from cbctmar.runtime.jit import kernel

AIR_BELOW_HU = -500.0
BONE_FROM_HU = 500.0
METAL_FROM_HU = 3400.0
CORTEX_HU = 1559.0
"""Cortical bone at 70 keV: the energy, typical of a diagnostic CT, at which a phantom's HU hold."""


@kernel
def water_and_bone(hu: np.float32) -> tuple[np.float32, np.float32]:
    """The amounts of water and of cortical bone, each relative to its usual density."""
    relative = max(np.float32(1) + hu * np.float32(1e-3), np.float32(0))
    share = (hu - np.float32(BONE_FROM_HU)) * np.float32(1 / (CORTEX_HU - BONE_FROM_HU))
    bone = relative * min(max(share, np.float32(0)), np.float32(1))
    return relative - bone, bone * np.float32(1000 / (1000 + CORTEX_HU))


def split_tissue(hu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`water_and_bone` of every voxel."""
    water, bone = np.empty((2, *hu.shape), np.float32)
    _split(np.ascontiguousarray(hu, np.float32).ravel(), water.ravel(), bone.ravel())
    return water, bone


@kernel
def _split(hu: np.ndarray, water: np.ndarray, bone: np.ndarray) -> None:
    for i in range(len(hu)):
        water[i], bone[i] = water_and_bone(hu[i])
