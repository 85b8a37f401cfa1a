"""What a finished search writes and says."""

import dataclasses
import math
import shlex
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna

from ganforge.config.record import command_line
from ganforge.errors import Diverged, UserError
from ganforge.leaderboard.gathering import gather
from ganforge.leaderboard.output import write
from ganforge.leaderboard.search_report import SearchReport, TrialSummary
from ganforge.leaderboard.table import Table
from ganforge.leaderboard.text import to_text
from ganforge.leaderboard.verdict import compare
from ganforge.storage.design import architecture

from .handover import ScoredRun, best_model, hand_over
from .jobs.job import History, Trial
from .jobs.runs import has_result
from .session import Session
from .spaces.proposals import by_rank
from .stages.select import front
from .story import tell
from .tournament import DEFAULT, Entrant, Standings

# The printed command trains for this many times the steps of the model that is handed over.
_LONGER = 4


@dataclasses.dataclass(frozen=True)
class Report:
    summary: dict[str, Any]
    text: str


def conclude(session: Session, standings: Standings) -> Report:
    plan, history = session.plan, session.scheduler.history()
    models, mishaps = _split_runs(standings, history)
    tables = gather([model.entry.job.folder for model in models])
    pick = standings.pick
    assert pick
    # The pick's longest training that has a score.
    longest = ([m for m in models if m.entry.entrant is pick] or models)[-1]
    best_arch = plan.folder / "best_arch.json"
    plan.whole(pick.genotype).write(best_arch)
    hand_over(model := best_model(session, models), plan.folder)

    finals = [m for m in models if m.entry is not standings.model]
    trained = [_on_the_model(longest, tables)] if longest.entry is standings.model and finals else []
    trained += _on_the_handover(model, models, longest)
    verdicts = _verdicts(session, pick, finals, tables, history) if finals else []
    report = SearchReport(
        summary=[*verdicts, *trained, *mishaps, *session.remarks(standings, history)],
        command=_command(session, pick, best_arch, longest.result.step or 1),
        score_label=session.inputs.protocol.counted() if session.inputs.protocol else "score",
        trials=_points(session, history),
        importances=_importances(history.trials),
        rung_correlations=[(int(a), int(b), r, n) for a, b, r, n in session.correlations(standings, history)],
        winner=architecture(longest.entry.job.spec),
    )
    write(tables, page := plan.folder / "leaderboard.html", report)

    summary: dict[str, Any] = {"run_dir": str(plan.folder), "best_arch": str(best_arch)}
    summary |= {"checkpoint": model.checkpoint and str(model.checkpoint), "trials": _counts(history)}
    # The trained model had far more compute than the finals, so it is not printed among them.
    printed = gather([m.entry.job.folder for m in finals]) if standings.model and finals else tables
    lines = [to_text(printed).rstrip(), "", *report.summary]
    if plan.search.multi_objective:
        summary["front"] = points = _write_front(session, history)
        lines += ["", f"The front of {report.score_label} against MACs:"]
        lines += [f"  {p['fid']:8.2f}  {p['macs']:>15,}  {p['arch']}" for p in points]
    lines += ["", f"The page, with samples: {page}"]
    if model.checkpoint:
        lines += [f"The trained model: {model.checkpoint}", f"Its samples: {model.samples}"]
        lines += [f"`sample`, `eval` and `export` find it with --load_path {shlex.quote(str(plan.folder))}"]
    else:
        lines += ["The trained model is not on this disk. It was deleted, or trained on another host."]
    lines += ["To train the pick for longer:", "", report.command]
    return Report(summary, "\n".join(lines))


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
        elif record.state == "failed":
            again = "; the same command tries it again" * (not standings.model or entry is standings.model)
            mishaps.append(f"{who} failed{again}. {record.reason}")
            all_diverged = False
    if all(model.entry.entrant.is_baseline for model in scored):
        raise (Diverged if all_diverged else UserError)(f"No finalist reached a score. {' '.join(mishaps)}")
    return scored, mishaps


def _is_flattered(tables: Sequence[Table]) -> bool:
    return any(row.flattered_by for row in tables[0].rows)


def _verdicts(
    session: Session, pick: Entrant, finals: Sequence[ScoredRun], tables: Sequence[Table], history: History
) -> list[str]:
    """Say how the pick compares with the starting design and the baselines."""
    entrants = {final.entry.entrant for final in finals}
    start = next((each.name for each in entrants if each.genotype.key == session.default.key), DEFAULT)
    if pick.name == start:
        name = "the default" if pick.name == DEFAULT else pick.name
        sentences = [f"The search's pick is {name}, its starting design: searching gained nothing."]
    else:
        by_all = len(tables) > 1 and (session.plan.is_timed or _is_flattered(tables))
        sentences = [f"The search's pick is {pick.name}{', by the geometric mean of its scores' * by_all}."]
    # The pick is the best of several on these very seeds, so its test is corrected for that.
    tries = len(history.ranked) - 1 if session.plan.is_timed else sum(not e.is_baseline for e in entrants)
    rivals = {final.entry.entrant.name: "the baseline" for final in finals if final.entry.entrant.is_baseline}
    rivals[start] = "the default" if start == DEFAULT else rivals.get(start, "the first trial")
    for name, rival in rivals.items():
        for table in tables:
            rows = {row.name: row for row in table.rows}
            if name != pick.name and name in rows and pick.name in rows:
                under = f", under {table.protocol.label()}" * (len(tables) > 1)
                verdict = compare(rows[pick.name], rows[name], tries=max(tries, 1))
                sentences.append(f"Against {rival}{under}: {verdict.sentence}")
    return sentences


