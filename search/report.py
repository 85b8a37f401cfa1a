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
from optuna.trial import FrozenTrial

from ganforge.config.record import command_line
from ganforge.errors import Diverged, UserError
from ganforge.leaderboard.gathering import gather
from ganforge.leaderboard.output import write
from ganforge.leaderboard.search_report import SearchReport, TrialSummary
from ganforge.leaderboard.table import Row, Table
from ganforge.leaderboard.text import to_text
from ganforge.leaderboard.verdict import compare
from ganforge.storage.design import architecture

from .finals import Final
from .handover import Model, best_model, hand_over
from .jobs import Outcome
from .proposals import by_rank
from .race import DEFAULT
from .records import outcomes, trial_record
from .runs import has_result
from .session import Findings, Session
from .trials import STATES, counts, front, genotype_of, last_score

# The printed command trains for this many times the steps of the model that is handed over.
_LONGER = 4


@dataclasses.dataclass(frozen=True)
class Report:
    summary: dict[str, Any]
    text: str


def conclude(session: Session) -> Report:
    plan, trials, found = session.plan, session.study.get_trials(deepcopy=False), session.findings()
    models, mishaps = _split_finals(session, found)
    scored = [model.final for model in models]
    tables = gather([final.job.folder for final in scored])
    pick, row = _pick(found, scored, tables, plan.search.final_seeds)
    best_arch = plan.folder / "best_arch.json"
    plan.whole(pick.genotype).write(best_arch)
    hand_over(model := best_model(session, models), plan.folder)

    trained = [_on_the_model(row, tables)] if pick is found.pick and found.finals else []
    trained += _on_the_handover(model, models, pick)
    report = SearchReport(
        summary=[*_verdicts(found, pick, scored, tables), *trained, *mishaps, *found.sentences],
        command=_command(session, pick, best_arch, row.best.step or 1),
        score_label=session.inputs.protocol.counted() if session.inputs.protocol else "score",
        trials=_points(trials),
        importances=_importances(trials),
        rung_correlations=found.correlations,
        winner=architecture(pick.job.spec),
    )
    write(tables, page := plan.folder / "leaderboard.html", report)

    summary: dict[str, Any] = {"run_dir": str(plan.folder), "best_arch": str(best_arch)}
    summary |= {"checkpoint": model.checkpoint and str(model.checkpoint), "trials": counts(trials)}
    # The trained model had far more compute than the finals, so it is not printed among them.
    finals = [final.job.folder for final in scored if final is not found.pick]
    lines = [to_text(gather(finals) if found.pick and finals else tables).rstrip(), "", *report.summary]
    if plan.search.multi_objective:
        summary["front"] = points = _write_front(session, trials)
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


def _split_finals(session: Session, found: Findings) -> tuple[list[Model], list[str]]:
    """Return the runs that have a score, and a sentence on each of the others."""
    finals, ended = found.runs, outcomes(session.study)
    if not finals:
        raise _why_nothing_was_scored(session.study.get_trials(deepcopy=False))
    scored, mishaps, all_diverged = [], [], True
    for final in finals:
        outcome = ended.get(final.job.key, Outcome(failed="Another host has since changed the finalists."))
        who = f"{final.job.spec.run.exp_name}, seed {final.job.spec.run.random_seed},"
        # If more time made the pick's training fail, the model that it had before still stands.
        if outcome.result or (final is found.pick and has_result(final.job)):
            scored.append(Model.of(final, outcome))
        if outcome.result:
            continue
        if outcome.diverged:
            mishaps.append(f"{who} diverged.")
        else:
            again = "; the same command tries it again" * (not found.pick or final is found.pick)
            mishaps.append(f"{who} failed{again}. {outcome.failed}")
            all_diverged = False
    if all(model.final.is_baseline for model in scored):
        raise (Diverged if all_diverged else UserError)(f"No finalist reached a score. {' '.join(mishaps)}")
    return scored, mishaps


def _pick(found: Findings, scored: Sequence[Final], tables: Sequence[Table], seeds: int) -> tuple[Final, Row]:
    """Return the design that the search picks, and the row of its longest training that has a score."""
    own = [final for final in scored if not final.is_baseline]
    if found.pick:
        own = [found.pick] if found.pick in own else [f for f in own if f.name == found.pick.name] or own
    else:
        out = {row.name for row in tables[0].rows if row.disqualified}
        sound = [final for final in scored if final.name not in out]
        own = [final for final in sound if not final.is_baseline] or sound or own
    by_name = {final.job.spec.run.exp_name: final for final in own}
    rows = list(tables[0].rows)
    if _is_flattered(tables):
        means = [
            {r.name: mean for r in table.rows if (mean := r.mean("fid")) is not None} for table in tables
        ]
        rows.sort(key=lambda row: math.prod(each.get(row.name, math.inf) for each in means))
    # A mean over the seeds that survived flatters an entrant, so one that has them all goes first.
    rows.sort(key=lambda row: row.seeds < seeds and not found.pick)
    return next((by_name[row.name], row) for row in rows if row.name in by_name)


