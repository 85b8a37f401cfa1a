"""The front that a search or a shrink ends with: trained models of several costs, to choose among."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ganforge.config.spec import Spec
from ganforge.generator import GeneratorInterface
from ganforge.metrics.generated import draw_from
from ganforge.ranking.cells import count, describe_scores
from ganforge.ranking.search_report import FrontReport, ModelSummary
from ganforge.tasks.limits import GeneratorCost
from ganforge.tasks.pictures import preview
from ganforge.tasks.unconditional.stored import StoredGenerator, open_generator
from ganforge.training.journal import write_picture
from models_search.registry import latency_ms

from .handover import ScoredRun
from .stages.select import front

_PICTURE_COLUMNS = 8


def open_model(checkpoint: Path, spec: Spec) -> StoredGenerator:
    """Open one of a study's own models, on the device that the study's `spec` names."""
    own = {name: spec.value(name) for name in ("device", "gpu", "trust_source")}
    return open_generator({"load_path": str(checkpoint), **own})


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    """Holds a run whose checkpoint is whole, and its cost here. `score` is the one number that ranks it."""

    run: ScoredRun
    generator: GeneratorInterface
    cost: GeneratorCost
    score: float

    @classmethod
    def of(cls, run: ScoredRun, generator: GeneratorInterface, by_all_judges: bool) -> "TrainedModel":
        cost = GeneratorCost(run.result.params or 0, run.result.macs or 0, latency_ms(generator))
        return cls(run, generator, cost, run.score(by_all_judges))

    def to_json(self) -> dict[str, Any]:
        return {"checkpoint": str(self.run.checkpoint), **self.cost._asdict(), "score": self.score}

    def describe(self, dearest: "TrainedModel") -> str:
        cost, result = self.cost, self.run.result
        return (
            f"{result.name}: {count(cost.macs)} MACs ({cost.macs / dearest.cost.macs:.0%}), "
            f"{count(cost.params)} parameters, {cost.latency_ms:.3g} ms; {describe_scores(result)}."
        )


def trained_models(runs: Sequence[ScoredRun], spec: Spec, by_all_judges: bool) -> list[TrainedModel]:
    """Open and time those of the runs that have a checkpoint on this host."""
    return [
        TrainedModel.of(run, open_model(run.checkpoint, spec).generator, by_all_judges)
        for run in runs
        if run.checkpoint
    ]


def front_of(models: Sequence[TrainedModel], limits: GeneratorCost) -> list[TrainedModel]:
    """Return those within the limits that no other beats in both score and MACs, best and dearest first.

    One that copies or has collapsed counts only if all do.
    """
    within = [model for model in models if model.cost.is_within(limits)]
    sound = [model for model in within if not model.run.result.disqualified] or within
    return front(sorted(sound, key=lambda model: model.score), lambda model: model.cost.macs)


def report_front(
    shown: Sequence[TrainedModel], on_front: Sequence[TrainedModel], score_label: str, folder: Path
) -> FrontReport:
    """Draw the same latents by each model into the folder's `front.png`, and return the page's section."""
    rows = [draw_from(model.generator, seed=0)(range(_PICTURE_COLUMNS)).cpu() for model in shown]
    write_picture(preview(torch.cat(rows), _PICTURE_COLUMNS), picture := folder / "front.png")
    dearest = max(shown, key=lambda model: model.cost.macs)
    models = [ModelSummary(m.describe(dearest), m.score, m.cost.macs, m in on_front) for m in shown]
    return FrontReport(models, score_label, str(picture))
