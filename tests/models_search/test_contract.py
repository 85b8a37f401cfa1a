"""What every built-in network promises."""

import copy
import json

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from ganforge.config.catalog import models
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.size import Size
from models_search.families.autogan import AUTOGAN
from models_search.families.dag import ADVERSARIAL_NAS_G, EAGAN_G
from models_search.layers.conditioning import class_tables
from models_search.registry import build_discriminator, build_generator, measure

VIT_G, VIT_D = "ViT_custom_rp", "ViT_custom_scale2_rp_noise"
SMALL_VIT = {"g_depth": "1,1,1", "d_depth": 1, "g_heads": 2, "d_heads": 2, "window_above": 8}
SMALL_VIT |= {"gf_dim": 64, "df_dim": 8, "g_window_size": 2, "d_window_size": 2, "patch_size": 2}
OTHER_STAGES = {
    "stage_activation": "relu",
    "stage_norm": "group,none",
    "stage_upsampling": "shuffle,bilinear",
}
# Each pair is a generator, a discriminator and their settings.
PAIRS = {
    "deconv cells": ("shared_gan", "shared_gan", {"arch": (0, 1, 2, 1, 0, 2, 2, 0, 1, 1, 1, 2, 1, 3)}),
    "resize cells": ("shared_gan", "conv_dis", {"arch": (0, 0, 0, 1, 0, 2, 1, 1, 1, 0, 1, 0, 0, 2)}),
    "a": ("autogan_cifar10_a", "conv_dis", {"d_block": "pooled", "d_extra_blocks": 1}),
    "b": ("autogan_cifar10_b", "conv_dis", {"d_block": "residual", "d_extra_blocks": 1, "d_readout": "sum"}),
    "c": ("autogan_cifar10_c", "autogan_cifar10_c", {"g_spectral_norm": True}),
    "dcgan": ("dcgan", "dcgan", {"g_spectral_norm": True}),
    "sngan": ("sngan", "sngan", {}),
    "eagan": ("dag_gan", "dag_gan", {"arch": EAGAN_G}),
    "adversarial nas": (
        "dag_gan",
        "dag_gan",
        {"arch": ADVERSARIAL_NAS_G, "dis_arch": (2, 3, 4, 5, 6, 1, 5) * 3},
    ),
    "vit": (VIT_G, VIT_D, SMALL_VIT),
    "vit bn": (VIT_G, VIT_G, SMALL_VIT | {"g_norm": "bn", "d_norm": "bn", "dropout": 0.1}),
    "vit in": (VIT_G, VIT_D, SMALL_VIT | {"g_norm": "in", "d_norm": "in", "g_spectral_norm": True}),
    "vit none": (VIT_G, VIT_D, SMALL_VIT | {"g_norm": "pn", "d_norm": "none", "latent_norm": True}),
    "r3gan": ("r3gan", "r3gan", {"gf_dim": 12, "df_dim": 12, "taper_from": 8}),
    "stylegan2": ("stylegan2", "stylegan2", {"gf_dim": 12, "df_dim": 12, "taper_from": 8}),
    "fastgan": ("fastgan", "fastgan", {}),
    "conv_gen": ("conv_gen", "conv_dis", {"stage_blocks": (1, 0), "stage_upsampling": "nearest,transposed"}),
    "conv_gen modulated": ("conv_gen", "conv_dis", {"stage_norm": "modulated", "stage_blocks": (1, 0)}),
    "conv_gen relu": ("conv_gen", "conv_dis", OTHER_STAGES | {"g_spectral_norm": True}),
}
WITHOUT_TANH = (VIT_G, "r3gan", "stylegan2")
# These add a stage for each doubling, from any side of 4 to 7.
DEEPENING = ["r3gan", "stylegan2", "fastgan", "conv_gen"]
# It needs a backbone's weights, and has a suite of its own.
TESTED_APART = {"projected"}
every_pair = pytest.mark.parametrize("pair", PAIRS)


