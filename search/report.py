"""What a finished search writes and says."""

import dataclasses
import math
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.record import as_command, program
from ganforge.errors import Diverged, UserError
from ganforge.ranking.cells import describe_scores, visible
from ganforge.ranking.gathering import gather
from ganforge.ranking.output import write
from ganforge.ranking.search_report import FrontReport, SearchReport, TrialSummary
from ganforge.storage.best_model import write_best_model
from ganforge.tasks.launch import flags_to_repeat

from .cutting import trials_of_cuts
from .front import TrainedModel, report_front, trained_models
from .handover import ScoredRun, best_model, by_all_judges
from .jobs.job import History, StoredTrial
from .jobs.runs import has_result
from .plan import SearchPlan
from .session import Session
from .stages.select import front
from .story import importances, score_label, tell
from .tournament import Standings
from .verdicts import judge_pick

# The printed command trains on to this many times the steps of the model that is handed over.
_LONGER = 4
# As Optuna and `--json` name them.
_STATES = {
    **{"complete": "complete", "diverged": "complete", "pruned": "pruned"},
    **{"failed": "failed", "unfinished": "running"},
}


@dataclasses.dataclass(frozen=True)
class Report:
    summary: dict[str, Any]
    text: str


def conclude(session: Session, standings: Standings) -> Report:
    """Hand over the best model, write the page, and return the few lines that end the terminal's output."""
    plan, everything = session.plan, session.scheduler.history()
    history = everything.of("trials")
    # The page lists the trials from scratch, or else the cuts. Their scores are of two kinds.
    cuts = () if history.trials else everything.trials
    runs, mishaps = _split_runs(standings, history)
    pick = standings.model.entrant if standings.model else standings.pick
    assert pick
    plan.whole(pick.genotype).write(best_arch := plan.folder / "best_arch.json")
    model = best_model(session, runs)
    write_best_model(plan.folder, model.checkpoint)

    # The models that trained on had far more compute than the finals, so they are not ranked among them.
    finals = [run for run in runs if all(run.entry is not each for each in standings.trained_on)]
    tables = gather([run.entry.job.folder for run in finals or runs])
    gains, verdicts = judge_pick(session, standings, history, finals) if history.trials else ([], [])
    on_front, trained = _trained_front(session, runs, model)
    result = model.result
    report = SearchReport(
        summary=[
            f"The model is the run named {result.name}, at step {result.step:,}: {describe_scores(result)}.",
            *gains,
            *session.findings(standings, everything),
            *_on_flaws(model, runs),
            *mishaps,
        ],
        samples=str(model.samples or ""),
        winner=result.architecture,
        command=_command(plan, result.step or 1) if model.checkpoint else "",
        trained=trained,
        score_label=score_label(session.inputs.protocol),
        trials=[_summary(plan, trial, history) for trial in history.trials],
        front=[trial.number for trial in _front(history)],
        verdicts=[*verdicts, *session.remarks(standings, history)],
        importances=importances(history),
    )
    report = dataclasses.replace(report, **trials_of_cuts(cuts)) if cuts else report
    page = plan.folder / "leaderboard.html"
    write([dataclasses.replace(table, has_verdicts=False) for table in tables], page, report)

    stages = ("trials", "cuts")
    states = Counter(_STATES[record.state] for record in history.records.values() if record.stage in stages)
    summary: dict[str, Any] = {"run_dir": str(plan.folder), "best_arch": str(best_arch)}
    summary["checkpoint"] = model.checkpoint and str(model.checkpoint)
    summary["trials"] = {state: states[state] for state in _STATES.values()}
    summary["trial_rows"] = _trial_rows(everything)
    summary["front"] = [each.to_json() for each in on_front]
    lines = [*(each.description for each in trained.models), ""] if trained else []
    if plan.search.multi_objective:
        summary["front"] = points = _write_front(plan, history)
        lines = [f"The front of {report.score_label} against MACs:"]
        lines += [*(f"  {p['fid']:8.2f}  {p['macs']:>15,}  {p['arch']}" for p in points), ""]
    lines += [*map(visible, report.summary), "", f"The page, with every trial: {page}"]
    if model.checkpoint:
        lines += [
            f"The model's pictures: {model.samples}",
            f"`sample`, `eval` and `export` find the model with --load_path {shlex.quote(str(plan.folder))}",
            f"To train it on from step {result.step:,}:",
            report.command,
        ]
    else:
        lines += [f"The model was deleted, or trained on another host. The pick's design is in {best_arch}."]
    return Report(summary, "\n".join(lines))


