"""Objectives against closed forms, with discriminators whose gradients are known."""

import pytest
import torch
from torch import nn

from ganforge.config.spec import Spec
from ganforge.data.batches import Batch
from ganforge.generator import GeneratorInput
from ganforge.objectives.objective import Gan, Update
from ganforge.training.phase import Context
from ganforge.world import World

REAL = torch.tensor([[3.0, 4.0], [0.0, 1.0]]).view(2, 1, 1, 2)


def half_square(images):
    """Its gradient at an image is that image."""
    return images.square().flatten(1).sum(1, keepdim=True) / 2


def update(
    discriminator=half_square, real=REAL, fake=2 * REAL, latent=None, step=0, augment=None, **settings
):
    context = Context(World(), torch.Generator(), Spec(**settings), step)
    gan = Gan(None, discriminator, augment or nn.Identity())
    return Update(gan, context, Batch(real), Batch(fake), GeneratorInput(latent))


def penalty(**settings):
    """What the regularisers add to the hinge loss."""
    plain = {name: value for name, value in settings.items() if name != "regularizers"}
    return (update(**settings).discriminator_objective() - update(**plain).discriminator_objective()).item()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"regularizers": "r1", "r1_gamma": 3}, 3 / 2 * (25 + 1) / 2),
        ({"regularizers": "r2", "r1_gamma": 3}, 3 / 2 * (100 + 4) / 2),
        ({"regularizers": "r2, R1"}, 1 / 2 * (125 + 5) / 2),
        ({"regularizers": "gp", "phi": 2, "fake": REAL}, 10 / 4 * (9 + 1) / 2),
        # The penalty sees augmented images, and differentiates through the augmentation.
        ({"regularizers": "r1", "augment": lambda images: 3 * images}, 81 / 2 * (25 + 1) / 2),
    ],
)
def test_any_loss_takes_penalties_on_each_images_own_gradient(settings, expected):
    assert penalty(**settings) == pytest.approx(expected)


def test_a_lazy_penalty_keeps_its_mean_over_steps():
    lazy = [penalty(regularizers="r1", d_reg_interval=4, step=step) for step in range(8)]
    assert lazy == pytest.approx([4 * penalty(regularizers="r1"), 0, 0, 0] * 2)


def test_a_flat_discriminator_gives_the_penalty_a_finite_gradient():
    flat = nn.Sequential(nn.Flatten(), nn.Linear(2, 1))
    nn.init.zeros_(flat[1].weight)
    update(flat, loss="wgangp").discriminator_objective().backward()
    assert flat[1].weight.grad.isfinite().all()


def test_mode_seeking_compares_halves_and_leaves_out_an_odd_image():
    images, latents = torch.tensor([0.0, 1.0, 99.0]).view(3, 1, 1, 1), torch.tensor([[0.0], [4.0], [7.0]])
    found = update(lambda x: 0 * x, fake=images, latent=latents, loss="wgangp-mode").generator_objective()
    assert found.item() == pytest.approx(1 / (0.25 + 1e-5))


@pytest.mark.parametrize("loss", ["hinge", "standard", "lsgan", "wgangp-eps", "r3gan", "mmd"])
@pytest.mark.parametrize("per_sample", [False, True])
def test_several_outputs_count_equally_whatever_their_sizes(per_sample, loss, monkeypatch):
    monkeypatch.setattr(Update, "_due", lambda update, network: {})

    def two_heads(images):
        return [half_square(images), -images]

    two_heads.per_sample = per_sample
    for objective in (Update.discriminator_objective, Update.generator_objective):
        alone = [objective(update(head, loss=loss)) for head in (half_square, torch.neg)]
        assert objective(update(two_heads, loss=loss)) == pytest.approx(sum(alone) / 2)


@pytest.mark.parametrize("regularizers", [None, "r1,r2"])
def test_a_discriminators_own_loss_is_added_for_real_images_in_its_own_update(regularizers):
    def supervised(images, losses=None):
        if losses is not None:
            losses.append(images.sum())
        return half_square(images)

    supervised.self_supervised = supervised.per_sample = True
    both = [update(network, regularizers=regularizers) for network in (supervised, half_square)]
    assert both[0].discriminator_objective() - both[1].discriminator_objective() == REAL.sum()
    assert both[0].generator_objective() == both[1].generator_objective()
