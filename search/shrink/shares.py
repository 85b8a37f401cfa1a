"""Decides how many models a shrink's front will have, and the size and the share of time of each."""

from typing import NamedTuple

from ganforge import clock
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.metrics.generated import draw_from
from ganforge.tasks.limits import GeneratorCost, describe_limits, limits_of
from ganforge.tasks.unconditional.stored import StoredGenerator
from ganforge.training.costs import extractor_seconds

from ..sizes import Sizes, Widths, widths_in

# Unless `--finalists` says, the front has up to this many models, each with half the MACs of the one before.
_MODELS = 3
# The share of the time for each model after the first, and the most for all of those together.
_LATER_SHARES, _LATER_SHARES_UNDER_LIMIT = (0.25, 0.6), (0.08, 0.3)
# A run scores three times, and has this much else to do. It must get as long again to train.
_SCORINGS_IN_A_RUN, _SECONDS_AROUND_A_RUN = 3, 3.0


class PlannedFront(NamedTuple):
    """Holds the first model's widths, narrowed evenly, and each model's most MACs and share of the time."""

    first_widths: Widths
    macs: list[float]
    shares: list[float]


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
    share, most_share = _LATER_SHARES if has_room else _LATER_SHARES_UNDER_LIMIT
    shortest_run = 2 * (_SCORINGS_IN_A_RUN * _scoring_seconds(source, spec) + _SECONDS_AROUND_A_RUN)
    share = max(share, shortest_run / (spec.run.budget_seconds or 1))
    halved = [sizes.counts(first)[1] / 2**place for place in range(1, finalists or _MODELS)]
    later = [macs for macs in halved if macs >= fewest_macs][: int(most_share / share)]
    return PlannedFront(first, [most, *later], [1 - share * len(later), *[share] * len(later)])


def _scoring_seconds(source: StoredGenerator, spec: Spec) -> float:
    """Time the scoring of a model that is half as dear as the source."""
    started, images = clock.now(), range(8)
    draw_from(source.generator, seed=0)(images)
    drawing = (clock.now() - started) / len(images)
    return spec.scoring.num_eval_imgs * (
        drawing / 2 + extractor_seconds(spec.scoring, source.generator.device)
    )
