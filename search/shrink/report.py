"""What a finished shrink writes and says."""

import dataclasses
import shlex

from ganforge.config.genotype import Genotype
from ganforge.errors import Diverged, UserError
from ganforge.protocol import AnyProtocol
from ganforge.ranking.gathering import gather
from ganforge.ranking.output import write
from ganforge.ranking.search_report import SearchReport
from ganforge.storage.best_model import write_best_model
from ganforge.tasks.limits import limits_of

from ..cutting import trials_of_cuts
from ..front import TrainedModel, front_of, report_front, trained_models
from ..handover import ScoredRun
from ..jobs.job import History
from ..jobs.runs import has_result
from ..report import Report
from ..story import score_label
from ..tournament import Entrant, Entry, Standings
from .plan import ShrinkPlan
from .source_score import SOURCE, source_job


def conclude(
    plan: ShrinkPlan, standings: Standings, history: History, protocol: AnyProtocol | None
) -> Report:
    own, runs = _source_run(plan, history), _scored_runs(standings)
    is_flattered = any(run.result.flattered_by for run in (own, *runs))
    source = TrainedModel.of(own, plan.source.generator, is_flattered)
    models, limits = trained_models(runs, plan.spec, is_flattered), limits_of(plan.spec)
    mishaps = [
        f"{entrant.name} {record.state}. {record.reason}"
        for entrant, _, record in standings.runs
        if record and not record.result
    ]
    mishaps += [
        f"{run.result.name} cannot win: it {why}." for run in runs if (why := run.result.disqualified)
    ]
    mishaps += [
        f"{model.run.result.name} now measures over the limits; the same command times it again."
        for model in models
        if not model.cost.is_within(limits)
    ]
    if not (front := front_of(models, limits)):
        states = {record.state for _, _, record in standings.runs if record}
        reasons = {trial.record.reason for trial in history.trials if trial.record.reason}
        raise (Diverged if states == {"diverged"} else UserError)(
            " ".join(["No model within the limits reached a score.", *mishaps, *sorted(reasons)])
        )
    write_best_model(plan.folder, (best := front[0].run).checkpoint)

    lines = [f"The best within the limits is {best.result.name}.", *mishaps]
    lines += ["Training did not improve it, so it is the cut as it was made."] * (best.result.step == 0)
    trained = report_front([source, *models], front, score_label(protocol, is_flattered), plan.folder)
    report = SearchReport(
        summary=lines,
        samples=str(best.samples or ""),
        winner=best.result.architecture,
        trained=trained,
        **trials_of_cuts(history.trials),
    )
    write(gather([plan.folder / "models"]), page := plan.folder / "leaderboard.html", report)

    summary = {"run_dir": str(plan.folder), "checkpoint": str(best.checkpoint), "trials": len(history.trials)}
    more = {"front": [model.to_json() for model in front], "source": source.to_json()}
    lines = [*(model.description for model in trained.models), *lines]
    lines += ["", f"The page, with samples: {page}", f"The model: {best.checkpoint}"]
    lines += [f"`sample`, `eval` and `export` find it with --load_path {shlex.quote(str(plan.folder))}"]
    return Report(summary | more, "\n".join(lines))


def _source_run(plan: ShrinkPlan, history: History) -> ScoredRun:
    if not (record := history.records[SOURCE]).result:
        raise UserError(f"The source could not be scored. {record.reason}")
    run = ScoredRun.of(Entry(Entrant(SOURCE, Genotype({})), source_job(plan), record))
    return dataclasses.replace(run, checkpoint=plan.source.checkpoint.path.resolve())


def _scored_runs(standings: Standings) -> list[ScoredRun]:
    # If more time made a model's training fail, the one that it had before still stands.
    return [
        ScoredRun.of(each)
        for each in standings.runs
        if (each.record and each.record.result) or has_result(each.job)
    ]
