import pytest
import torch

from ganforge.config.resolve import resolve
from ganforge.config.spec import Spec
from ganforge.objectives.adaptive import AdaptiveAugmentation
from ganforge.storage.design import design, without_effect
from ganforge.training.phase import Context
from ganforge.world import World
from tests.training.helpers import MLP, engine_for


def probabilities(real, fake=None, steps=9, **settings):
    """Each step's p, when the discriminator always gives these scores."""
    context = Context(World(), torch.Generator(), Spec(augment="ada", **settings))
    augmentation, found = AdaptiveAugmentation(context.spec.objective), []
    for step in range(steps):
        context.step = step
        augmentation.begin_step(context)
        found.append(augmentation.p.item())
        augmentation.observe(context, [real], [real if fake is None else fake])
    return found


def test_a_batch_of_64_moves_p_by_the_published_amount_every_four_steps():
    assert probabilities(torch.ones(64, 1)) == pytest.approx([0] * 4 + [0.000512] * 4 + [0.001024])


@pytest.mark.parametrize(("target", "expected"), [(0.4, [0.3, 0.5, 0.7]), (0.6, [0.3, 0.1, 0])])
def test_p_follows_the_mean_sign_against_the_target_and_stops_at_zero(target, expected):
    real = torch.tensor([[0.1], [0.1], [0.1], [-9]])
    assert probabilities(real, ada_target=target, ada_kimg=0.08, augment_p=0.3)[::4] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("loss", "real", "fake", "rises"),
    [("hinge", 0.4, 0.5, True), ("lsgan", 0.4, 0.0, False), ("r3gan", -5, -7, True), ("wgangp", 5, 7, False)],
)
def test_signs_are_taken_from_the_boundary_of_the_loss(loss, real, fake, rises):
    scores = (torch.full((4, 1), float(score)) for score in (real, fake))
    assert (probabilities(*scores, loss=loss)[-1] > 0) == rises


def test_a_fixed_p_follows_its_schedule_reaches_the_discriminator_and_is_logged(tiny_images):
    engine = engine_for(tiny_images, f'{MLP} --max_iter 3 --schedule {{"augment_p":{{"to":1,"end":2}}}}')
    plain, logged, scores = engine_for(tiny_images, f"{MLP} --max_iter 3"), [], []
    for _ in range(3):
        engine.advance(), plain.advance()
        logged.append((stats := engine.collect_stats())["augment/p"])
        scores.append(stats["D(x)"] == pytest.approx(plain.collect_stats()["D(x)"], abs=1e-5))
    assert (logged, scores) == ([0, 0.5, 1], [True, False, False])


@pytest.mark.parametrize(
    ("base", "change", "counts"),
    [
        ({}, {"ada_target": 0.5}, False),
        ({}, {"augment_ops": "color"}, False),
        ({}, {"path_length_weight": 1.0}, False),
        ({}, {"augment_p": 0.2}, True),
        ({"augment": "none"}, {"augment_p": 0.2}, False),
        ({"augment": "fixed"}, {"ada_kimg": 9.0}, False),
        ({"augment": "ada"}, {"ada_kimg": 9.0}, True),
        ({"augment": "ada"}, {"augment_ops": "blit,geometry,color=0.5"}, True),
    ],
)
def test_a_setting_is_part_of_the_design_only_where_it_is_used(base, change, counts):
    spec = resolve(base | change)
    assert (design(spec) != design(resolve(base))) == counts
    assert without_effect(change, spec) == ([] if counts else list(change))
