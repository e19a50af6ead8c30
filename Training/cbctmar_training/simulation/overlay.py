"""Metal laid over a finished image: as a detector would measure it, or as a radiograph would show it."""

import io

import numpy as np
from PIL import Image

from .backdrop import blurred, smoothed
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
    if rng.random() < 0.35:
        signal *= _gains(rng, signal.shape)
    return -np.log(np.maximum(signal, log_uniform(rng, 0.1, 1.5) / photons))


def _gains(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A detector with no flat field: stripes, dark corners, faulty pixels and faulty lines."""
    rows, columns = (np.linspace(-1, 1, n, dtype=np.float32) + rng.uniform(-0.7, 0.7) for n in shape)
    shade = rng.uniform(0, 0.3) * (rng.random() < 0.5)
    gains = np.exp(-shade * (rows[:, None] ** 2 + columns**2) ** rng.uniform(1, 1.6))
    for lines in (gains, gains.T):
        if rng.random() < 0.6:
            stripes = rng.standard_normal((1, lines.shape[1]), np.float32)
            lines *= 1 + log_uniform(rng, 0.002, 0.04) * blurred(stripes, log_uniform(rng, 0.2, 2))
        if rng.random() < 0.1:
            lines[rng.integers(len(lines))] *= rng.uniform(0.6, 1.3)
    if rng.random() < 0.4:
        count = int(log_uniform(rng, 2, 300))
        gains.ravel()[rng.integers(gains.size, size=count)] *= rng.uniform(0.05, 2, count)
    return gains


def over_radiograph(rng: np.random.Generator, image: np.ndarray, path_mm: np.ndarray) -> np.ndarray:
    """A radiograph with grey levels from 0 to 1, and metal shown in it as display processing would.

    Grey is taken as linear in the line integral below a shoulder. Metal stops only the primary beam, so
    scatter limits its contrast and hides the bone behind it. Contrast enhancement then rims it.
    """
    if path_mm.max() < 0.01:
        return image
    air, bone = np.percentile(image[::4, ::4], [3, 98.5])
    metal = np.nonzero(path_mm > path_mm.max() / 30)
    under = float(np.percentile(image[metal], 85))
    span = max(float(bone - air), 0.15)
    slope = span / rng.uniform(1, 3)
    signal = np.exp((np.float32(air) - image) / slope)
    # Scatter is smooth, so its share is largest behind the thickest anatomy.
    scatter = log_uniform(rng, 0.02, 0.5) * smoothed(signal, rng.uniform(5, 16)) ** rng.uniform(0.3, 1)
    scatter *= min(
        rng.uniform(0.2, 0.65) * np.exp((air - under) / slope) / float(np.median(scatter[metal])), 1
    )
    share = np.minimum(scatter / signal, 0.8)
    typical = float(np.percentile(path_mm[metal], 75))
    # Bone shows through some thick metal, whose edges then fade as those of a bone do.
    mu = log_uniform(rng, 0.18, 2.5) if rng.random() < 0.55 else log_uniform(rng, 0.6, 3) / typical
    lift = np.log(share + (1 - share) * np.exp(path_mm * -mu)) * -slope
    if rng.random() < 0.4:
        lift *= min(log_uniform(rng, 0.14, 0.7) * span / float(np.percentile(lift[metal], 75)), 1)
    if rng.random() < 0.9:  # Otherwise the image was shrunk with no smoothing.
        lift = blurred(lift, log_uniform(rng, 0.35, min(0.9 + typical / 8, 1.7)))
    for least, most, low, high in ((0, 0.6, 6, 24), (-0.35, 0.8, 1, 4)):  # Below 0 it is the plate's glare.
        if rng.random() < 0.5:
            lift += rng.uniform(least, most) * (lift - smoothed(lift, log_uniform(rng, low, high)))
    if rng.random() < 0.3:  # Few photons pass.
        lift *= 1 + log_uniform(rng, 0.01, 0.08) * blurred(rng.standard_normal(lift.shape, np.float32), 0.6)
    # The shoulder: what lies above the brightest anatomy is pressed towards white, which need not be 1.
    white = max(min(rng.uniform(0.8, 1.25), under + log_uniform(rng, 0.6, 10) * span), under + 0.1)
    room = np.maximum(white - image, 0.05)
    lift = np.minimum(lift, room) if rng.random() < 0.3 else room * np.tanh(lift / room)
    return np.clip(image + lift, 0, 1, dtype=np.float32)


def as_radiograph(rng: np.random.Generator, line_integrals: np.ndarray) -> np.ndarray:
    """Grey levels from 0 to 1, with the large structures evened out as a workstation does it."""
    image = line_integrals - rng.uniform(0, 0.75) * smoothed(line_integrals, rng.uniform(10, 40))
    image += rng.uniform(0, 2) * (image - smoothed(image, rng.uniform(1.5, 6)))
    low, high = np.percentile(image[::4, ::4], [1, 99.5]).tolist()
    return np.clip((image - low) / max(high - low, 0.1) * rng.uniform(0.4, 0.9) + rng.uniform(0, 0.15), 0, 1)


def regraded(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """A radiograph under another window, curve and sharpening, from dark to burnt out."""
    if rng.random() < 0.35:
        image = image + rng.uniform(0, 1.5) * (image - smoothed(image, log_uniform(rng, 0.8, 14)))
    low, high = np.percentile(image[::4, ::4], [3, 99]).tolist()
    match rng.choice(4, p=[0.3, 0.42, 0.14, 0.14]):
        case 1:
            image = np.clip(image * log_uniform(rng, 0.55, 1.3), 0, 1) ** log_uniform(rng, 0.65, 1.5)
        case 2:  # The densest bone is pure white.
            image = (image - low) * min(rng.uniform(0.9, 1.5) / max(high - low, 0.01), 5) + rng.uniform(
                0, 0.2
            )
        case 3:  # The soft tissue is black.
            image = (image - low - rng.uniform(0, 0.45) * (high - low)) * rng.uniform(0.7, 1.5)
    return np.clip(image, 0, 1)


def stored(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """A radiograph after resizing, noise and saving with 8 bits, as JPEG or not."""
    if rng.random() < 0.25:
        image = blurred(image, rng.uniform(0.4, 1.1))
    if rng.random() < 0.45:
        noise = blurred(rng.standard_normal(image.shape, np.float32), rng.uniform(0.2, 0.8))
        image = image + log_uniform(rng, 0.002, 0.03) * noise * (0.4 + image)
    if rng.random() < 0.1:
        image, count = image.copy(), int(image.size * log_uniform(rng, 1e-4, 1e-2))
        image.ravel()[rng.integers(image.size, size=count)] = rng.integers(2, size=count)
    picture: Image.Image = Image.fromarray(np.clip(image * 255 + 0.5, 0, 255).astype(np.uint8))
    if rng.random() < 0.7:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=int(rng.integers(55, 96)))
        picture = Image.open(file)
    return np.asarray(picture, np.float32) / 255