def settings_for(pair, size=16, channels=3):
    generator, discriminator, extra = PAIRS[pair]
    common = {"latent_dim": 7, "gf_dim": 4, "df_dim": 4, "d_spectral_norm": True}
    bottom_width = Size.of(size).width // (4 if generator == VIT_G else 8)
    return Spec(
        gen_model=generator,
        dis_model=discriminator,
        img_size=size,
        channels=channels,
        bottom_width=bottom_width,
        **common | extra,
    )


def build(settings):
    torch.manual_seed(0)
    return build_generator(settings), build_discriminator(settings)


def scores_of(discriminator, images, **label):
    """All of a discriminator's outputs, side by side."""
    outputs = discriminator(images, **label)
    return outputs if torch.is_tensor(outputs) else torch.cat(outputs, 1)


def own_loss(discriminator, images, **label):
    losses = []
    if getattr(discriminator, "self_supervised", False):
        discriminator(images.detach(), losses=losses, **label)
    return sum(losses)


def test_the_suite_covers_every_built_in_model():
    assert {name for pair in PAIRS.values() for name in pair[:2]} == set(models()) - TESTED_APART


@pytest.mark.parametrize(
    ("pair", "size", "channels"),
    [
        *((pair, *shape) for pair in PAIRS for shape in [(16, 4), (32, 3), (48, 1), (128, 1)]),
        *((pair, "48x32", 4) for pair in PAIRS if not pair.startswith("vit")),
        *((pair, *shape) for pair in DEEPENING for shape in [(28, 1), ("64x96", 3)]),
    ],
)
def test_networks_take_every_size_and_use_all_their_parameters(pair, size, channels):
    generator, discriminator = build(settings_for(pair, size, channels))
    images = generator(torch.randn(2, 7))
    scores = scores_of(discriminator, images)
    patches = 2 * {28: 11 * 11, 48: 9 * 9, "48x32": 9 * 5, "64x96": 5 * 9}.get(size, 5 * 5)
    assert images.shape == (2, channels, *{"48x32": (32, 48), "64x96": (96, 64)}.get(size, (size, size)))
    assert scores.shape == (2, patches if pair == "fastgan" else 1)
    assert images.is_contiguous()
    assert PAIRS[pair][0] in WITHOUT_TANH or images.abs().max() <= 1
    (scores.square().sum() + own_loss(discriminator, images)).backward()
    for network in (generator, discriminator):
        assert network.uses_all_parameters
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("pair", DEEPENING)
def test_deepening_networks_reach_512_px_with_a_stage_for_each_doubling(pair):
    generator, discriminator = build(settings_for(pair, 512).replace(gf_dim=1, df_dim=1))
    with torch.no_grad():
        images = generator(torch.randn(2, 7))
        assert images.shape == (2, 3, 512, 512) and scores_of(discriminator, images).isfinite().all()
    assert len(generator.stages) == len(build(settings_for(pair, 16))[0].stages) + 5


@every_pair
def test_a_gradient_penalty_trains_the_discriminator(pair):
    _, discriminator = build(settings_for(pair))
    # A branch that starts at zero passes no gradient back until it has moved.
    for weight in (p for p in discriminator.parameters() if p.dim() == 4 and not p.any()):
        torch.nn.init.normal_(weight)
    images = torch.randn(2, 3, 16, 16, requires_grad=True)
    with sdpa_kernel(SDPBackend.MATH):
        (gradient,) = torch.autograd.grad(scores_of(discriminator, images).sum(), images, create_graph=True)
    (
        gradient.square().sum() + 0 * scores_of(discriminator, images).sum() + own_loss(discriminator, images)
    ).backward()
    assert all(p.grad.abs().sum() > 0 for p in discriminator.parameters() if p.dim() == 4)


