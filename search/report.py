"""What a finished search writes and says."""

import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from ganforge.config.design import architecture
from ganforge.config.record import command_line
from ganforge.errors import Diverged, UserError
from ganforge.leaderboard.gathering import gather
from ganforge.leaderboard.output import write
from ganforge.leaderboard.search_report import SearchReport, TrialPoint
from ganforge.leaderboard.text import to_text
from ganforge.leaderboard.verdict import compare

from . import jobs
from .finals import Final
from .records import outcomes, trial_record
from .runner import fetch_result
from .session import Session
from .trials import STATES, counts, front, genotype_of, last_score, ranked, rung_correlations


@dataclasses.dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    text: str


def conclude(session: Session) -> Outcome:
    plan, trials = session.plan, session.study.get_trials(False)
    scored, mishaps = _split_finals(session)
    tables = gather([final.job.folder for final in scored])
    entrants = {final.name: final for final in scored}
    # A mean over the seeds that survived flatters an entrant, so one that has them all goes first.
    rows = sorted(tables[0].rows, key=lambda row: row.seeds < plan.search.final_seeds)
    best = next(row for row in rows if not entrants[row.name].is_baseline)
    winner, best_arch = entrants[best.name], plan.folder / "best_arch.json"
    plan.whole(winner.genotype).write(best_arch)

    baselines = [row for row in rows if entrants[row.name].is_baseline]
    correlations = rung_correlations(trials, session.rungs)
    # The pick is the best of several on these very seeds, so its test is corrected for that.
    tries = len(rows) - len(baselines)
    sentences = [
        f"The search's pick is {best.name}.",
        *(f"Against the baseline: {compare(best, row, tries=tries).sentence}" for row in baselines),
        *mishaps,
        *_on_rungs(correlations),
    ]
    report = SearchReport(
        summary=sentences,
        command=_command(session, winner, best_arch),
        score_label=session.inputs.protocol.label() if session.inputs.protocol else "score",
        trials=_points(trials),
        importances=_importances(trials),
        rung_correlations=correlations,
        winner=architecture(winner.job.spec),
    )
    write(tables, page := plan.folder / "leaderboard.html", report)

    summary: dict[str, Any] = {
        "run_dir": str(plan.folder),
        "best_arch": str(best_arch),
        "trials": counts(trials),
    }
    lines = [to_text(tables).rstrip(), "", *sentences]
    if plan.search.multi_objective:
        summary["front"] = points = _write_front(session, trials)
        lines += ["", f"The front of {report.score_label} against MACs:"]
        lines += [f"  {p['fid']:8.2f}  {p['macs']:>15,}  {p['arch']}" for p in points]
    lines += ["", f"The page, with samples: {page}"]
    lines += ["To train the winner in full (`ganforge train` takes the same flags):", "", report.command]
    return Outcome(summary, "\n".join(lines))


def _split_finals(session: Session) -> tuple[list[Final], list[str]]:
    """The finals that have a score, and a sentence on each of the others."""
    finals, ended = session.finals(), outcomes(session.study)
    if not finals:
        raise _why_nothing_was_scored(session.study.get_trials(False))
    scored, mishaps, all_diverged = [], [], True
    for final in finals:
        outcome = ended.get(
            final.job.key, jobs.Outcome(failed="Another host has since changed the finalists.")
        )
        who = f"{final.name}, seed {final.job.spec.run.random_seed},"
        if outcome.result:
            fetch_result(final.job, outcome)
            scored.append(final)
        elif outcome.diverged:
            mishaps.append(f"{who} diverged.")
        else:
            mishaps.append(f"{who} failed; the same command tries it again. {outcome.failed}")
            all_diverged = False
    if all(final.is_baseline for final in scored):
        raise (Diverged if all_diverged else UserError)(f"No finalist reached a score. {' '.join(mishaps)}")
    return scored, mishaps


def _why_nothing_was_scored(trials: Sequence[FrozenTrial]) -> Exception:
    if any(trial_record(trial).diverged is not None for trial in trials):
        return Diverged("Every trial diverged or failed. Search again with lower --g_lr and --d_lr.")
    reasons = Counter(trial_record(trial).failure or "killed" for trial in trials)
    return UserError(
        f"No trial reached a score ({'; '.join(f'{count} × {why}' for why, count in reasons.items())}). "
        "If memory ran out, lower the batch sizes or the widths; raise --n_trials to try more."
    )


def _command(session: Session, winner: Final, genotype: Path) -> str:
    search = session.plan.spec.run
    spec = winner.job.spec.replace(exp_name=f"{search.exp_name}_winner", log_dir=search.log_dir)
    return command_line(spec, genotype)


def _on_rungs(correlations: Sequence[tuple[int, int, float | None, int]]) -> list[str]:
    known = [
        f"step {a:,} with {b:,}: {rho:.2f} ({n} trials)" for a, b, rho, n in correlations if rho is not None
    ]
    if known:
        return [f"How well early rungs predicted later ones, by rank correlation: {'; '.join(known)}."]
    return ["Too few trials passed a rung to say how well it predicts the next."] if correlations else []


def _points(trials: Sequence[FrozenTrial]) -> list[TrialPoint]:
    on_front = {trial.number for trial in front(trials)}
    points = []
    for trial in trials:
        if trial.state in STATES:
            step, score = last_score(trial) or (None, None)
            macs, params = trial_record(trial).macs, trial_record(trial).params
            points.append(
                TrialPoint(
                    trial.number, STATES[trial.state], score, step, macs, params, trial.number in on_front
                )
            )
    return points


def _importances(trials: Sequence[FrozenTrial]) -> dict[str, float]:
    """Optuna's importances for a trial's rank, so that pruned trials, which are most of them, count too."""
    order = ranked(trials)
    if len(order) < 4:
        return {}
    scratch = optuna.create_study()
    for rank, trial in enumerate(order):
        scratch.add_trial(
            optuna.trial.create_trial(
                state=TrialState.COMPLETE, value=rank, params=trial.params, distributions=trial.distributions
            )
        )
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
