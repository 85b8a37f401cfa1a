"""Settles what a search starts from: its first design, its scoring, and how its time is divided."""

import importlib.util
import math
import statistics
from collections.abc import Callable

import torch

from ganforge import clock
from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.genotype import Genotype
from ganforge.config.groups.training import ENDLESS
from ganforge.config.option import Values
from ganforge.config.resolve import FINAL_SETTINGS
from ganforge.config.spec import Spec
from ganforge.data.sources import open_dataset
from ganforge.leaderboard.cells import duration
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.tasks import auto
from ganforge.tasks.registry import build_task
from ganforge.training.costs import extractor_seconds
from ganforge.training.devices import gpu_count
from ganforge.training.engine import Engine

from .auto_space import NAME as AUTO
from .budget import Budget
from .plan import DESIGN_SETTINGS, SearchPlan
from .records import Shares, Terms
from .runner import Runner
from .work import step_work

# Shorter trials than this, in steps of the starting design, say nothing about a design.
_FEWEST_STEPS = 64
# More time buys both longer trials and more of them: a trial has SCALE × (the budget's steps) ^ POWER steps.
_TRIAL_SCALE, _TRIAL_POWER = 0.326, 2 / 3
# A score falls with about the cube root of the steps, so each 3% of the time that goes to choosing makes the
# model 1% worse. Rungs lengthen the finals, so they end early enough to leave time for second seeds.
_SHARES = Shares(trials=0.18, many_trials=0.1, rungs=0.14, seeds=0.27, second_seed=0.3)
# If a trial takes more of the time than this, only the best one meets the starting design in the finals.
_DEAR_TRIAL = 1 / 80
_TIMED_STEPS = 5
# Steps that seem too slow for a search are timed again for this long, in case the machine only stalled.
_SECOND_TIMING_SECONDS, _SECONDS_WORTH_TIMING_AGAIN = 3, 60
# The share of the budget that scoring may take, and about how often trials and finals are scored.
_SCORING_SHARE, _TRIAL_SCORINGS, _FINAL_SCORINGS = 0.2, 16, 10
# DINOv2 at 56 px takes this many times as long as ResNet-18 at 32 px, and this long to load.
_DINO_FACTOR, _DINO_LOADING = 10, 30
_SCORING_SETTINGS = {*FINAL_SETTINGS, *FINAL_SETTINGS.values()} - {"max_iter", "final_iter"}
_RESNET: Values = {"feature_extractor": "resnet18", "extractor_size": 32}
_SCORINGS: list[Values] = [
    _RESNET | {"num_eval_imgs": 600, "final_extractor_size": 64, "final_eval_imgs": 1000},
    _RESNET | {"num_eval_imgs": 400, "final_extractor_size": 32, "final_eval_imgs": 400},
    {
        "feature_extractor": "pixels",
        "num_eval_imgs": 400,
        "final_extractor": "pixels",
        "final_eval_imgs": 400,
    },
]
# Small networks train sooner side by side, once that is worth the start of a process.
_SECONDS_WORTH_WORKERS, _MOST_WORKERS = 200, 4


def starting_values(plan: SearchPlan, runner: Runner, replan: Callable[[Values], SearchPlan]) -> Values:
    """Return the settings that the data and the budget decide, which the study then keeps for every host."""
    values: Values = {}
    if plan.spec.run.task != DEFAULT_TASK:
        return values
    # No design may be chosen on a flattered score alone.
    extractor = plan.spec.scoring.feature_extractor
    if extractor != "pixels" and (plan.search.space == AUTO or leaked_backbone(plan.spec, extractor)):
        values["judges"] = "pixels"
    if not (plan.is_timed or plan.search.space == AUTO):
        return values
    images = open_dataset(plan.spec.data)
    if plan.is_timed:
        values |= _scoring(plan, len(images), runner.world.device)
    if plan.search.space == AUTO:
        chosen = auto.choose(plan.spec, images, runner.world.device)
        values |= {name: value for name, value in chosen.items() if name in DESIGN_SETTINGS}
        sized = runner.inputs(plan.spec.replace(metrics="none")).sized
        while values["gf_dim"] > 2 and not Budget(replan(values), sized).allows(Genotype({})):
            values["gf_dim"] = values["gf_dim"] * 3 // 4
    return values