@every_pair
def test_per_sample_is_set_exactly_where_scores_ignore_the_rest_of_the_batch(pair):
    _, discriminator = build(settings_for(pair))
    images = torch.randn(4, 3, 16, 16)
    apart = scores_of(copy.deepcopy(discriminator), images[:2])
    independent = torch.allclose(scores_of(discriminator, images)[:2], apart, rtol=1e-4, atol=1e-5)
    assert getattr(discriminator, "per_sample", False) == independent


@every_pair
def test_networks_train_under_autocast(pair):
    generator, discriminator = build(settings_for(pair))
    with torch.autocast("cpu", torch.bfloat16):
        images = generator(torch.randn(2, 7))
        loss = scores_of(discriminator, images).float().square().sum() + own_loss(discriminator, images)
    loss.backward()
    assert all(p.grad.isfinite().all() for p in (*generator.parameters(), *discriminator.parameters()))


@every_pair
def test_a_state_dict_holds_everything_that_decides_the_output(pair):
    generator, _ = build(settings_for(pair))
    z = torch.randn(3, 7)
    generator(z)
    other = build_generator(settings_for(pair))
    other.load_state_dict(generator.state_dict())
    assert torch.equal(other.eval()(z), generator.eval()(z))


@every_pair
def test_parameters_are_contiguous_as_fused_optimizers_and_flat_buffers_assume(pair):
    assert all(p.is_contiguous() for network in build(settings_for(pair)) for p in network.parameters())


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if not pair.startswith("vit")])
def test_with_classes_a_label_reaches_its_own_image_and_score_through_its_own_rows(pair):
    # At four channels, all of a discriminator's last ReLUs may be dead.
    generator, discriminator = build(settings_for(pair).replace(n_classes=5, df_dim=12))
    for parameter in (*generator.parameters(), *discriminator.parameters()):
        parameter.data += 0.1 * torch.randn_like(parameter)  # Some start at zero.
    z, label, other = torch.randn(3, 7), torch.tensor([0, 3, 3]), torch.tensor([0, 3, 1])
    with torch.autocast("cpu", torch.bfloat16):
        images = generator(z, label=label)
        scores = scores_of(discriminator, images, label=label)
        (scores.float().square().sum() + own_loss(discriminator, images, label=label)).backward()
    for network in (generator, discriminator):
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    tables = [p for name, p in generator.named_parameters() if name in class_tables(generator, 5)]
    assert torch.cat([table.grad for table in tables], 1).any(1).tolist() == [True, False, False, True, False]
    assert class_tables(discriminator, 5)

    generator.eval(), discriminator.eval()
    images = generator(z, label=label)
    assert (images != generator(z, label=other)).flatten(1).any(1).tolist() == [False, False, True]
    first, second = (scores_of(discriminator, images, label=each) for each in (label, other))
    assert (first != second).any(1).tolist() == [False, False, True]


@pytest.mark.parametrize("pair", ["r3gan", "stylegan2", "fastgan"])
def test_with_classes_a_discriminator_still_gives_several_outputs(pair):
    _, discriminator = build(settings_for(pair).replace(n_classes=5, d_outputs=3))
    scores = scores_of(discriminator, torch.randn(2, 3, 16, 16), label=torch.tensor([0, 4]))
    assert scores.shape == (2, 6 if pair == "fastgan" else 3)


class DeviceLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.devices = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if torch.is_tensor(result):
            self.devices.add(result.device.type)
        return result


@pytest.mark.parametrize("pair", ["deconv cells", "b", "dcgan", "eagan", "vit", *DEEPENING])
def test_every_tensor_is_made_on_the_networks_device(pair):
    generator, discriminator = (network.to("meta") for network in build(settings_for(pair)))
    z = torch.empty(2, 7, device="meta")
    with DeviceLog() as log:
        discriminator(images := generator(z))
        own_loss(discriminator, images)
    assert log.devices == {"meta"}


