"""Chooses the stages of a search by time and sizes them, from the speed of its starting design."""

import math

import torch

from ganforge.config.genotype import Genotype
from ganforge.config.groups.training import ENDLESS
from ganforge.ranking.cells import duration
from ganforge.storage.study import TimePlan
from ganforge.tasks.registry import build_task
from ganforge.training import costs
from ganforge.training.devices import gpu_count
from ganforge.training.engine import Engine

from ..cutting import seconds_after_a_cut
from ..jobs.runner import Runner
from ..jobs.work import step_work
from ..plan import SearchPlan
from ..spaces.auto import NAME as AUTO
from . import shares
from .changes import may_be_reshaped, rival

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
# The steps that a budget must afford for a search from trained weights, and for trials from scratch as well.
_STEPS_FOR_WEIGHTS, _STEPS_FOR_BOTH = 1000, 200_000
# Only trials from scratch read these settings, so whoever gives one gets such trials.
_FOR_SCRATCH = {"max_iter", "rungs", "reduction", "pruner", "finalists", "final_seeds", "timeout", "hold"}
# A new discriminator needs so many steps to show anything.
_FEWEST_RACE_STEPS = 128
_CHEAPER_MODELS = 2


def plan_time(
    plan: SearchPlan, default: Genotype, runner: Runner, left: float, may_spawn: bool, has_objects: bool
) -> TimePlan:
    """Time a few steps of the starting design, and divide the seconds that are `left`.

    `has_objects` says that the caller gave Optuna's own sampler or callbacks.
    """
    spec = plan.trial_spec(default).replace(metrics="none", compile=False, max_iter=ENDLESS)
    engine = Engine(task := build_task(spec, runner.world, runner.inputs(spec)))
    on_cpu, asked_workers = runner.world.device.type == "cpu", plan.search.workers or runner.workers
    side_by_side = may_spawn and on_cpu and left >= _SECONDS_WORTH_WORKERS
    workers = asked_workers or (min(torch.get_num_threads(), _MOST_WORKERS) if side_by_side else 1)
    # Workers on one CPU share its time, and each GPU adds its own.
    seconds = max(left, 0) * (1 if on_cpu else min(workers, max(gpu_count(spec.machine), 1)))
    fewest = min(_FEWEST_STEPS, plan.typed("max_iter", math.inf))
    step_seconds = costs.step_seconds(engine)
    if _trial_steps(seconds / step_seconds) < fewest and left > _SECONDS_WORTH_TIMING_AGAIN:
        step_seconds = min(step_seconds, costs.step_seconds(engine, _SECOND_TIMING_SECONDS))
    steps, own_steps = _trial_steps(seconds / step_seconds), left / step_seconds

    # Pixels cannot see shapes. If the budget affords no other extractor, it affords no choice.
    can_judge = plan.study.start.get("feature_extractor") != "pixels"
    from_weights = can_judge and plan.search.space == AUTO and own_steps >= _STEPS_FOR_WEIGHTS
    is_asked = has_objects or bool(plan.pinned & _FOR_SCRATCH) or (asked_workers or 1) > 1
    from_scratch = can_judge and steps >= fewest
    from_scratch &= not from_weights or is_asked or own_steps >= _STEPS_FOR_BOTH
    racer_steps = shares.RACER * own_steps
    races = from_weights and racer_steps >= _FEWEST_RACE_STEPS and bool(rival(plan, default))
    work = step_work(task) if from_scratch or races else 0
    cheaper = (0, 0.0)
    if from_weights and may_be_reshaped(plan, spec):
        scoring = plan.final_spec(default).scoring
        per_image = costs.drawing_seconds(task) + costs.extractor_seconds(scoring, runner.world.device)
        cheaper = _cheaper_models(step_seconds, scoring.num_eval_imgs * per_image, left)
    steps = min(steps, plan.typed("max_iter", math.inf))
    return TimePlan(
        time_budget=str(plan.spec.run.time_budget),
        available=left,
        unit=steps * work if from_scratch else None,
        unit_steps=steps,
        step_seconds=step_seconds,
        workers=workers if from_scratch else 1,
        finalists=plan.typed("finalists", 1 if steps * step_seconds > _DEAR_TRIAL * seconds else 2),
        from_weights=from_weights,
        race_unit=racer_steps * work if races else None,
        cheaper_models=cheaper[0],
        cheaper_share=cheaper[1],
    )


def _cheaper_models(step_seconds: float, scoring_seconds: float, left: float) -> tuple[int, float]:
    """Return how many cheaper models there is time for, and their share of it."""
    least_share = seconds_after_a_cut(step_seconds, scoring_seconds) / left
    count = min(int(shares.CHEAPER / least_share), _CHEAPER_MODELS)
    return count, count * max(least_share, shares.CHEAPER / _CHEAPER_MODELS / 2)


def _trial_steps(affordable_steps: float) -> int:
    return math.floor(_TRIAL_SCALE * math.pow(affordable_steps, _TRIAL_POWER))


def describe(plan: SearchPlan, default: Genotype, time_plan: TimePlan) -> str:
    """Say how the time will be spent."""
    if not time_plan.searches:
        return _why_no_search(plan, time_plan)
    start, trials, finals = (
        duration(share * time_plan.available) for share in (shares.START, shares.TRIALS, shares.SEEDS)
    )
    sentences = [f"The starting design trains for {start}."]
    if time_plan.unit:
        sentences = [
            f"Trials for up to {trials}, each with the compute of {time_plan.unit_steps:,} steps of the "
            f"starting design. The best train on and meet it in finals, until about {finals}."
        ]
    if time_plan.race_unit:
        sentences += ["If the backbone suits the images badly, a plain discriminator races against it."]
    reshapes = time_plan.from_weights and may_be_reshaped(plan, plan.trial_spec(default))
    sentences += ["Cuts of its generator look for a better shape."] * reshapes
    sentences += ["The best then trains on for the rest."]
    if count := time_plan.cheaper_models:
        last = duration(time_plan.cheaper_share * time_plan.available)
        sentences += [f"The last {last} go to {count} cheaper model{'s' * (count > 1)}."]
    return " ".join(sentences)


def _why_no_search(plan: SearchPlan, time_plan: TimePlan) -> str:
    for_scratch = (_FEWEST_STEPS / _TRIAL_SCALE) ** (1 / _TRIAL_POWER)
    needed = time_plan.step_seconds * (_STEPS_FOR_WEIGHTS if plan.search.space == AUTO else for_scratch)
    if time_plan.available >= needed:
        return (
            f"{time_plan.time_budget} is too little time to search, because scoring so many real images "
            "would take too much of it. It all goes to training the default design. For a search, give a "
            "larger --time_budget or fewer images."
        )
    enough = max(needed, 1.5 * shares.budget_seconds(time_plan))
    return (
        f"{time_plan.time_budget} is too little time to search, at {time_plan.step_seconds:.2g} s a step, so "
        f"it all goes to training the default design. For a search, try --time_budget "
        f"{math.ceil((enough + 30) / 60)}m or a smaller --img_size."
    )