def _scoring(plan: SearchPlan, real_images: int, device: torch.device) -> Values:
    """Return the best scoring that the budget affords. One that the user chose only gains a judge."""
    if not plan.has_demo_scoring or plan.pinned & _SCORING_SETTINGS:
        return {"judges": "pixels"} if plan.spec.scoring.feature_extractor != "pixels" else {}
    allowed = _SCORING_SHARE * (plan.spec.run.budget_seconds or 0)
    at_32 = extractor_seconds(plan.spec.replace(**_RESNET, judges=None).scoring, device)
    for values in _SCORINGS[:-1]:
        trials = real_images + _TRIAL_SCORINGS * values["num_eval_imgs"]
        finals = _FINAL_SCORINGS * values["final_eval_imgs"]
        factor = (values["final_extractor_size"] / 32) ** 2
        seconds = at_32 * (trials + factor * (finals + real_images * (factor > 1)))
        # The cheapest network is needed for any choice at all. More than that may take only half the share.
        if seconds <= (allowed if factor == 1 else allowed / 2):
            # It is the one judge here that sees shapes and that no discriminator has trained against.
            dino = _DINO_LOADING + at_32 * _DINO_FACTOR * (trials + finals)
            with_dino = seconds + dino <= allowed / 2 and importlib.util.find_spec("transformers")
            return values | {"judges": "dinov2@56,pixels" if with_dino else "pixels"}
    return _SCORINGS[-1] | {"extractor_size": None, "final_extractor_size": None, "judges": None}


def lay_out(plan: SearchPlan, default: Genotype, runner: Runner, left: float, may_spawn: bool) -> Terms:
    """Time a few steps of the starting design, and divide the seconds that are `left`."""
    spec = plan.trial_spec(default).replace(metrics="none", compile=False, max_iter=ENDLESS)
    task = build_task(spec, runner.world, runner.inputs(spec))
    engine = Engine(task)
    workers, lanes = _workers(plan.spec, runner.world.device, left, may_spawn), 1
    if runner.world.device.type != "cpu":
        lanes = min(workers, max(gpu_count(spec.machine), 1))
    fewest = min(_FEWEST_STEPS, plan.typed("max_iter", math.inf))
    step_seconds = _step_seconds(engine, _TIMED_STEPS)
    if _trial_steps(left * lanes, step_seconds) < fewest and left > _SECONDS_WORTH_TIMING_AGAIN:
        again = _step_seconds(engine, math.ceil(_SECOND_TIMING_SECONDS / step_seconds))
        step_seconds = min(step_seconds, again)
    steps = _trial_steps(left * lanes, step_seconds)
    enough = steps >= fewest
    # Pixels cannot see shapes. If the budget affords no other extractor, it affords no choice.
    enough &= plan.begun.start.get("feature_extractor") != "pixels"
    steps = min(steps, plan.typed("max_iter", math.inf))
    is_dear = steps * step_seconds > _DEAR_TRIAL * left * lanes
    return Terms(
        time_budget=str(plan.spec.run.time_budget),
        available=left,
        unit=steps * step_work(task) if enough else None,
        unit_steps=steps,
        step_seconds=step_seconds,
        workers=workers if enough else 1,
        finalists=plan.typed("finalists", 1 if is_dear else 2),
        shares=_SHARES,
    )


def _trial_steps(seconds: float, step_seconds: float) -> int:
    affordable = max(seconds, 0) / step_seconds
    return math.floor(_TRIAL_SCALE * math.pow(affordable, _TRIAL_POWER))


def _step_seconds(engine: Engine, steps: int) -> float:
    times = []
    for _ in range(steps):
        started = clock.now()
        engine.advance()
        engine.clock.total("train")  # This waits for a GPU.
        times.append(clock.now() - started)
    return statistics.median_low(times)


def _workers(spec: Spec, device: torch.device, left: float, may_spawn: bool) -> int:
    helps = may_spawn and device.type == "cpu" and left >= _SECONDS_WORTH_WORKERS
    return spec.value("workers") or (min(torch.get_num_threads(), _MOST_WORKERS) if helps else 1)


def describe(terms: Terms) -> str:
    """Say how the time will be spent."""
    if not terms.unit and terms.unit_steps >= _FEWEST_STEPS:
        return (
            f"{terms.time_budget} is too little time to search, because scoring so many real images would "
            "take too much of it. It all goes to training the default design. For a search, give a larger "
            "--time_budget or fewer images."
        )
    if not terms.unit:
        steps = (_FEWEST_STEPS / _TRIAL_SCALE) ** (1 / _TRIAL_POWER)
        enough = max(steps * terms.step_seconds, 1.5 * terms.budget_seconds)
        return (
            f"{terms.time_budget} is too little time to search, at {terms.step_seconds:.2g} s a step, so it "
            f"all goes to training the default design. For a search, try --time_budget "
            f"{math.ceil((enough + 30) / 60)}m or a smaller --img_size."
        )
    trials, finals = (
        duration(share * terms.available) for share in (terms.shares.trials, terms.shares.seeds)
    )
    return (
        f"Trials for up to {trials}, each with the compute of {terms.unit_steps:,} steps of the starting "
        f"design. The best train on and meet it in finals, until about {finals}. "
        "The pick then trains on for the rest."
    )