def _on_the_model(model: ScoredRun, tables: Sequence[Table]) -> str:
    rows = [(table, row) for table in tables for row in table.rows if row.name == model.result.name]
    scores = [
        t.protocol.counted("fid", f"{r.mean('fid'):.2f}") + " (flattered)" * bool(r.flattered_by)
        for t, r in rows
    ]
    return (
        "The finals all had the same compute, counted as FLOPs plus a charge for each call to PyTorch. "
        f"The pick then trained on to step {model.result.step:,}: {', '.join(scores)}."
    )


def _on_the_handover(model: ScoredRun, models: Sequence[ScoredRun], pick: ScoredRun) -> list[str]:
    """Say which models cannot win, and which is handed over if that is not the pick's."""

    def who(each: ScoredRun) -> str:
        return f"{each.result.name}, seed {each.result.seed},"

    sentences = [f"{who(each)} cannot win: it {why}." for each in models if (why := each.result.disqualified)]
    if model.result.disqualified:
        sentences.append("No model passed the checks for copies and collapse, so do not trust these scores.")
    if model.result.name != pick.result.name:
        sentences.append(
            f"The best model, which is handed over, is {who(model)} at step {model.result.step:,}."
        )
    return sentences


def _why_nothing_was_scored(trials: Sequence[Trial]) -> Exception:
    if any(trial.record.state == "diverged" for trial in trials):
        return Diverged("Every trial diverged or failed. Search again with lower --g_lr and --d_lr.")
    reasons = Counter(trial.record.reason for trial in trials)
    return UserError(
        f"No trial reached a score ({'; '.join(f'{count} × {why}' for why, count in reasons.items())}). "
        "If memory ran out, lower the batch sizes or the widths; raise --n_trials to try more."
    )


def _command(session: Session, pick: Entrant, genotype: Path, steps: int) -> str:
    """Return a command that trains the pick afresh for longer, on the search's data and scoring."""
    search, longer = session.plan.spec.run, _LONGER * steps
    own: dict[str, Any] = {"exp_name": f"{search.exp_name}_winner", "log_dir": search.log_dir}
    if session.plan.is_timed:
        # Its rates decay, so its last step is its best.
        own |= {"val_iter": longer}
    elif "val_iter" not in session.plan.pinned:
        own |= {"val_iter": steps}
    spec = session.plan.final_spec(pick.genotype, max_iter=longer, **own)
    # `scripts/search.sh` does not put its environment on the user's path.
    program = shutil.which("ganforge")
    on_path = program and Path(program).parent == Path(sys.executable).parent
    words = ["ganforge"] if on_path else [sys.executable, "-m", "ganforge"]
    return shlex.join([*words, "train", *shlex.split(command_line(spec, genotype))[2:]])


# As Optuna and `--json` name them.
_STATES = {
    "complete": "complete",
    "diverged": "complete",
    "pruned": "pruned",
    "failed": "failed",
    "unfinished": "running",
}


def _counts(history: History) -> dict[str, int]:
    found = Counter(_STATES[record.state] for record in history.records.values() if record.stage == "trials")
    return {state: found[state] for state in _STATES.values()}


def _front(history: History) -> list[Trial]:
    return front(
        [each for each in history.ranked if each.record.state == "complete"], lambda t: t.record.macs
    )


def _points(session: Session, history: History) -> list[TrialSummary]:
    on_front, points = {trial.number for trial in _front(history)}, []
    for trial in history.trials:
        record = trial.record
        step, score = (record.rungs[-1][0], record.scores["fid"]) if record.scores else (None, None)
        story = tell(session.plan, trial, history)
        size = (record.macs, record.params)
        points.append(
            TrialSummary(
                trial.number, _STATES[record.state], *story, score, step, *size, trial.number in on_front
            )
        )
    return points


def _importances(trials: Sequence[Trial]) -> dict[str, float]:
    """Optuna's importances for a trial's rank, so that pruned trials, which are most of them, count too."""
    order = by_rank(trials)
    if len(order) < 4:
        return {}
    scratch = optuna.create_study()
    scratch.add_trials(order)
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.25, 2 / len(order)))
    # Optuna warns of each choice that few trials made, which in a small study is the rule.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = optuna.importance.get_param_importances(scratch, evaluator=evaluator)
    return {name: float(share) for name, share in found.items() if math.isfinite(share)}


def _write_front(session: Session, history: History) -> list[dict[str, Any]]:
    points = []
    for trial in _front(history):
        path = session.plan.folder / "front" / f"trial-{trial.number}.json"
        session.plan.whole(trial.genotype).write(path)
        size = {"macs": trial.record.macs, "params": trial.record.params}
        points.append({"trial": trial.number, "fid": trial.score, **size, "arch": str(path)})
    return points
