import itertools

import pytest
import torch

from ganforge.config.spec import Spec
from models_search.families.transgan.attention import Attention, attend_padded
from models_search.families.transgan.transformer import BlockStyle, TransformerBlock
from models_search.registry import build_discriminator, build_generator


def by_definition(layer, x, side):
    """Attention over the whole grid, with pairs in different windows masked out."""
    w, heads = layer.window, layer.heads
    y, col = torch.tensor(list(itertools.product(range(side), repeat=2))).T
    together = (y[:, None] // w == y // w) & (col[:, None] // w == col // w)
    index = (y[:, None] - y + w - 1) * (2 * w - 1) + col[:, None] - col + w - 1
    bias = layer.relative_position_bias_table[index * together].permute(2, 0, 1)
    q, k, v = layer.qkv(x).reshape(len(x), side**2, 3, heads, -1).unbind(2)
    scores = torch.einsum("nqhd,nkhd->nhqk", q, k) / q.shape[-1] ** 0.5 + bias
    weights = scores.masked_fill(~together, -torch.inf).softmax(-1)
    return layer.proj(torch.einsum("nhqk,nkhd->nqhd", weights, v).flatten(2))


@pytest.mark.parametrize(("side", "window", "batch"), [(3, 3, 2), (6, 2, 2), (6, 3, 2), (16, 16, 3)])
def test_attention_matches_its_definition_to_second_order(side, window, batch):
    torch.manual_seed(0)
    layer = Attention(4, 2, window, noisy=False).double()
    torch.nn.init.normal_(layer.relative_position_bias_table)
    x = torch.randn(batch, side**2, 4, dtype=torch.double, requires_grad=True)
    inputs, results = (x, *layer.parameters()), []
    for output in (layer(x), by_definition(layer, x, side)):
        first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        results.append((output, first, torch.autograd.grad(first[0].square().sum(), inputs)))
    torch.testing.assert_close(*results)
    with torch.no_grad():  # The fused kernel.
        torch.testing.assert_close(layer(x), results[1][0])


@pytest.mark.parametrize("width", [4, 8, 12])
def test_padding_the_heads_for_a_gpus_kernels_changes_no_output_or_gradient(width):
    shapes = [(2, 3, 5, width)] * 3 + [(1, 3, 5, 5)]
    q, k, v, bias = inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    outputs = (attend_padded(*inputs), (q @ k.mT / width**0.5 + bias).softmax(-1) @ v)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sin().sum(), inputs)) for y in outputs])


def test_noise_is_one_value_per_token_even_in_eval_mode():
    noisy, quiet = Attention(4, 2, None, noisy=True).eval(), Attention(4, 2, None, noisy=False)
    quiet.load_state_dict(noisy.state_dict(), strict=False)
    torch.nn.init.constant_(noisy.noise_strength_1, 0.5)
    x = torch.randn(2, 5, 4)
    torch.manual_seed(0)
    expected = quiet(x + 0.5 * torch.randn(2, 5, 1))
    torch.manual_seed(0)
    torch.testing.assert_close(noisy(x), expected)


def test_computing_the_class_token_alone_changes_nothing():
    block, x = TransformerBlock(8, None, BlockStyle(2, 4, "ln", "gelu", 0.0)), torch.randn(2, 5, 8)
    torch.testing.assert_close(block(x, queries=1), block(x)[:, :1])


def test_a_discriminator_without_norms_scales_both_terms_of_each_sum():
    settings = Spec(dis_model="ViT_custom_rp", df_dim=16, d_depth=1, d_norm="none")
    block, x = build_discriminator(settings).blocks_2[0], torch.randn(2, 16, 16)
    middle = (x + block.attn(x)) / 2**0.5
    torch.testing.assert_close(block(x), (middle + block.mlp(middle)) / 2**0.5)


@pytest.mark.parametrize(("depth", "windows"), [("1", [64]), ("1,1,1,1", [8, 16, 32, 8])])
def test_only_stages_wider_than_the_limit_use_windows(depth, windows):
    sizes = {"img_size": 64, "bottom_width": windows[0], "gf_dim": 256, "g_window_size": windows[-1]}
    with torch.device("meta"):
        generator = build_generator(Spec(gen_model="ViT_custom_rp", g_depth=depth, **sizes))
    assert [layer.window for layer in generator.modules() if isinstance(layer, Attention)] == windows
