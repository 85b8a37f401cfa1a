"""The modulated norm, against its formula, and the generator that `auto` builds from it."""

import torch

from ganforge.config.resolve import resolve
from models_search.layers.modulation import ModulatedNorm
from models_search.registry import build_generator


def test_each_pixel_is_normalised_and_then_takes_its_images_scale_and_shift():
    torch.manual_seed(0)
    norm, x, style = ModulatedNorm(5, 6), 7 * torch.randn(3, 6, 4, 2), 10 * torch.randn(3, 5)
    scale, shift = (style @ norm.weight.T + norm.bias).view(3, 2, 6, 1, 1).unbind(1)
    torch.testing.assert_close(
        norm(x, style), x / x.square().mean(1, keepdim=True).sqrt() * (1 + scale) + shift
    )


def test_a_modulated_generator_draws_a_latent_alike_in_any_batch_and_every_norm_gets_the_style():
    flags = {"gen_model": "conv_gen", "stage_norm": "modulated", "stage_blocks": (1,), "img_size": 16}
    generator, z = build_generator(resolve(flags | {"gf_dim": 4, "latent_dim": 8})), torch.randn(4, 8)
    images = generator.train()(z)
    torch.testing.assert_close(images[:1], generator.eval()(z[:1]))
    images.square().sum().backward()
    norms = [layer for layer in generator.modules() if isinstance(layer, ModulatedNorm)]
    assert len(norms) == 4 and all(each.weight.grad.any() for each in (*norms, generator.to_style[0]))


def test_a_linear_output_learns_beyond_the_range_and_is_clamped_for_use():
    generator = build_generator(
        resolve({"gen_model": "conv_gen", "img_size": 8, "last_activation": "linear"})
    )
    bias, z = generator.stages[-1][-1].bias, torch.randn(2, 64)
    torch.nn.init.constant_(bias, 20)
    generator(z).mean().backward()
    torch.testing.assert_close(bias.grad, torch.full((3,), 1 / 3))
    assert generator.eval()(z).eq(1).all()
