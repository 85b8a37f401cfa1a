"""Sizes the trials of a search by time, from the speed of its starting design."""

import math

import torch

from ganforge.config.genotype import Genotype
from ganforge.config.groups.training import ENDLESS, RunSettings
from ganforge.ranking.cells import duration
from ganforge.storage.study import TimePlan
from ganforge.tasks.registry import build_task
from ganforge.training import costs
from ganforge.training.devices import gpu_count
from ganforge.training.engine import Engine

from ..jobs.runner import Runner
from ..jobs.work import step_work
from ..plan import SearchPlan
from . import shares

# Shorter trials than this, in steps of the starting design, say nothing about a design.
_FEWEST_STEPS = 64
# More time buys both longer trials and more of them: a trial has SCALE × (the budget's steps) ^ POWER steps.
_TRIAL_SCALE, _TRIAL_POWER = 0.326, 2 / 3
# If a trial takes more of the time than this, only the best one meets the starting design in the finals.
_DEAR_TRIAL = 1 / 80
# Steps that seem too slow for a search are timed again for this long, in case the machine only stalled.
_SECOND_TIMING_SECONDS, _SECONDS_WORTH_TIMING_AGAIN = 3, 60
# Small networks train sooner side by side, once that is worth the start of a process.
_SECONDS_WORTH_WORKERS, _MOST_WORKERS = 200, 4


def plan_time(plan: SearchPlan, default: Genotype, runner: Runner, left: float, may_spawn: bool) -> TimePlan:
    """Time a few steps of the starting design, and divide the seconds that are `left`."""
    spec = plan.trial_spec(default).replace(metrics="none", compile=False, max_iter=ENDLESS)
    engine = Engine(task := build_task(spec, runner.world, runner.inputs(spec)))
    on_cpu = runner.world.device.type == "cpu"
    side_by_side = may_spawn and on_cpu and left >= _SECONDS_WORTH_WORKERS
    workers = (
        plan.search.workers
        or runner.workers
        or (min(torch.get_num_threads(), _MOST_WORKERS) if side_by_side else 1)
    )
    # Workers on one CPU share its time, and each GPU adds its own.
    seconds = max(left, 0) * (1 if on_cpu else min(workers, max(gpu_count(spec.machine), 1)))
    fewest = min(_FEWEST_STEPS, plan.typed("max_iter", math.inf))
    step_seconds = costs.step_seconds(engine)
    if _trial_steps(seconds / step_seconds) < fewest and left > _SECONDS_WORTH_TIMING_AGAIN:
        step_seconds = min(step_seconds, costs.step_seconds(engine, _SECOND_TIMING_SECONDS))
    steps = _trial_steps(seconds / step_seconds)
    # Pixels cannot see shapes. If the budget affords no other extractor, it affords no choice.
    enough = steps >= fewest and plan.study.start.get("feature_extractor") != "pixels"
    steps = min(steps, plan.typed("max_iter", math.inf))
    return TimePlan(
        time_budget=str(plan.spec.run.time_budget),
        available=left,
        unit=steps * step_work(task) if enough else None,
        unit_steps=steps,
        step_seconds=step_seconds,
        workers=workers if enough else 1,
        finalists=plan.typed("finalists", 1 if steps * step_seconds > _DEAR_TRIAL * seconds else 2),
    )


def _trial_steps(affordable_steps: float) -> int:
    return math.floor(_TRIAL_SCALE * math.pow(affordable_steps, _TRIAL_POWER))


def budget_seconds(time_plan: TimePlan) -> float:
    return RunSettings(time_budget=time_plan.time_budget).budget_seconds or 0


def describe(time_plan: TimePlan) -> str:
    """Say how the time will be spent."""
    if time_plan.unit:
        trials, finals = (duration(share * time_plan.available) for share in (shares.TRIALS, shares.SEEDS))
        return (
            f"Trials for up to {trials}, each with the compute of {time_plan.unit_steps:,} steps of the "
            f"starting design. The best train on and meet it in finals, until about {finals}. "
            "The pick then trains on for the rest."
        )
    if time_plan.unit_steps >= _FEWEST_STEPS:
        return (
            f"{time_plan.time_budget} is too little time to search, because scoring so many real images "
            "would take too much of it. It all goes to training the default design. For a search, give a "
            "larger --time_budget or fewer images."
        )
    steps = (_FEWEST_STEPS / _TRIAL_SCALE) ** (1 / _TRIAL_POWER)
    enough = max(steps * time_plan.step_seconds, 1.5 * budget_seconds(time_plan))
    return (
        f"{time_plan.time_budget} is too little time to search, at {time_plan.step_seconds:.2g} s a step, so "
        f"it all goes to training the default design. For a search, try --time_budget "
        f"{math.ceil((enough + 30) / 60)}m or a smaller --img_size."
    )
