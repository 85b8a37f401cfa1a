"""What a comparison says before it trains, and what it writes when it has."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from ganforge.errors import Diverged, UserError
from ganforge.files import validated, write_json
from ganforge.leaderboard import Table, gather
from ganforge.leaderboard.cells import count, duration, visible
from ganforge.protocol import Protocol, scores_of
from ganforge.storage.results import Result, StoredProtocol
from ganforge.storage.unranked import FILE_NAME, Unranked, write_unranked

from ..jobs import History, Job, Outcome
from ..runs import fetch_result
from .policy import Comparison, Contender
from .session import Session

_LONGEST_REASON = 100


def jobs_left(comparison: Comparison, contender: Contender, history: History) -> int:
    ended = sum(job.key in history.ended for job in comparison.jobs(contender, history))
    return comparison.seeds + comparison.tune - ended


def seconds_left(comparison: Comparison, history: History) -> float:
    """Estimate the time that the remaining jobs would take one worker."""
    terms = comparison.terms
    return sum(
        jobs_left(comparison, each, history) * terms.seconds(each.cost) for each in comparison.contenders
    )


def describe_terms(comparison: Comparison) -> str:
    terms, tune = comparison.terms, comparison.tune
    unit = {"flops": "FLOPs", "images": "training images"}.get(terms.equal, terms.equal)
    amount = (
        duration(terms.amount) + ", scoring included"
        if terms.equal == "time"
        else f"{count(terms.amount)} {unit}"
    )
    tuning = f", after {tune} trial{'s' * (tune > 1)} of its learning rates on another seed" * (tune > 0)
    return f"Each entrant gets {comparison.seeds} seed{'s' * (comparison.seeds > 1)} of {amount}{tuning}."


def describe_plan(session: Session, comparison: Comparison) -> tuple[list[str], list[str], float]:
    """Return the plan's lines, its warnings, and the seconds that it should take."""
    terms, history = comparison.terms, session.scheduler.history()
    scoring = comparison.contenders[0].spec.scoring
    extractor = scoring.feature_extractor + f"@{scoring.extractor_size}" * bool(scoring.extractor_size)
    lines = [f"Comparison folder: {session.folder}", describe_terms(comparison)]
    lines += ["These terms are those of the comparison that is already there."] * session.continues
    lines.append(f"Scoring: {scoring.num_eval_imgs:,} images, by {extractor}.")
    width = max(len(visible(each.name)) for each in comparison.contenders)
    for each in comparison.contenders:
        steps = min(terms.steps(each.cost), each.spec.steps.max_iter or math.inf)
        lines.append(
            f"  {visible(each.name):<{width}}  {count(steps):>5} steps  {count(steps * each.cost.images):>5} "
            f"images  {count(steps * each.cost.flops):>5} FLOPs  about {duration(terms.seconds(each.cost))} "
            f"a run; {jobs_left(comparison, each, history)} to train"
        )
    seconds = seconds_left(comparison, history) / session.workers
    lines.append(f"About {duration(seconds)} in all." if seconds else "Nothing is left to train.")

    warnings = []
    if seconds > 1.1 * max(session.seconds_left(), 0):
        cause = "New runs get what the earlier ones had. For new terms, choose another --exp_name."
        if not session.continues:
            cause = "Raise it, or lower --seeds, --tune or --num_eval_imgs."
        warnings.append(f"This will take longer than --time_budget. {cause}")
    elif session.budget and any(
        terms.overhead(e.cost) > terms.seconds(e.cost) / 2 for e in comparison.contenders
    ):
        warnings.append(
            "Scoring and saving will take most of a run. Raise --time_budget, or lower --num_eval_imgs."
        )
    return lines, warnings, seconds


def conclude(session: Session, comparison: Comparison) -> list[Table]:
    """Gather the table's runs, and write beside them the lost seeds, the floor and the tuning trials."""
    history = session.scheduler.history()
    runs = {each.name: comparison.runs(each, history) for each in comparison.contenders}
    failed = Outcome(failed="another host has since changed its rates")
    ended = {name: [history.ended.get(job.key, failed) for job in jobs] for name, jobs in runs.items()}
    ended |= {name: [Outcome(failed=why)] * comparison.seeds for name, why in session.broken.items()}
    scored = {
        name: [
            (job, _fetch(job, outcome))
            for job, outcome in zip(jobs, ended[name], strict=True)
            if outcome.result
        ]
        for name, jobs in runs.items()
    }
    examples = {name: pairs[0][1] for name, pairs in scored.items() if pairs}
    if not examples:
        diverged = all(outcome.diverged for outcomes in ended.values() for outcome in outcomes)
        reasons = "; ".join(f"{name}: {_lost(outcomes)}" for name, outcomes in ended.items())
        advice = "Lower --g_lr and --d_lr, or give --tune." if diverged else "The same command tries again."
        raise (Diverged if diverged else UserError)(f"No entrant reached a score ({reasons}). {advice}")

    unranked = _floor(session, list(examples.values()))
    for name, outcomes in ended.items():
        if note := _lost(outcomes):
            # An entrant without a score stands in the first entrant's tables.
            like, design = examples.get(name) or next(iter(examples.values())), None
            design = like.design if name in examples else None
            unranked += [
                Unranked("lost", name, note, protocol, design=design) for protocol in _protocols(like)
            ]
    write_unranked(unranked, session.folder)
    if comparison.tune:
        _write_trials(comparison, history)
    return gather(
        [*(job.folder for pairs in scored.values() for job, _ in pairs), session.folder / FILE_NAME]
    )


def _fetch(job: Job, outcome: Outcome) -> Result:
    """Return a run's result, which on disk now has the entrant's present name."""
    result, path = fetch_result(job, outcome)
    if result.name != job.spec.run.exp_name:
        dataclasses.replace(result, name=str(job.spec.run.exp_name)).write(path)
    return result


def _protocols(result: Result) -> list[StoredProtocol]:
    return [result.protocol, *(judge.protocol for judge in result.judges.values())]


def _lost(outcomes: Sequence[Outcome]) -> str:
    """Say how many of an entrant's seeds have no score, and why."""
    reasons = Counter(
        "diverged" if outcome.diverged else f"failed ({_brief(outcome.failed or '')})"
        for outcome in outcomes
        if not outcome.result
    )
    total = len(outcomes)
    return "; ".join(
        f"{number} of {total} seeds " * (number < total) + why for why, number in reasons.items()
    )


def _brief(reason: str) -> str:
    text = " ".join(reason.split()).rstrip(".")
    return text if len(text) <= _LONGEST_REASON else f"{text[: _LONGEST_REASON - 3]}..."


def _floor(session: Session, results: Sequence[Result]) -> list[Unranked]:
    if not (floor := session.floor):
        return []
    rows = []
    for result in results:
        for protocol in _protocols(result):
            judge = None if protocol == result.protocol else validated(protocol, Protocol, result.name)
            row = Unranked("floor", "real images", floor["note"], protocol, scores_of(judge, floor["scores"]))
            rows += [row] * (row not in rows)
    return rows


def _write_trials(comparison: Comparison, history: History) -> None:
    trials = {
        each.name: [
            {
                **each.rates(trial.factors),
                "seed": trial.job.spec.run.random_seed,
                "scores": next((scores for _, scores in history.ended[trial.job.key].rungs), None),
            }
            for trial in comparison.trials(each, history)[0]
        ]
        for each in comparison.contenders
    }
    write_json(comparison.folder / "tuning.json", {"format_version": 1, "trials": trials})
