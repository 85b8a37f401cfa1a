import math

import pytest
import torch

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.training.schedule import Schedule
from tests.training.helpers import MLP, engine_for, trained, weights


@pytest.mark.parametrize(
    ("ramp", "values"),
    [
        ({"to": 0}, [2, 1.5, 1, 0]),
        ({"to": 4, "start": 25, "end": 0.5}, [2, 2, 4, 4]),
        ({"to": 1, "shape": "cosine"}, [2, 1.5 + math.cos(math.pi / 4) / 2, 1.5, 1]),
    ],
)
def test_a_ramp_follows_its_formula_and_then_holds(ramp, values):
    schedule = Schedule(Spec(r1_gamma=2.0, schedule={"r1_gamma": ramp}))
    assert [schedule.at(step, 100).objective.r1_gamma for step in (0, 25, 50, 120)] == pytest.approx(values)


@pytest.mark.parametrize(
    ("base", "name", "value"),
    [("", "g_lr", 0.01), ("", "beta2", 0.5), ("", "clip_grad", 1e-9), ("--loss r3gan", "r1_gamma", 50)],
)
def test_training_uses_the_scheduled_value(tiny_images, base, name, value):
    def after(flags):
        return weights(trained(tiny_images, f"{MLP} {base} {flags}", steps=2))

    at_once = after(f'--schedule {{"{name}":{{"to":{value},"start":0.1,"end":0.2}}}}')
    engine = engine_for(tiny_images, f"{MLP} {base} --max_iter 2")
    engine.advance()
    engine._schedule = Schedule(engine.spec.replace(**{name: value}))
    engine.advance()
    torch.testing.assert_close(at_once, weights(engine), rtol=0, atol=0)
    assert not torch.equal(at_once["gen"]["l1.weight"], after("")["gen"]["l1.weight"])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"r1_gama": {"to": 1}}, "Did you mean r1_gamma"),
        ({"n_critic": {"to": 1}}, "cannot move"),
        ({"beta2": {"to": 1}}, "below 1"),
        ({"beta2": {"to": 0, "until": 3}}, "until"),
        ({"beta2": 0.5}, "Give to"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(schedule, message):
    with pytest.raises(UserError, match=message):
        Schedule(Spec(schedule=schedule))
