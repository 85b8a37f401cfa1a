"""What a comparison says before it trains, and what it writes when it has."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ganforge.errors import Diverged, UserError
from ganforge.files import validated, write_json
from ganforge.protocol import Protocol, scores_of
from ganforge.ranking.cells import count, duration, visible
from ganforge.ranking.gathering import gather
from ganforge.ranking.table import Table
from ganforge.storage.results import Result, StoredProtocol
from ganforge.storage.study import JobRecord
from ganforge.storage.unranked import FILE_NAME, Unranked, write_unranked

from ..jobs.job import History, Job
from ..jobs.runs import fetch_result
from ..stages.tune_rates import RATES
from ..tournament import Standings
from .session import ComparisonSession
from .stages import Comparison

_LONGEST_REASON = 100


def _jobs_left(comparison: Comparison, history: History) -> dict[str, float]:
    """Count each entrant's jobs that have not ended. One that is under way counts for what is left of it."""
    left = {}
    for entrant in comparison.tournament().standings(history).entrants:
        steps, entries = (
            comparison.terms.steps(comparison.contenders[entrant.name].cost),
            entrant.tuning + entrant.finals,
        )
        records = [history.records.get(entry.job.key, JobRecord()) for entry in entries]
        done = sum(1 if record.has_ended else min(record.step / steps, 0.99) for record in records)
        left[entrant.name] = comparison.seeds + comparison.tune - done
    return left


def seconds_left(comparison: Comparison, history: History) -> float:
    """Estimate the time that the remaining jobs would take one worker."""
    seconds = {name: comparison.terms.seconds(each.cost) for name, each in comparison.contenders.items()}
    return sum(jobs * seconds[name] for name, jobs in _jobs_left(comparison, history).items())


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


def describe_plan(session: ComparisonSession, comparison: Comparison) -> tuple[list[str], list[str], float]:
    """Return the plan's lines, its warnings, and the seconds that it should take."""
    terms, history = comparison.terms, session.scheduler.history()
    scoring = next(iter(comparison.contenders.values())).spec.scoring
    extractor = scoring.feature_extractor + f"@{scoring.extractor_size}" * bool(scoring.extractor_size)
    lines = [f"Comparison folder: {session.folder}", describe_terms(comparison)]
    lines += ["These terms are those of the comparison that is already there."] * session.continues
    lines.append(f"Scoring: {scoring.num_eval_imgs:,} images, by {extractor}.")
    width = max(len(visible(name)) for name in comparison.contenders)
    left = _jobs_left(comparison, history)
    for name, each in comparison.contenders.items():
        steps = min(terms.steps(each.cost), each.spec.steps.max_iter or math.inf)
        lines.append(
            f"  {visible(name):<{width}}  {count(steps):>5} steps  {count(steps * each.cost.images):>5} "
            f"images  {count(steps * each.cost.flops):>5} FLOPs  about {duration(terms.seconds(each.cost))} "
            f"a run; {math.ceil(left[name])} to train"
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
        terms.overhead(e.cost) > terms.seconds(e.cost) / 2 for e in comparison.contenders.values()
    ):
        warnings.append(
            "Scoring and saving will take most of a run. Raise --time_budget, or lower --num_eval_imgs."
        )
    return lines, warnings, seconds


def conclude(session: ComparisonSession, comparison: Comparison, standings: Standings) -> list[Table]:
    """Gather the table's runs, and write beside them the lost seeds, the floor and the tuning trials."""
    ended = {each.name: [record for *_, record in each.finals if record] for each in standings.entrants}
    for name, why in session.broken.items():
        ended[name] = [JobRecord(state="failed", reason=why)] * comparison.seeds
    scored = {
        each.name: [(job, _fetch(job, record)) for _, job, record in each.finals if record and record.result]
        for each in standings.entrants
    }
    examples = {name: pairs[0][1] for name, pairs in scored.items() if pairs}
    if not examples:
        diverged = all(record.state == "diverged" for records in ended.values() for record in records)
        reasons = "; ".join(f"{name}: {_lost(records)}" for name, records in ended.items())
        advice = "Lower --g_lr and --d_lr, or give --tune." if diverged else "The same command tries again."
        raise (Diverged if diverged else UserError)(f"No entrant reached a score ({reasons}). {advice}")

    unranked = _floor(session, list(examples.values()))
    for name, records in ended.items():
        if note := _lost(records):
            # An entrant without a score stands in the first entrant's tables.
            like, design = examples.get(name) or next(iter(examples.values())), None
            design = like.design if name in examples else None
            unranked += [
                Unranked("lost", name, note, protocol, design=design) for protocol in _protocols(like)
            ]
    write_unranked(unranked, session.folder)
    if comparison.tune:
        _write_trials(standings, comparison.folder)
    return gather(
        [*(job.folder for pairs in scored.values() for job, _ in pairs), session.folder / FILE_NAME]
    )


def _fetch(job: Job, record: JobRecord) -> Result:
    """Return a run's result, which on disk now has the entrant's present name."""
    result, path = fetch_result(job, record.result)
    if result.name != job.spec.run.exp_name:
        dataclasses.replace(result, name=str(job.spec.run.exp_name)).write(path)
    return result


def _protocols(result: Result) -> list[StoredProtocol]:
    return [result.protocol, *(judge.protocol for judge in result.judges.values())]


def _lost(records: Sequence[JobRecord]) -> str:
    """Say how many of an entrant's seeds have no score, and why."""
    reasons = Counter(
        "diverged" if record.state == "diverged" else f"failed ({_shortened(record.reason or '')})"
        for record in records
        if not record.result
    )
    total = len(records)
    return "; ".join(
        f"{number} of {total} seeds " * (number < total) + why for why, number in reasons.items()
    )


def _shortened(reason: str) -> str:
    text = " ".join(reason.split()).rstrip(".")
    return text if len(text) <= _LONGEST_REASON else f"{text[: _LONGEST_REASON - 3]}..."


def _floor(session: ComparisonSession, results: Sequence[Result]) -> list[Unranked]:
    if not (floor := session.floor):
        return []
    rows = []
    for result in results:
        for protocol in _protocols(result):
            judge = None if protocol == result.protocol else validated(protocol, Protocol, result.name)
            row = Unranked("floor", "real images", floor["note"], protocol, scores_of(judge, floor["scores"]))
            rows += [row] * (row not in rows)
    return rows


def _write_trials(standings: Standings, folder: Path) -> None:
    trials = {
        entrant.name: [
            {
                **{rate: job.spec.value(rate) for rate in RATES},
                "seed": job.spec.run.random_seed,
                "scores": record.scores or None,
            }
            for _, job, record in entrant.tuning
            if record
        ]
        for entrant in standings.entrants
    }
    write_json(folder / "tuning.json", {"format_version": 1, "trials": trials})
