import pytest
import torch
from torch.nn import functional as F

from ganforge.config.spec import Spec
from models_search.families.autogan import AUTOGAN
from models_search.layers.growth import match_growth
from models_search.registry import build_discriminator, build_generator, set_epoch


def networks(grow_steps=(2, 5), fade_in=2):
    torch.manual_seed(0)
    arch = AUTOGAN["autogan_cifar10_a"]
    settings = Spec(
        arch=arch, gf_dim=4, df_dim=4, latent_dim=3, grow_steps=grow_steps, fade_in=fade_in, init_type="false"
    )
    return build_generator(settings), build_discriminator(settings)


def at(epoch, network):
    set_epoch(network, epoch)
    return network


def double(images):
    return F.interpolate(images, scale_factor=2)


@pytest.mark.parametrize(
    ("grow_steps", "epoch", "side"),
    [((2, 5), 1.9, 8), ((2, 5), 2, 16), ((2, 5), 5, 32), ((0, 5), 0, 16), ((3, 3), 3.5, 32), ((0, 0), 0, 32)],
)
def test_fakes_and_reals_have_the_size_of_their_stage(grow_steps, epoch, side):
    generator, discriminator = networks(grow_steps)
    z = torch.randn(2, 3)
    assert generator(z).shape[-1] == 32
    fakes = at(epoch, generator)(z)
    reals = match_growth(at(epoch, discriminator), torch.randn(2, 3, 32, 32))
    assert fakes.shape == reals.shape == (2, 3, side, side)
    discriminator(fakes).sum().backward()
    for network in (generator, discriminator):
        assert all(p.grad is not None for p in network.parameters()) == (side == 32)
        assert network.uses_all_parameters == (grow_steps == (0, 0))


def test_a_new_stage_fades_in_linearly_from_the_old_one():
    generator, discriminator = networks()
    z, reals = torch.randn(2, 3), torch.randn(2, 3, 32, 32)
    half = F.avg_pool2d(reals, 2)

    old, new = double(at(4.9, generator)(z)), at(7, generator)(z)
    torch.testing.assert_close(at(5.5, generator)(z), 0.75 * old + 0.25 * new)
    old, new = at(4.9, discriminator)(half), at(7, discriminator)(reals)
    torch.testing.assert_close(at(5.5, discriminator)(reals), 0.75 * old + 0.25 * new)
    torch.testing.assert_close(match_growth(discriminator, reals), 0.75 * double(half) + 0.25 * reals)


def test_without_a_fade_a_stage_arrives_whole():
    generator, _ = networks(fade_in=0)
    z = torch.randn(2, 3)
    assert torch.equal(at(5, generator)(z), at(50, generator)(z))


def test_other_discriminators_see_real_images_unchanged():
    reals = torch.randn(2, 3, 32, 32)
    assert match_growth(at(0, build_discriminator(Spec(dis_model="conv_dis", df_dim=2))), reals) is reals
