"""The networks against the papers' descriptions, and against plain rewritings of their formulas."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from cbctmar.networks.attention import TransformerLayer
from cbctmar.networks.chords import BOW, LINE, PATCH, describe
from cbctmar.networks.mpn import MaskPyramidNetwork
from cbctmar.networks.paper_unet import PaperUnet
from cbctmar.networks.swin import NeighbourhoodEmbedding, SwinCnn
from cbctmar.networks.vit import VitCnn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_unet_has_the_papers_layers():
    network = PaperUnet()
    convolutions = [
        (m.in_channels, m.out_channels) for m in network.encoder.modules() if type(m) is nn.Conv2d
    ]
    widths = [1, 16, 16, 32, 32, 64, 64, 128, 128, 256, 256]
    assert convolutions == list(itertools.pairwise(widths))
    assert len(network.decoder) == 4 and network.head.kernel_size == (1, 1)
    convolution = network.encoder[0][0]
    x = torch.rand(2, 1, 9, 7)
    expected = nn.InstanceNorm2d(16)(convolution(x).relu())
    torch.testing.assert_close(network.encoder[0][:3](x), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (5, 70), (37, 47)])
def test_the_unet_takes_any_size_and_ignores_the_views_scale(shape):
    network, views = PaperUnet(channels=2), torch.rand(2, 1, *shape) + 0.1
    assert network(views).shape == views.shape
    torch.testing.assert_close(network(views * torch.tensor([4.0, 0.5]).view(2, 1, 1, 1)), network(views))


def test_the_swin_has_the_papers_stages():
    network = SwinCnn(embedding="neighbourhood")
    assert network.positions.shape == (1, 128, 128, 128)
    assert [[layer.shift for layer in stage] for stage in network.stages] == [[0, 4], [0, 4] * 2, [0, 4] * 3]
    sizes = [(s[0].projection.in_features, s[0].attention.heads, s[0].window) for s in network.stages]
    assert sizes == [(128, 8, 8), (256, 16, 8), (512, 32, 8)]
    assert [(e.patch, e.window) for e in network.embeddings] == [(4, 16), (8, 16), (16, 16)]


@pytest.mark.parametrize("shift", [0, 2])
def test_shifted_windows_equal_masked_attention_over_the_whole_grid(shift):
    layer = TransformerLayer(8, heads=2, side=8, expansion=2, window=4, shift=shift)
    nn.init.normal_(layer.relative_bias)
    places = torch.cartesian_prod(torch.arange(8), torch.arange(8))
    window = (places - shift).div(4, rounding_mode="floor")
    offset = (places[:, None] - places + 3).clamp(0, 6)
    bias = layer.relative_bias.view(2, 7, 7)[:, offset[..., 0], offset[..., 1]]
    bias = bias.masked_fill((window[:, None] != window).any(-1), -torch.inf)

    tokens = torch.randn(3, 8, 8, 8)
    flat = tokens.flatten(1, 2)
    query, key, value = layer.attention.qkv(layer.norm(flat)).view(3, 64, 3, 2, 4).permute(2, 0, 3, 1, 4)
    attended = nn.functional.scaled_dot_product_attention(query, key, value, bias)
    flat = flat + layer.projection(attended.transpose(1, 2).flatten(2))
    torch.testing.assert_close(layer(tokens).flatten(1, 2), flat + layer.mlp(flat))


def test_the_neighbourhood_embedding_is_equation_2():
    embedding = NeighbourhoodEmbedding(1, 6, 4, heads=1, window=4)
    image, mask = torch.rand(1, 1, 32, 32), torch.zeros(1, 1, 32, 32)
    mask[..., 5, 19:22] = 1
    result = embedding(image, mask)[0]
    assert result.any(-1).nonzero().tolist() == [[1, 4], [1, 5]]

    tokens = (embedding.patches(image)[0, :4, 4:] + embedding.positions[0]).flatten(0, 1)
    query, key, value = embedding.attention.qkv(tokens).chunk(3, dim=1)
    has_metal = mask[0, 0, :16, 16:].reshape(4, 4, 4, 4).amax((1, 3)).reshape(16, 1)
    metal_attention = has_metal @ torch.ones(1, 16)
    expected = (metal_attention * (query @ key.T / 6**0.5).softmax(1)) @ value
    torch.testing.assert_close(result[:4, 4:].flatten(0, 1), expected)


SLIM = {"tile": 32, "channels": 8, "heads": 2, "decoder": [8] * 5}
SLIM_MPN = {"tile": 32, "encoder": [8] * 5, "decoder": [8] * 5}


@pytest.mark.parametrize(
    "make",
    [
        lambda: MaskPyramidNetwork(**SLIM_MPN),
        lambda: MaskPyramidNetwork(**SLIM_MPN, gated=True),
        lambda: VitCnn(**SLIM, depth=2),
        *(lambda kind=kind: SwinCnn(**SLIM, embedding=kind) for kind in ("none", "self", "neighbourhood")),
    ],
    ids=["mpn", "gated", "vit", "swin", "se", "ne"],
)
def test_the_papers_inpainters_see_only_the_surroundings_and_use_every_weight(make):
    network, views = make(), 3 * torch.rand(2, 1, 32, 32)
    mask = torch.zeros(2, 1, 32, 32, dtype=torch.bool)
    mask[..., 10:20, 4:9] = True
    filled = network(views, mask)
    assert torch.equal(filled[~mask], views[~mask]) and filled.min() >= 0
    assert torch.equal(network(views + 7 * mask, mask), filled)
    filled.sum().backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


def vertical_guesses(view, place):
    trace = np.zeros(view.shape, bool)
    trace[place] = True
    cues, guesses = describe(view, trace, np.argwhere(trace))
    assert np.abs(cues).max() < 10
    return guesses[..., 0].T


def test_chords_carry_an_edge_through_a_trace_and_follow_a_curve():
    """The views are whole, so a guess is right when it adds nothing."""
    row, column = np.mgrid[:64, :64].astype(np.float32)
    edge, dome = np.tanh((column - 30) / 6), 2 - ((row - 30) / 30) ** 2
    for place in (np.s_[24:36, 20:44], np.s_[40:, 20:44]):
        assert np.abs(vertical_guesses(edge, place)[LINE]).max() < 0.01
    on_dome = vertical_guesses(dome, np.s_[24:36, 20:44])
    assert np.abs(on_dome[LINE] + on_dome[BOW]).mean() < 0.25 * np.abs(on_dome[LINE]).mean()
    on_both = vertical_guesses(edge + dome, np.s_[24:36, 20:44])
    assert np.abs(on_both[PATCH]).max() < 0.01 < np.abs(on_both[LINE]).mean()