def _is_flattered(tables: Sequence[Table]) -> bool:
    return any(row.flattered_by for row in tables[0].rows)


def _verdicts(found: Findings, pick: Final, scored: Sequence[Final], tables: Sequence[Table]) -> list[str]:
    """Say how the pick compares with the starting design and the baselines."""
    if not found.finals:
        return []
    if pick.name == found.start:
        name = "the default" if pick.name == DEFAULT else pick.name
        sentences = [f"The search's pick is {name}, its starting design: searching gained nothing."]
    else:
        by_all = len(tables) > 1 and bool(found.pick or _is_flattered(tables))
        sentences = [f"The search's pick is {pick.name}{', by the geometric mean of its scores' * by_all}."]
    # The pick is the best of several on these very seeds, so its test is corrected for that.
    tries = found.tries or len({final.name for final in scored if not final.is_baseline})
    rivals = {final.name: "the baseline" for final in scored if final.is_baseline}
    rivals[found.start] = (
        "the default" if found.start == DEFAULT else rivals.get(found.start, "the first trial")
    )
    for name, rival in rivals.items():
        for table in tables:
            rows = {row.name: row for row in table.rows}
            if name != pick.name and name in rows and pick.name in rows:
                under = f", under {table.protocol.label()}" * (len(tables) > 1)
                verdict = compare(rows[pick.name], rows[name], tries=tries)
                sentences.append(f"Against {rival}{under}: {verdict.sentence}")
    return sentences


def _on_the_model(model: Row, tables: Sequence[Table]) -> str:
    rows = [(table, row) for table in tables for row in table.rows if row.name == model.name]
    scores = [
        t.protocol.counted("fid", f"{r.mean('fid'):.2f}") + " (flattered)" * bool(r.flattered_by)
        for t, r in rows
    ]
    return (
        "The finals all had the same compute, counted as FLOPs plus a charge for each call to PyTorch. "
        f"The pick then trained on to step {model.best.step:,}, as {model.name}: {', '.join(scores)}."
    )


def _on_the_handover(model: Model, models: Sequence[Model], pick: Final) -> list[str]:
    """Say which models cannot win, and which is handed over if that is not the pick's."""

    def who(each: Model) -> str:
        return f"{each.result.name}, seed {each.result.seed},"

    sentences = [f"{who(each)} cannot win: it {why}." for each in models if (why := each.result.disqualified)]
    if model.result.disqualified:
        sentences.append("No model passed the checks for copies and collapse, so do not trust these scores.")
    if model.result.name != pick.job.spec.run.exp_name:
        sentences.append(
            f"The best model, which is handed over, is {who(model)} at step {model.result.step:,}."
        )
    return sentences


def _why_nothing_was_scored(trials: Sequence[FrozenTrial]) -> Exception:
    if any(trial_record(trial).diverged is not None for trial in trials):
        return Diverged("Every trial diverged or failed. Search again with lower --g_lr and --d_lr.")
    reasons = Counter(trial_record(trial).failure or "killed" for trial in trials)
    return UserError(
        f"No trial reached a score ({'; '.join(f'{count} × {why}' for why, count in reasons.items())}). "
        "If memory ran out, lower the batch sizes or the widths; raise --n_trials to try more."
    )


def _command(session: Session, pick: Final, genotype: Path, steps: int) -> str:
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


def _points(trials: Sequence[FrozenTrial]) -> list[TrialSummary]:
    on_front = {trial.number for trial in front(trials)}
    points = []
    for trial in trials:
        if trial.state in STATES:
            step, score = last_score(trial) or (None, None)
            macs, params = trial_record(trial).macs, trial_record(trial).params
            points.append(
                TrialSummary(
                    trial.number,
                    STATES[trial.state],
                    "",
                    "",
                    score,
                    step,
                    macs,
                    params,
                    trial.number in on_front,
                )
            )
    return points


def _importances(trials: Sequence[FrozenTrial]) -> dict[str, float]:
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


def _write_front(session: Session, trials: Sequence[FrozenTrial]) -> list[dict[str, Any]]:
    points = []
    for trial in front(trials):
        path = session.plan.folder / "front" / f"trial-{trial.number}.json"
        session.plan.whole(genotype_of(trial)).write(path)
        size = {name: getattr(trial_record(trial), name) for name in ("macs", "params")}
        points.append({"trial": trial.number, "fid": trial.values[0], **size, "arch": str(path)})
    return points
