"""R3GAN, StyleGAN2 and FastGAN, against their papers' counts and formulas."""

import json
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ganforge.config.resolve import resolve
from ganforge.config.spec import DEFAULTS
from ganforge.generator import GeneratorInterface
from ganforge.size import Size
from ganforge.storage.design import architecture
from ganforge.tasks.unconditional.stored import open_generator
from models_search.families.fastgan import fastgan
from models_search.families.r3gan import r3gan
from models_search.families.stylegan2 import stylegan2
from models_search.registry import build_discriminator, build_generator
from tests.training.helpers import words

FAMILIES = ["r3gan", "stylegan2", "fastgan"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def networks(**flags):
    spec = resolve(flags)
    return build_generator(spec), build_discriminator(spec)


def shaken(network):
    """Move every parameter, so that none hides a mistake by being zero or one."""
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ({"config": "r3gan-ffhq64"}, [22_429_824, 22_381_440]),
        ({"config": "r3gan", "n_classes": 10}, [20_781_952, 21_280_512]),
        # NVIDIA's configuration F, for FFHQ.
        ({"config": "stylegan2-ada", "img_size": 1024, "mapping_layers": 8}, [30_370_060, 29_012_513]),
    ],
)
def test_full_size_networks_have_the_published_parameter_counts(flags, counts):
    with torch.device("meta"):
        assert [sum(p.numel() for p in network.parameters()) for network in networks(**flags)] == counts


def test_r3gans_blocks_start_as_identities_scaled_by_the_depth():
    generator, _ = networks(gen_model="r3gan")
    blocks, x = [m for m in generator.modules() if isinstance(m, r3gan.Bottleneck)], torch.randn(1, 64, 4, 4)
    assert len(blocks) == 8 and all(torch.equal(block(x), x) for block in blocks)
    found = [blocks[0].branch[n].weight.std().item() for n in (0, 2)]
    gain = math.sqrt(2 / 1.04) / 8**0.25
    assert found == pytest.approx([gain / math.sqrt(64), gain / math.sqrt(16 * 9)], rel=0.03)


def blurred(x, padding):
    taps = torch.tensor([1.0, 3, 3, 1])
    return F.conv2d(x.flatten(0, 1)[:, None], taps.outer(taps)[None, None] / 64, padding=padding)[
        :, 0
    ].unflatten(0, x.shape[:2])


@pytest.mark.parametrize("up", [False, True])
def test_a_styled_convolution_equals_a_demodulated_kernel_for_each_image(up):
    layer = shaken(stylegan2.StyledConv(4, 5, 6, Size(8, 8), up=up))
    x, w, noise = torch.randn(3, 4, *[4 if up else 8] * 2), torch.randn(3, 6), torch.randn(3, 1, 8, 8)
    kernels = layer.weight * (w @ layer.affine.weight.T / 6**0.5 + layer.affine.bias)[:, None, :, None, None]
    kernels = F.normalize(kernels, dim=(2, 3, 4))
    if up:
        sparse = torch.zeros(3, 4, 7, 7)
        sparse[..., ::2, ::2] = x
        y = 4 * blurred(
            torch.stack([F.conv2d(a, k.flip(2, 3), padding=2) for a, k in zip(sparse, kernels, strict=True)]),
            1,
        )
    else:
        y = torch.stack([F.conv2d(a, k, padding=1) for a, k in zip(x, kernels, strict=True)])
    expected = 2**0.5 * F.leaky_relu(y + layer.noise.strength * noise + layer.bias, 0.2)
    torch.testing.assert_close(layer(x, w, iter([noise])), expected)


def test_an_image_is_drawn_by_a_modulated_kernel_that_is_not_demodulated():
    layer, x, w = shaken(stylegan2.ToRgb(4, 3, 9)), torch.randn(2, 4, 5, 5), torch.randn(2, 9)
    scales = w @ layer.affine.weight.T / 3 + layer.affine.bias
    expected = F.conv2d(x * scales[..., None, None], layer.weight[..., None, None] / 2, layer.bias)
    torch.testing.assert_close(layer(x, w), expected)


def test_a_stage_of_stylegan2s_discriminator_equals_its_definition():
    stage, x = shaken(stylegan2.DownStage(4, 5, shortcut=True)), torch.randn(2, 4, 8, 8)

    def layer(x, conv, **options):
        return 2**0.5 * F.leaky_relu(F.conv2d(x, conv.weight / 6, conv.bias, **options), 0.2)

    branch = layer(blurred(layer(x, stage.branch[0], padding=1), 2), stage.branch[2], stride=2)
    shortcut = F.conv2d(blurred(x, 1), stage.skip[1].weight / 2, stride=2)
    torch.testing.assert_close(stage(x), (branch + shortcut) / 2**0.5)


