"""The Fourier projector of `correct-volume`, against closed forms."""

import numpy as np
import pytest
import torch

from cbctmar.tomography.slice_radon import SliceRadon

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_has_its_exact_projections_and_comes_back(seed):
    rng = np.random.default_rng(seed)
    size = tuple(int(side) for side in 16 * rng.integers(3, 10, 2))
    at, sigma = rng.uniform(-0.3, 0.3, 2) * size, rng.uniform(1.3, 3)
    y, x = np.ogrid[: size[0], : size[1]]
    blob = np.exp(-((y - size[0] // 2 - at[0]) ** 2 + (x - size[1] // 2 - at[1]) ** 2) / (2 * sigma**2))
    radon = SliceRadon(size, CPU)
    views = radon.views(radon.spectra(torch.tensor(blob[None], dtype=torch.float32)))

    angles, offsets = radon.shape
    turn = (np.arange(angles)[:, None] + 0.5) * np.pi / angles
    away = np.arange(offsets) - offsets // 2 - at[0] * np.cos(turn) - at[1] * np.sin(turn)
    exact = np.sqrt(2 * np.pi) * sigma * np.exp(-(away**2) / (2 * sigma**2))
    np.testing.assert_allclose(views[0], exact, atol=0.01 * exact.max())
    np.testing.assert_allclose(radon.fbp(views)[0], blob, atol=0.01)
    np.testing.assert_allclose(radon.mean_back(torch.ones_like(views)), 1, atol=0.02)


def test_its_gradient_is_its_transpose():
    torch.manual_seed(0)
    radon, slices, other = (
        SliceRadon((32, 48), CPU),
        torch.randn(2, 32, 48, requires_grad=True),
        torch.randn(2, 32, 48),
    )
    weights = torch.rand(radon.shape)

    def measured(images):
        return (radon.fbp(weights * radon.views(radon.spectra(images))) * slices.detach()).sum()

    measured(slices).backward()
    assert (slices.grad * other).sum().item() == pytest.approx(measured(other).item(), rel=1e-3)
