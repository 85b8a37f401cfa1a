"""Decides how many models a shrink's front will have, and the size and the share of time of each."""

import math
from typing import NamedTuple

from ganforge import clock
from ganforge.config.groups.training import ENDLESS
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.metrics.generated import draw_from
from ganforge.tasks.limits import GeneratorCost, describe_limits, limits_of
from ganforge.tasks.registry import build_task
from ganforge.tasks.unconditional.cuts import with_widths
from ganforge.tasks.unconditional.stored import StoredGenerator
from ganforge.training.costs import extractor_seconds, step_seconds
from ganforge.training.engine import Engine
from ganforge.world import World

from ..cutting import seconds_after_a_cut
from ..jobs.study_clock import REPORT_SECONDS
from ..sizes import Sizes, Widths, widths_in

# Unless `--finalists` says, the front has up to this many models, each with half the MACs of the one before.
_MODELS = 3
# The share of the time for all those after the first. Under a limit, the first is what was asked for.
_LATER_SHARE, _LATER_SHARE_UNDER_LIMIT = 0.5, 0.16


class PlannedFront(NamedTuple):
    """Holds the first model's widths, narrowed evenly, and each model's most MACs and share of the time."""

    first_widths: Widths
    macs: list[float]
    shares: list[float]
    # What scoring the source, one model with one step, and the report would take.
    fewest_seconds: float


def plan_front(
    source: StoredGenerator, cost: GeneratorCost, spec: Spec, sizes: Sizes, finalists: int | None
) -> PlannedFront:
    """Plan the front of a source of this `cost`. Refuse limits that no generator meets."""
    limits = limits_of(spec, choosing=True)
    if (has_room := cost.is_within(limits)) and limits != GeneratorCost():
        log.info("The source is already within the limits, so the front begins at half its MACs.")
    most, widths = cost.macs / 2 if has_room else cost.macs, widths_in(spec)
    first = sizes.largest(widths, widths, limits._replace(macs=min(limits.macs, most)))
    fewest_params, fewest_macs = sizes.counts(narrowest := (1,) * len(widths))
    if not first:
        given = describe_limits(spec)
        limit, fix = ("half the MACs of the source", "") if has_room else (given, " Raise the limit.")
        raise UserError(
            f"No generator fits {limit}: the narrowest has {fewest_params:,} parameters and "
            f"{fewest_macs:,} MACs, and takes {sizes.latency_ms(narrowest):.3g} ms.{fix}"
        )
    halved = [sizes.counts(first)[1] / 2**place for place in range(1, finalists or _MODELS)]
    wanted = [macs for macs in halved if macs >= fewest_macs]

    scoring, step = _scoring_seconds(source, spec), _step_seconds(with_widths(spec, first), source)
    budget = spec.run.budget_seconds or 1
    least_share = seconds_after_a_cut(step, scoring) / budget
    later_share = _LATER_SHARE if has_room else _LATER_SHARE_UNDER_LIMIT
    later = wanted[: int(later_share / least_share)]
    if len(later) < len(wanted):
        enough = math.ceil(least_share * budget * len(wanted) / later_share / 60)
        log.info(f"There is time for {1 + len(later)} of {1 + len(wanted)} models. All would need {enough}m.")
    shares = [max(later_share / len(wanted), least_share) for _ in later]
    fewest_seconds = scoring + seconds_after_a_cut(step, scoring, steps=1) + REPORT_SECONDS
    return PlannedFront(first, [most, *later], [1 - sum(shares), *shares], fewest_seconds)


def _step_seconds(spec: Spec, source: StoredGenerator) -> float:
    spec = spec.replace(metrics="none", compile=False, max_iter=ENDLESS)
    return step_seconds(Engine(build_task(spec, World(source.generator.device))))


def _scoring_seconds(source: StoredGenerator, spec: Spec) -> float:
    """Time the scoring of a model that is half as dear as the source."""
    started, images = clock.now(), range(8)
    draw_from(source.generator, seed=0)(images)
    drawing = (clock.now() - started) / len(images)
    return spec.scoring.num_eval_imgs * (
        drawing / 2 + extractor_seconds(spec.scoring, source.generator.device)
    )