def _trained_front(
    session: Session, runs: Sequence[ScoredRun], model: ScoredRun
) -> tuple[list[TrainedModel], FrontReport | None]:
    """Return the model and the cheaper ones that no other beats, and the page's section if there are any."""
    plan, by_all = session.plan, by_all_judges(session, runs)
    if plan.spec.run.task != DEFAULT_TASK or not model.checkpoint:
        return [], None
    sound = [run for run in runs if run.checkpoint and not run.result.disqualified]
    cheaper = sorted(
        (run for run in sound if run.score(by_all) > model.score(by_all)), key=lambda run: run.score(by_all)
    )
    models = trained_models(front([model, *cheaper], lambda run: run.result.macs), plan.spec, by_all)
    label = score_label(session.final_inputs.protocol, by_all)
    return models, report_front(models, models, label, plan.folder) if len(models) > 1 else None


def _split_runs(standings: Standings, history: History) -> tuple[list[ScoredRun], list[str]]:
    """Return the runs that have a score, and a sentence on each of the others."""
    if not standings.runs:
        raise _why_nothing_was_scored(history.trials)
    scored, mishaps, all_diverged = [], [], True
    for entry in standings.runs:
        _, job, record = entry
        assert record
        who = f"{job.spec.run.exp_name}, seed {job.spec.run.random_seed},"
        # If more time made the pick's training fail, the model that it had before still stands.
        if record.result or (entry is standings.model and has_result(job)):
            scored.append(ScoredRun.of(entry))
        if record.state == "diverged":
            mishaps.append(f"{who} diverged.")
        elif record.reason:
            again = "; the same command tries it again" * (not standings.model or entry is standings.model)
            mishaps.append(f"{who} failed{again}. {record.reason}")
            all_diverged = False
    if all(model.entry.entrant.is_baseline for model in scored):
        raise (Diverged if all_diverged else UserError)(f"No finalist reached a score. {' '.join(mishaps)}")
    return scored, mishaps


def _on_flaws(model: ScoredRun, runs: Sequence[ScoredRun]) -> list[str]:
    if model.result.disqualified:
        return ["No model passed the checks for copies and collapse, so do not trust these scores."]
    flaws = {run.result.name: why for run in runs if (why := run.result.disqualified)}
    return [f"{name} cannot win: it {why}." for name, why in flaws.items()]


def _why_nothing_was_scored(trials: Sequence[StoredTrial]) -> Exception:
    if any(trial.record.state == "diverged" for trial in trials):
        return Diverged("Every trial diverged or failed. Search again with lower --g_lr and --d_lr.")
    reasons = Counter(trial.record.reason for trial in trials)
    return UserError(
        f"No trial reached a score ({'; '.join(f'{count} × {why}' for why, count in reasons.items())}). "
        "If memory ran out, lower the batch sizes or the widths; raise --n_trials to try more."
    )


def _command(plan: SearchPlan, steps: int) -> str:
    """Return a command that continues the model in a new folder, so that the finals stay equal."""
    flags: dict[str, Any] = {"load_path": plan.folder.absolute(), "max_iter": _LONGER * steps}
    flags |= {"time_budget": None} if plan.is_timed else {}
    flags |= {"exp_name": f"{plan.spec.run.exp_name}_winner", **flags_to_repeat(plan.spec)}
    return as_command([*program(), "train"], flags)


def _front(history: History) -> list[StoredTrial]:
    return front(
        [each for each in history.ranked if each.record.state == "complete"], lambda t: t.record.macs
    )


def _summary(plan: SearchPlan, trial: StoredTrial, history: History) -> TrialSummary:
    record, (change, effect) = trial.record, tell(plan, trial, history)
    step = record.rungs[-1][0] if record.rungs else None
    effect = effect or record.reason or ""
    return TrialSummary(
        trial.number, record.state, change, effect, trial.score, step, record.macs, record.params
    )


def _trial_rows(history: History) -> list[dict[str, Any]]:
    """Return each trial as one flat record. All have the same keys, with None for what a trial lacks."""
    rows = []
    for trial in history.trials:
        record = trial.record
        row: dict[str, Any] = {
            "trial": trial.number,
            "kind": "cut" if record.stage == "cuts" else "training",
            "state": record.state,
            "score": trial.score,
            **record.scores,
        }
        row |= {"step": record.rungs[-1][0] if record.rungs else None, "seconds": record.seconds.get("all")}
        row |= {"params": record.params, "macs": record.macs, "reason": record.reason}
        rows.append(row | {f"choice_{name}": value for name, value in sorted(trial.params.items())})
    keys = dict.fromkeys(key for row in rows for key in row)
    # JSON has no infinity.
    return [{key: None if row.get(key) == math.inf else row.get(key) for key in keys} for row in rows]


def _write_front(plan: SearchPlan, history: History) -> list[dict[str, Any]]:
    points = []
    for trial in _front(history):
        path = plan.folder / "front" / f"trial-{trial.number}.json"
        plan.whole(trial.genotype).write(path)
        size = {"macs": trial.record.macs, "params": trial.record.params}
        points.append({"trial": trial.number, "fid": trial.score, **size, "arch": str(path)})
    return points
