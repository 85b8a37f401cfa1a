"""What a finished shrink writes and says."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ganforge.errors import Diverged, UserError
from ganforge.generator import GeneratorInterface
from ganforge.metrics.combined import combined_fid
from ganforge.metrics.generated import draw_from
from ganforge.ranking.cells import count, describe_scores
from ganforge.ranking.gathering import gather
from ganforge.ranking.output import write
from ganforge.ranking.search_report import SearchReport, TrialSummary
from ganforge.storage.best_model import write_best_model
from ganforge.storage.results import Result
from ganforge.storage.study import JobRecord
from ganforge.tasks.pictures import preview
from ganforge.training.journal import write_picture
from models_search.registry import latency_ms

from ..handover import ScoredRun
from ..jobs.job import History
from ..jobs.runs import fetch_result, has_result
from ..report import Report
from ..stages.select import front
from ..tournament import Standings
from .plan import ShrinkPlan
from .sizes import GeneratorCost
from .source_score import SOURCE, source_job

_PICTURE_COLUMNS = 8
_ON_TRIALS = (
    "Each is a cut with no training. Its score is how far its images are from those that its parent draws "
    "from the same latents, so it compares only with the other cuts for the same model."
)


@dataclasses.dataclass(frozen=True)
class _Model:
    """Holds the source or one of its cuts. `score` is the one number that ranks it."""

    result: Result
    checkpoint: Path
    generator: GeneratorInterface
    cost: GeneratorCost
    score: float

    def to_json(self) -> dict[str, Any]:
        return {"checkpoint": str(self.checkpoint), **self.cost._asdict(), "score": self.score}

    def describe(self, source: "_Model") -> str:
        cost = self.cost
        return (
            f"{self.result.name}: {count(cost.macs)} MACs ({cost.macs / source.cost.macs:.0%}), "
            f"{count(cost.params)} parameters, {cost.latency_ms:.3g} ms; {describe_scores(self.result)}."
        )


def conclude(plan: ShrinkPlan, standings: Standings, history: History) -> Report:
    source, models = _models(plan, standings, history)
    mishaps = [
        f"{entrant.name} {record.state}. {record.reason}"
        for entrant, _, record in standings.runs
        if record and not record.result
    ]
    mishaps += [f"{m.result.name} cannot win: it {why}." for m in models if (why := m.result.disqualified)]
    within = [model for model in models if model.cost.is_within(plan.limits)]
    mishaps += [
        f"{m.result.name} now measures over the limits; the same command times it again."
        for m in models
        if m not in within
    ]
    if not within:
        states = {record.state for _, _, record in standings.runs if record}
        reasons = {trial.record.reason for trial in history.trials if trial.record.reason}
        raise (Diverged if states == {"diverged"} else UserError)(
            " ".join(["No model within the limits reached a score.", *mishaps, *sorted(reasons)])
        )
    sound = [model for model in within if not model.result.disqualified] or within
    best_first = front(sorted(sound, key=lambda model: model.score), lambda model: model.cost.macs)
    write_best_model(plan.folder, (best := best_first[0]).checkpoint)

    everyone = [source, *models]
    lines = [model.describe(source) for model in everyone]
    lines += [f"The best within the limits is {best.result.name}.", *mishaps]
    lines += ["Training did not improve it, so it is the cut as it was made."] * (best.result.step == 0)
    report = SearchReport(
        summary=[*lines, "The picture has a row for each of these, in order, drawn from the same latents."],
        samples=str(_draw_side_by_side(everyone, plan.folder / "front.png")),
        winner=best.result.architecture,
        score_label="perceptual distance",
        trials=_trials(history),
        on_trials=_ON_TRIALS,
        is_a_front=True,
    )
    write(gather([plan.folder / "models"]), page := plan.folder / "leaderboard.html", report)

    summary = {"run_dir": str(plan.folder), "checkpoint": str(best.checkpoint), "trials": len(history.trials)}
    more = {"front": [model.to_json() for model in best_first], "source": source.to_json()}
    lines += ["", f"The page, with samples: {page}", f"The model: {best.checkpoint}"]
    lines += [f"`sample`, `eval` and `export` find it with --load_path {shlex.quote(str(plan.folder))}"]
    return Report(summary | more, "\n".join(lines))


def _models(plan: ShrinkPlan, standings: Standings, history: History) -> tuple[_Model, list[_Model]]:
    """Return the source, and those of its cuts that have a score and a whole checkpoint."""
    if not (record := history.records[SOURCE]).result:
        raise UserError(f"The source could not be scored. {record.reason}")
    own, _ = fetch_result(source_job(plan), record.result)
    # If more time made a model's training fail, the one that it had before still stands.
    runs = [
        ScoredRun.of(each)
        for each in standings.runs
        if (each.record and each.record.result) or has_result(each.job)
    ]
    is_flattered = any(result.flattered_by for result in (own, *(run.result for run in runs)))

    def model(result: Result, path: Path, generator: GeneratorInterface) -> _Model:
        scores = JobRecord(state="complete", result=result.to_json()).scores
        cost = GeneratorCost(result.params or 0, result.macs or 0, latency_ms(generator))
        return _Model(result, path, generator, cost, combined_fid(scores) if is_flattered else scores["fid"])

    source = model(own, plan.source.checkpoint.path.resolve(), plan.source.generator)
    return source, [
        model(r.result, r.checkpoint, plan.open(r.checkpoint).generator) for r in runs if r.checkpoint
    ]


def _draw_side_by_side(models: Sequence[_Model], path: Path) -> Path:
    rows = [draw_from(model.generator, seed=0)(range(_PICTURE_COLUMNS)).cpu() for model in models]
    write_picture(preview(torch.cat(rows), _PICTURE_COLUMNS), path)
    return path


def _trials(history: History) -> list[TrialSummary]:
    return [
        TrialSummary(
            trial.number,
            "complete" if trial.record.scores else "failed",
            f"widths {', '.join(str(width) for each in trial.genotype.values.values() for width in each)}",
            trial.record.reason or f"a cut for {trial.record.stage}",
            trial.score,
            step=0,
            macs=trial.record.macs,
            params=trial.record.params,
        )
        for trial in history.trials
    ]
