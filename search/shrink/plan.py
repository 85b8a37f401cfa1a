"""Settles a shrink before it writes anything: its source, its recipe, its limits and its time."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config.option import Values
from ganforge.config.record import TEACHER
from ganforge.config.resolve import explicit
from ganforge.config.spec import DEFAULTS, Spec
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.ranking.cells import count, duration
from ganforge.storage.checkpoint import Weights
from ganforge.storage.study import ShrinkRecord
from ganforge.tasks.limits import GeneratorCost, limits_of
from ganforge.tasks.unconditional.cuts import widths_of
from models_search.registry import latency_ms, measure

from ..sizes import Sizes, Widths, widths_in
from .identity import default_name, how_to_use_the_copy, identity_of, stored_record
from .settings import decide, refuse_foreign_flags, short_run, with_decisions
from .shares import plan_front
from .source import SourceModel, open_images_of, open_source


@dataclasses.dataclass(frozen=True)
class ShrinkPlan:
    """Holds what a shrink will do. `spec` has the data, the scoring, the recipe and the networks to cut.

    Those are the source's own if it `can_be_cut`, and else a student's.
    """

    source: SourceModel
    source_cost: GeneratorCost
    can_be_cut: bool
    spec: Spec
    sizes: Sizes
    identity: Values
    record: ShrinkRecord
    # The least time that a new shrink needs after its start-up. One that has begun is always finished.
    fewest_seconds: float

    @property
    def folder(self) -> Path:
        return _folder(self.spec.flat())

    @property
    def teacher(self) -> Path:
        """The folder's copy of the source."""
        return self.folder.resolve() / TEACHER

    @property
    def budget(self) -> float:
        return self.spec.run.budget_seconds or 0

    @property
    def widths(self) -> Widths:
        return widths_in(self.spec)

    def discriminator(self) -> Weights | None:
        """Return the weights of the source's discriminator, if its cuts train against that."""
        return self.source.whole.networks.get("dis") if self.can_be_cut else None

    def limits_of(self, place: int) -> GeneratorCost:
        """Return the limits of the front's model at `place`, counted from the dearest."""
        limits = limits_of(self.spec, choosing=True)
        return limits._replace(macs=min(limits.macs, self.record.macs[place]))

    def check_time(self, spent: float) -> None:
        """Refuse a new shrink that could not keep its budget, after a start-up of `spent` seconds."""
        if self.fewest_seconds and spent + self.fewest_seconds > self.budget:
            raise UserError(
                f"--time_budget {self.spec.run.time_budget} is too short: starting took {spent:.0f} s, and "
                f"cutting and scoring take {self.fewest_seconds:.0f} s more, before any training. Give at "
                f"least {math.ceil(2 * (spent + self.fewest_seconds))}s."
            )

    def describe(self) -> str:
        cost, record = self.source_cost, self.record
        lines = [
            f"Shrink folder: {self.folder}",
            f"The source has {count(cost.macs)} MACs and {count(cost.params)} parameters, and draws an "
            f"image in {cost.latency_ms:.3g} ms.",
        ]
        for place, share in enumerate(record.shares):
            how = "the best of many cuts" if place or self.can_be_cut else "a new conv_gen student"
            even = self.sizes.largest(self.widths, self.widths, self.limits_of(place)) or self.widths
            macs, seconds = count(self.sizes.counts(even)[1]), duration(share * self.budget)
            lines.append(f"model-{place + 1}: {how}, of about {macs} MACs, in about {seconds}.")
        return "\n".join(lines)


def make_plan(flags: Mapping[str, Any]) -> ShrinkPlan:
    """Return the shrink that the flags name, as it began if it has."""
    refuse_foreign_flags(typed := explicit(flags))
    source = _open(flags, typed)
    spec = short_run(source, typed)
    images = open_images_of(source, spec, typed)
    identity = identity_of(source, images, typed)
    name = typed.get("exp_name") or default_name(source, identity)
    spec = spec.replace(n_classes=len(images.classes), exp_name=name)

    record = stored_record(spec, _folder(spec.flat()), source, identity)
    can_be_cut = bool(widths_of(spec))
    decided = record.settings if record else decide(source, spec, images, typed)
    spec = with_decisions(spec, decided, typed)

    generator = source.generator
    cost = GeneratorCost(*measure(generator.network, generator.latent_dim), latency_ms(generator))
    sizes = Sizes(spec, len(widths_in(spec)))
    fewest_seconds = 0.0
    if not record:
        front = plan_front(source, cost, spec, sizes, typed.get("finalists"))
        student = {} if can_be_cut else {"stage_widths": front.first_widths}
        record = ShrinkRecord(decided | student, front.macs, front.shares, spec.run.budget_seconds or 0)
        spec, fewest_seconds = spec.replace(**student), front.fewest_seconds
    return ShrinkPlan(source, cost, can_be_cut, spec, sizes, identity, record, fewest_seconds)


def _folder(settings: Values) -> Path:
    return expanded(settings["log_dir"]) / settings["exp_name"]


def _open(flags: Mapping[str, Any], typed: Values) -> SourceModel:
    """Open the source. If it has gone, point to the copy that its shrink keeps."""
    try:
        return open_source(flags)
    except UserError as error:
        has_gone = not expanded(typed.get("load_path") or "").exists()
        if has_gone and typed.get("exp_name") and (hint := how_to_use_the_copy(_folder(DEFAULTS | typed))):
            raise UserError(f"{error}{hint}") from error
        raise
