"""The phases and the engine together, against a training loop written out plainly."""

import copy

import pytest
import torch
from torch.nn.functional import relu, softplus

from ganforge.data.batches import Batches
from ganforge.data.sources import open_dataset
from ganforge.seeds import derive_seed
from tests.training.helpers import MLP, TRANSFORMER, engine_for, trained, weights


def slope(discriminator, images):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(discriminator(images).sum(), images, create_graph=True)[0].flatten(1)


# The papers' formulas, of the real and the fake scores.
CRITIC = {
    "hinge": lambda r, f: relu(1 - r) + relu(1 + f),
    "standard": lambda r, f: -r.sigmoid().log() - (1 - f.sigmoid()).log(),
    "lsgan": lambda r, f: (r - 1) ** 2 + f**2,
    "wgangp-eps": lambda r, f: f - r + 0.001 * r.mean() ** 2,
    "r3gan": lambda r, f: softplus(f - r),
}
GENERATOR = {
    "standard": lambda r, f: -f.sigmoid().log(),
    "lsgan": lambda r, f: (f - 1) ** 2,
    "r3gan": lambda r, f: softplus(r - f),
}


def spread(values):
    first, second = values.chunk(2)
    return (first - second).abs().mean()


def critic_loss(s, discriminator, real, fake, noise):
    loss = CRITIC.get(s.loss, lambda r, f: f - r)(discriminator(real), discriminator(fake)).mean()
    if s.loss == "r3gan":
        squares = slope(discriminator, real).square().sum(1) + slope(discriminator, fake).square().sum(1)
        return loss + s.r1_gamma / 2 * squares.mean()
    if s.loss.startswith("wgangp"):
        share = torch.rand(len(real), 1, 1, 1, generator=noise)
        norms = slope(discriminator, share * real + (1 - share) * fake).norm(dim=1)
        return loss + 10 / s.phi**2 * ((norms - s.phi) ** 2).mean()
    return loss


def descend(s, network, loss, rate):
    network.zero_grad()
    loss.backward()
    if s.clip_grad:
        torch.nn.utils.clip_grad_norm_(network.parameters(), s.clip_grad)
    torch.optim.SGD(network.parameters(), rate).step()


def plain_loop(spec, generator, discriminator):
    s = spec.args()
    batches, number = Batches(open_dataset(spec.data), s.dis_batch_size, seed=s.random_seed), 0
    for step in range(s.max_iter):
        noise = torch.Generator().manual_seed(derive_seed(s.random_seed, "team", step))
        first_real = batches[number].images
        for critic_step in range(s.n_critic):
            total = 0
            for _ in range(s.accumulated_times):
                real, number = batches[number].images, number + 1
                if s.flip:
                    coins = torch.rand(len(real), generator=noise)
                    real[coins < 0.5] = real[coins < 0.5].flip(3)
                z = torch.randn(s.dis_batch_size, s.latent_dim, generator=noise)
                total += critic_loss(s, discriminator, real, generator(z).detach(), noise)
            left = 1 - s.lr_decay * (step * s.n_critic + critic_step) / (s.max_iter * s.n_critic)
            descend(s, discriminator, total / s.accumulated_times, s.d_lr * left)

        total = 0
        for _ in range(s.g_accumulated_times):
            z = z if s.share_fakes else torch.randn(s.gen_batch_size, s.latent_dim, generator=noise)
            fake = generator(z)
            total += GENERATOR.get(s.loss, lambda r, f: -f)(
                discriminator(first_real), discriminator(fake)
            ).mean()
            total += 1 / (spread(fake) / spread(z) + 1e-5) if s.loss == "wgangp-mode" else 0
        descend(s, generator, total / s.g_accumulated_times, s.g_lr * (1 - s.lr_decay * step / s.max_iter))


@pytest.mark.parametrize(
    "flags",
    [
        "--loss hinge --n_critic 3 --lr_decay -gen_bs 16",
        "--loss standard --flip",
        "--loss lsgan --accumulated_times 3 --g_accumulated_times 2",
        "--loss wgangp --phi 2 --clip_grad 0.05",
        "--loss wgangp-eps --n_critic 2 --accumulated_times 2",
        "--loss wgangp-mode --clip_grad 1",
        "--loss r3gan --r1_gamma 3 --n_critic 2",
        "--loss hinge --share_fakes --n_critic 2 --accumulated_times 2",
        "--loss wgangp --gen_model autogan_cifar10_a --dis_model conv_dis --d_lr 0.01",
    ],
)
def test_the_engine_takes_the_steps_of_a_plain_loop(tiny_images, flags):
    engine = engine_for(tiny_images, f"{MLP} --optimizer sgd --g_lr 0.1 --d_lr 0.05 --max_iter 3 {flags}")
    networks, before = copy.deepcopy(engine.task.networks), weights(engine)
    list(engine.run())
    plain_loop(engine.spec, networks["gen"], networks["dis"])
    for name, network in networks.items():
        expected = dict(network.named_parameters())
        assert max((expected[key] - before[name][key]).abs().max() for key in expected) > 1e-4
        torch.testing.assert_close(weights(engine)[name], expected, atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "passes"), [("", 3), ("--share_fakes", 2), ("--share_fakes -gen_bs 16", 3)]
)
def test_shared_fakes_save_a_generator_pass_when_the_batches_are_equal(tiny_images, flags, passes):
    engine, seen = engine_for(tiny_images, f"--n_critic 2 {flags}"), []
    engine.task.networks["gen"].register_forward_hook(lambda *_: seen.append(1))
    engine.advance()
    assert len(seen) == passes


@pytest.mark.parametrize("loss", ["wgangp-eps", "r3gan"])
def test_a_transformer_discriminator_trains_under_a_penalty(tiny_images, loss):
    flags = f"{TRANSFORMER} --loss {loss} --diff_aug translation,cutout,color"
    before, engine = weights(engine_for(tiny_images, flags)), trained(tiny_images, flags, steps=2)
    assert engine.collect_stats()["penalty"] > 0
    attention = [key for key in before["dis"] if "qkv" in key]
    assert attention
    assert all(not torch.equal(weights(engine)["dis"][key], before["dis"][key]) for key in attention)
