"""Metal laid over a finished image: as a detector would measure it, or as a radiograph would show it."""

import io

import numpy as np
from PIL import Image

from .backdrop import blurred
from .silhouettes import log_uniform


def random_attenuation(rng: np.random.Generator, path_mm: np.ndarray) -> np.ndarray:
    """The line integrals of a path through anything from titanium at 125 kV to gold, hardened or not."""
    mu = log_uniform(rng, 0.11, 1.1) if rng.random() < 0.88 else log_uniform(rng, 1.1, 6)
    plain = path_mm * np.float32(mu)
    if rng.random() < 0.25:
        return plain
    hard, knee = rng.uniform(0.3, 0.6), rng.uniform(1.5, 4)
    return plain * (hard + (1 - hard) / (1 + plain / knee))


def measured(rng: np.random.Generator, line_integrals: np.ndarray, thickness: float) -> np.ndarray:
    """What a random detector reads: from exact values to blur, scatter, faults and photon starvation.

    Dose and scatter suit anatomy whose line integrals are about `thickness`.
    """
    if rng.random() < 0.08:
        return line_integrals
    signal = np.exp(-np.minimum(line_integrals, 40))
    if rng.random() < 0.65:
        signal = blurred(signal, rng.uniform(0.3, 0.8) if rng.random() < 0.8 else rng.uniform(0.8, 1.6))
    tissue = float(np.exp(-min(thickness, 8)))
    if rng.random() < 0.7:
        signal += min(log_uniform(rng, 0.03, 1.5) * tissue, 0.07)
    if rng.random() < 0.2:
        signal += log_uniform(rng, 0.01, 0.1) * (blurred(signal, 4.0) - signal)
    photons = log_uniform(rng, 150, 1e5) if rng.random() < 0.75 else log_uniform(rng, 200, 2000)
    photons = max(photons, log_uniform(rng, 15, 150) / tissue)
    if rng.random() < 0.9:
        noise = rng.standard_normal(signal.shape, np.float32)
        if rng.random() < 0.4:
            noise = blurred(noise, rng.uniform(0.4, 0.9)) * 1.5
        electronic = log_uniform(rng, 0.02, 6)
        signal += noise * np.sqrt(signal * photons + electronic) / photons
    if rng.random() < 0.25:
        signal *= 1 + log_uniform(rng, 0.002, 0.02) * rng.standard_normal(signal.shape[1], np.float32)
    if rng.random() < 0.1:
        signal.ravel()[rng.integers(signal.size, size=rng.integers(1, 20))] *= rng.uniform(0, 2)
    return -np.log(np.maximum(signal, log_uniform(rng, 0.1, 1.5) / photons))


def over_radiograph(rng: np.random.Generator, image: np.ndarray, path_mm: np.ndarray) -> np.ndarray:
    """A radiograph with grey levels from 0 to 1, and metal shown in it as display processing would.

    Scatter and the display curve flatten the metal towards one bright level, and sharpening rims it.
    """
    opacity = blurred(1 - np.exp(path_mm * -log_uniform(rng, 0.2, 2.5)), rng.uniform(0.35, 1.0))
    white, step, flatness = rng.uniform(0.7, 1.15), log_uniform(rng, 0.13, 0.55), rng.uniform(0.05, 1) ** 0.45
    lift = opacity * (flatness * np.maximum(white - image, 0.12) + (1 - flatness) * step)
    if rng.random() < 0.5:
        lift += rng.uniform(0, 0.7) * (lift - blurred(lift, rng.uniform(1.5, 5)))
    return np.clip(image + lift, 0, 1)


def regraded(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """A radiograph under another window, curve and sharpening."""
    if rng.random() < 0.3:
        image = image + rng.uniform(0, 1.2) * (image - blurred(image, rng.uniform(1, 4)))
    return np.clip(image * log_uniform(rng, 0.65, 1.3), 0, 1) ** log_uniform(rng, 0.7, 1.45)


def stored(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """A radiograph after noise and saving with 8 bits, as JPEG or not."""
    if rng.random() < 0.5:
        image = image + log_uniform(rng, 0.002, 0.025) * rng.standard_normal(image.shape, np.float32)
    if rng.random() < 0.06:
        image = image.copy()
        image.ravel()[rng.integers(image.size, size=image.size // 500)] = rng.integers(2)
    picture: Image.Image = Image.fromarray(np.clip(image * 255 + 0.5, 0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=int(rng.integers(55, 96)))
        picture = Image.open(file)
    return np.asarray(picture, np.float32) / 255