@pytest.mark.parametrize("pair", ["a", "dcgan", "eagan", "vit", *DEEPENING])
def test_a_generator_measures_the_same_on_the_meta_device(pair):
    with torch.device("meta"):
        empty = build_generator(settings_for(pair))
    assert measure(empty, 7) == measure(build_generator(settings_for(pair)), 7)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("autogan_cifar10_a_D", "autogan_cifar10_a"),
        *((f"{model}_G", model) for model in AUTOGAN),
        (f"transgan_{VIT_G}_G", VIT_G),
        (f"transgan_{VIT_D}_D", VIT_D),
        ("transgan_stl_G", VIT_G),
        ("transgan_stl_D", VIT_D),
    ],
)
def test_full_size_networks_have_upstreams_tensors(shared, name, model):
    upstream = json.loads((shared / "upstream" / "shapes" / f"{name}.json").read_text())
    settings = Spec(gen_model=model, dis_model=model, **upstream["flags"])
    with torch.device("meta"):
        network = (build_generator if name.endswith("G") else build_discriminator)(settings)
    assert sum(p.numel() for p in network.parameters()) == upstream["num_parameters"]
    expected = {key: shape for key, shape in upstream["state_dict"].items() if "position_index" not in key}
    assert {key: list(value.shape) for key, value in network.state_dict().items()} == expected


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        (Spec(gen_model="dcgan", dis_model="dcgan", img_size=64, latent_dim=100), [3_576_704, 2_765_568]),
        (Spec(gen_model="sngan", dis_model="sngan", gf_dim=256, df_dim=128), [4_276_739, 1_053_824]),
        (Spec(arch=AUTOGAN["autogan_cifar10_a"], gf_dim=256, df_dim=128), [4_405_251, 1_053_824]),
    ],
    ids=["dcgan", "sngan", "shared_gan"],
)
def test_baselines_have_their_usual_parameter_counts(settings, counts):
    with torch.device("meta"):
        assert [sum(p.numel() for p in network.parameters()) for network in build(settings)] == counts


@pytest.mark.parametrize(
    ("pair", "change", "message"),
    [
        ("a", {"img_size": 32}, "Set --bottom_width 4"),
        ("eagan", {"img_size": 28}, "--img_size that is a multiple of 8"),
        ("vit", {"g_depth": "1,1"}, "Set --bottom_width 8"),
        ("dcgan", {"img_size": 15}, "dcgan needs an --img_size that is a multiple of 2"),
        ("r3gan", {"img_size": 15}, "r3gan needs an --img_size that is a multiple of 2"),
        ("fastgan", {"img_size": 12}, "multiple of 4 and at least 16"),
        ("deconv cells", {"arch": None}, "needs --arch with 14 integers"),
        ("deconv cells", {"grow_steps": (3, 1)}, "--grow_steps takes two epochs"),
        ("a", {"grow_steps": (1, 2)}, "--dis_model conv_dis cannot grow"),
        ("vit", {"n_classes": 3}, f"--gen_model {VIT_G} cannot be conditioned"),
        ("vit", {"img_size": "32x16"}, "only square images"),
        ("eagan", {"img_size": "16x12"}, "multiple of 8 on both sides"),
        ("dcgan", {"img_size": "16x9"}, "at least 8 on both sides, not 16x9"),
        ("vit", {"g_depth": "1;1"}, "--g_depth takes"),
        ("vit", {"gf_dim": 48}, "--gf_dim 48 .* multiple of 32"),
        ("vit", {"df_dim": 12}, "--df_dim 12 .* multiple of 8"),
        ("vit", {"patch_size": 3}, "--patch_size 3"),
        ("vit", {"g_window_size": 3}, "--g_window_size 3"),
    ],
)
def test_settings_that_make_no_network_are_refused_by_flag(pair, change, message):
    with pytest.raises(UserError, match=message):
        build(settings_for(pair).replace(**change))