def test_each_style_reaches_its_own_layers():
    generator, used = networks(gen_model="stylegan2", img_size=16, gf_dim=4, latent_dim=3)[0], []
    for layer in generator.modules():
        if isinstance(layer, stylegan2.StyledConv | stylegan2.ToRgb):
            layer.affine.register_forward_pre_hook(lambda _, given: used.append(given[0][0, 0].item()))
    generator(torch.zeros(1, 3), styles=torch.arange(6.0).view(1, 6, 1).expand(1, 6, 3))
    assert used == [0, 1, 1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize(
    ("family", "sides"), [("stylegan2", [4, 8, 8, 16, 16, 32, 32]), ("fastgan", [8, 8, 32, 32])]
)
def test_every_noise_map_changes_its_own_image_alone(family, sides):
    network = shaken(networks(gen_model=family, gf_dim=2, latent_dim=3)[0]).eval()
    generator = GeneratorInterface(network, 3)
    assert generator.noise_shapes == [(1, side, side) for side in sides]
    inputs = generator.inputs(range(2), seed=0)
    noise = [layer.requires_grad_() for layer in inputs.noise]
    assert all(g[0].any() and not g[1].any() for g in torch.autograd.grad(generator(inputs)[0].sum(), noise))


def test_fastgan_has_the_published_widths_gates_and_logits():
    with torch.device("meta"):
        generator, discriminator = networks(config="fastgan", img_size=512)
        assert [s.shape for s in discriminator(generator(torch.empty(2, 256)))] == [(2, 25)] * 2

    def links(network):
        return [
            (4 * gate.pool, gate.layers[0].in_channels, gate.layers[0].out_channels) for gate in network.gates
        ]

    assert [stage[-1].norm.num_features // 2 for stage in generator.stages] == [
        512,
        256,
        128,
        128,
        64,
        32,
        16,
    ]
    assert links(generator) == [(4, 1024, 128), (8, 512, 64), (16, 256, 32), (32, 128, 16)]
    assert links(discriminator) == [(256, 16, 128), (128, 32, 256), (64, 64, 512)]
    assert discriminator.small_size == (128, 128)


def test_fastgans_decoders_aim_for_the_image_and_for_the_quadrant_that_they_are_shown():
    discriminator = networks(gen_model="fastgan", img_size=64, df_dim=1, d_reconstruction=3.0)[1]
    discriminator.decoders = nn.ModuleList(
        nn.Sequential(d, nn.Threshold(9, 0)) for d in discriminator.decoders
    )
    maps, shown, losses = [], [], []
    discriminator.stages[-1].register_forward_pre_hook(lambda _, given: maps.extend(given[0]))
    discriminator.decoders[2].register_forward_pre_hook(lambda _, given: shown.extend(given[0]))
    levels = torch.rand(24, 1, 2, 2)
    discriminator(F.interpolate(levels, 64).expand(-1, 3, -1, -1), losses=losses)

    places = [
        next(
            (y, x)
            for y in (0, 1)
            for x in (0, 1)
            if torch.equal(whole[:, 8 * y : 8 * y + 8, 8 * x : 8 * x + 8], part)
        )
        for whole, part in zip(maps, shown, strict=True)
    ]
    assert len(set(places)) == 4
    parts = torch.stack([level[0][place] for level, place in zip(levels, places, strict=True)])
    torch.testing.assert_close(losses, [3 * each.square().mean() for each in (levels, levels, parts)])


def test_spectral_norm_before_batch_norm_would_change_nothing():
    plain, normalized, x = fastgan.Unit(4, 3), fastgan.Unit(4, 3), torch.randn(4, 4, 8, 8)
    normalized.load_state_dict(plain.state_dict())
    nn.utils.parametrizations.spectral_norm(normalized.conv)
    torch.testing.assert_close(plain(x), normalized(x), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_diagram_has_a_box_for_each_side(family):
    spec = resolve({"gen_model": family, "img_size": 96})
    for diagram in spec.task.diagrams(architecture(spec), DEFAULTS):
        text = " ".join(line for box in diagram.boxes for line in box.lines)
        assert all(f"{side}×{side}×" in text for side in (12, 24, 48))


# An .onnx file is converted from the program that a .pt2 file holds, so it tests both.
@pytest.mark.parametrize(
    ("family", "out"),
    [
        *[("r3gan", "G.pt2"), ("stylegan2", "G.pt2"), ("fastgan", "G.onnx")],
        ("conv_gen --stage_norm modulated --stage_upsampling nearest --last_activation linear", "G.onnx"),
    ],
)
def test_a_trained_generator_exports(cli, tiny_images, family, out):
    flags = f"--gen_model {family} --img_size 8 --gf_dim 2 --max_iter 2 --g_lr 0.05 --json"
    run = json.loads(cli("train", *words(tiny_images, flags)).out)["run_dir"]
    cli("export", "--load_path", run, "--out", out)
    generator = open_generator({"load_path": run, "device": "cpu"}).generator
    inputs = generator.inputs(range(1), seed=0)
    if out == "G.pt2":
        found = torch.export.load(out).module()(inputs.latent)
    else:
        (found,) = (
            pytest.importorskip("onnxruntime").InferenceSession(out).run(None, {"z": inputs.latent.numpy()})
        )
    np.testing.assert_allclose(found, generator(inputs), atol=1e-4)
