"""The policy of a search that is given a time: a race in which every job continues an earlier one.

Trials train for one unit of work each. The better ones go on, rung by rung. The best meet the starting
design in finals, on more seeds while they are close. The pick then trains on for all the time that is left.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ganforge.config.genotype import Genotype
from ganforge.config.groups.training import ENDLESS
from ganforge.config.spec import Spec
from ganforge.files import digest
from ganforge.metrics.merit import merit

from .jobs import History, Job, Proposal, result_merit
from .plan import SearchPlan
from .rates import best_key, rate_variants
from .records import Terms, trial_record
from .trials import STATES, TRIAL, genotype_of, used

if TYPE_CHECKING:
    from .proposals import Proposer

DEFAULT = "default"
# On a machine that has slowed down: when a trial or a rung is stopped, and when a final is.
_STOP_TRIALS, _STOP_FINALS = 0.45, 0.75
# These first trials are also scored half way, to see whether so short a training predicts anything.
_PROBES = 6
_FEWEST_TRIALS, _MANY_TRIALS = 3, 12
# Scores predict once their correlation with those of half the training reaches this.
PREDICTIVE = 0.4
# The deviation of a score's logarithm between seeds, until this search has seeds of its own to go by.
_USUAL_NOISE = 0.1
_MOST_SEEDS = 5


@dataclasses.dataclass
class Entrant:
    """Holds a design and its scores so far: the merit at each rung, from 0."""

    name: str
    genotype: Genotype
    step_work: float
    merits: list[float]
    half_way: float | None = None
    is_baseline: bool = False
    # Time ran out in its trial, so its first merit is of less training than the others'.
    cut_short: bool = False

    @property
    def standing(self) -> tuple[float, float]:
        """Sort those that trained longest first. Merits decide only among equals."""
        training = 0.5 if self.cut_short and len(self.merits) == 1 else len(self.merits)
        return (-training if math.isfinite(self.merits[-1]) else 0), self.merits[-1]


class Finalist(NamedTuple):
    """Holds an entrant, its finals in the order of their seeds, and the log of each merit that they have."""

    entrant: Entrant
    jobs: list[Job]
    logs: dict[str, float]
    diverged: bool
    # One of its models copies the training images, or has collapsed.
    disqualified: bool

    @property
    def mean(self) -> float:
        return statistics.fmean(self.logs.values())


@dataclasses.dataclass
class Standings:
    """Holds where a race stands. `wanted` is the job to start now, and `model` the last job of all."""

    wanted: Job | Proposal | None = None
    entrants: list[Entrant] = dataclasses.field(default_factory=list)
    # Each rung's work in units, that of the next, their scores' correlation, and the entrants in both.
    correlations: list[tuple[float, float, float | None, int]] = dataclasses.field(default_factory=list)
    finalists: list[Finalist] = dataclasses.field(default_factory=list)
    pick: Entrant | None = None
    model: Job | None = None


@dataclasses.dataclass(frozen=True)
class Race:
    """Chooses each job from the history alone. The search must end at `ends_at`, by `clock.now`."""

    plan: SearchPlan
    terms: Terms
    ends_at: float
    proposer: "Proposer"
    default: Genotype
    baselines: Mapping[str, Genotype] = dataclasses.field(default_factory=dict)
    # See `StudyRecord.about`.
    about: str | None = None

    def __call__(self, history: History) -> Job | Proposal | None:
        return self.standings(history).wanted

    def searching(self, history: History) -> Job | Proposal | None:
        """Return the next job, unless it is the last, which gets all of one process's threads."""
        found = self.standings(history)
        return None if found.model else found.wanted

    def standings(self, history: History) -> Standings:
        """Go through the stages until one has work left. Each waits for the one before to end."""
        found = Standings()
        if self.terms.unit:
            stages = (self._trials, self._rungs, self._finals)
            if any(stage(history, found) for stage in stages):
                return found
            found.pick = _pick(found)
        else:
            found.pick = Entrant(DEFAULT, self.default, 0, [])
        if found.pick:
            found.model = self._model(found)
            found.wanted = found.model if history.is_new(found.model.key) else None
        return found

    # Each stage fills in its part of the standings, and says whether it is still under way.

    def _trials(self, history: History, found: Standings) -> bool:
        found.entrants = entrants = self._entrants(history)
        probes = [(each.half_way, each.merits[0]) for each in entrants if each.half_way]
        found.correlations.append((0.5, 1, correlation := _correlation(probes), len(probes)))
        count, begun = len(used(history.trials, history.void)), self.ends_at - self.terms.available
        timeout = begun + (self.plan.search.timeout or math.inf)
        shares = self.terms.shares
        share = shares.trials if count < _MANY_TRIALS else shares.many_trials
        in_time = history.now + self._seconds(history, 1) <= self._time(share)
        too_few = count < _FEWEST_TRIALS and history.now < self._time(shares.rungs)
        # While scores predict nothing, time is better spent on training these for longer.
        worthwhile = len(probes) < _PROBES or _predicts(correlation)
        wanted = ((in_time and worthwhile) or too_few) and history.now < timeout
        allowed = count < self.plan.typed("n_trials", math.inf) and not _has_begun(history, "")
        if allowed and (wanted or not count) and (params := self.proposer.next_choices(history)) is not None:
            found.wanted = Proposal(params, lambda key, genotype: self._trial(key, genotype, count < _PROBES))
        return bool(found.wanted) or any(key.startswith(TRIAL) for key in history.running)

    def _rungs(self, history: History, found: Standings) -> bool:
        default = [each for each in found.entrants if each.name == DEFAULT]
        going_on, rung = [each for each in found.entrants if each.name != DEFAULT], 0
        while True:
            going_on = sorted((e for e in going_on if math.isfinite(e.merits[-1])), key=lambda e: e.standing)
            if _predicts(found.correlations[-1][2]) and self.plan.search.pruner != "none":
                going_on = going_on[: math.ceil(len(going_on) / self.plan.search.reduction)]
            rung += 1
            if len(going_on) <= self.terms.finalists or rung >= self.plan.typed("rungs", math.inf):
                return False
            members = [*default, *going_on]
            jobs = [self._rung(entrant, rung) for entrant in members]
            seconds = self._seconds(history, self._length(rung) - self._length(rung - 1))
            # A rung is worth beginning only if two entrants can get through it.
            needed = seconds if _has_begun(history, f"rung{rung}_") else 2 * seconds
            in_time = history.now + needed <= self._time(self.terms.shares.rungs)
            if in_time and not _has_begun(history, "final", "model"):
                found.wanted = next((job for job in jobs if history.is_new(job.key)), None)
            if found.wanted or any(job.key in history.running for job in jobs):
                return True
            ended = [
                (e, history.ended[j.key])
                for e, j in zip(members, jobs, strict=True)
                if j.key in history.ended and not history.ended[j.key].cut_short
            ]
            for entrant, outcome in ended:
                entrant.merits.append(outcome.last_merit)
            if not ended:
                return False
            pairs = [(entrant.merits[-2], entrant.merits[-1]) for entrant, _ in ended]
            found.correlations.append(
                (self._length(rung - 1), self._length(rung), _correlation(pairs), len(pairs))
            )
            going_on = [entrant for entrant, _ in ended if entrant.name != DEFAULT]

    def _finals(self, history: History, found: Standings) -> bool:
        alive = sorted((e for e in found.entrants if math.isfinite(e.merits[-1])), key=lambda e: e.standing)
        if not alive:
            return False
        is_open = history.now < self._time(_STOP_TRIALS) and not _has_begun(history, "model")
        variants = {name: rate_variants(self.plan, name, each) for name, each in self.baselines.items()}
        tuning = [self._brief(key, each, [1]) for own in variants.values() for key, each in own.items()]
        found.wanted = next((job for job in tuning if is_open and history.is_new(job.key)), None)
        if found.wanted or any(job.key in history.running for job in tuning):
            return True

        entrants = [each for each in alive if each.name == DEFAULT]
        entrants += [each for each in alive if each.name != DEFAULT][: self.terms.finalists]
        entrants += _best_tuned(variants, history)
        length = self._length(max(len(each.merits) for each in alive))
        for entrant in entrants:
            jobs = [
                self._final(entrant, seed, length)
                for seed in range(self.plan.typed("final_seeds", _MOST_SEEDS))
            ]
            ended = {job.key: history.ended[job.key] for job in jobs if job.key in history.ended}
            logs = {
                key: math.log(result_merit(outcome.result))
                for key, outcome in ended.items()
                if outcome.result
            }
            diverged = any(outcome.diverged is not None for outcome in ended.values())
            disqualified = any(outcome.disqualified for outcome in ended.values())
            found.finalists.append(Finalist(entrant, jobs, logs, diverged, disqualified))
        if is_open:
            found.wanted = self._next_final(history, found.finalists, length)
        return bool(found.wanted) or any(key.startswith("final") for key in history.running)

    def _next_final(self, history: History, finalists: Sequence[Finalist], length: float) -> Job | None:
        """Return a final of the next seed. A seed is begun only if all who need it can have it in time."""
        for seed in range(len(finalists[0].jobs)):
            due = finalists if not seed or "final_seeds" in self.plan.pinned else _undecided(finalists, seed)
            new = [each.jobs[seed] for each in due if history.is_new(each.jobs[seed].key)]
            under_way = any(not history.is_new(each.jobs[seed].key) for each in finalists)
            seconds = self._seconds(history, length) * math.ceil(len(new) / self.terms.workers)
            ends_by = self._time(self.terms.shares.second_seed if seed == 1 else self.terms.shares.seeds)
            if new and (not seed or under_way or history.now + seconds <= ends_by):
                return new[0]
            if not under_way or any(each.jobs[seed].key in history.running for each in finalists):
                break
        return None

    def _entrants(self, history: History) -> list[Entrant]:
        entrants = []
        for trial in used(history.trials, history.void):
            if (record := trial_record(trial)).judged and record.step_work:
                name = DEFAULT if record.key == self.default.key else f"trial-{trial.number}"
                *earlier, last = map(merit, record.judged)
                cut_short = STATES[trial.state] == "pruned"
                half_way = earlier[0] if earlier and not cut_short else None
                entrants.append(
                    Entrant(name, genotype_of(trial), record.step_work, [last], half_way, cut_short=cut_short)
                )
        return entrants

    # Time and work.

    def _time(self, share: float) -> float:
        return self.ends_at - (1 - share) * self.terms.available

    def _length(self, rung: int) -> float:
        return float(self.plan.typed("reduction", 2) ** rung)

    def _seconds(self, history: History, units: float) -> float:
        """Estimate the time of a job that trains for so many units, from the last few trials."""
        timed = [record.seconds for record in map(trial_record, history.trials) if record.judged][-3:]
        if not timed:
            return 0.0
        return statistics.fmean(seconds["all"] + (units - 1) * seconds["train"] for seconds in timed)

    # The jobs. All but the last train at a constant rate, so that each is the beginning of any longer run.

    def _checkpoint(self, genotype: Genotype) -> Path:
        return self.plan.folder / "trials" / f"{genotype.key}.pth"

    def _brief(self, key: str, genotype: Genotype, units: Sequence[float], continues: bool = False) -> Job:
        spec, path = _steady(self.plan.trial_spec(genotype), ENDLESS), self._checkpoint(genotype)
        return Job(
            key, spec, path if continues else None, self._time(_STOP_TRIALS), units, self.terms.unit, path
        )

    def _trial(self, key: str, genotype: Genotype, is_probe: bool) -> Job:
        return self._brief(key, genotype, [0.5, 1] if is_probe else [1])

    def _rung(self, entrant: Entrant, rung: int) -> Job:
        return self._brief(f"rung{rung}_{entrant.name}", entrant.genotype, [self._length(rung)], True)

    def _final(self, entrant: Entrant, index: int, length: float) -> Job:
        """Return a final. That of the trials' own seed continues the entrant's checkpoint."""
        steps = max(round(length * (self.terms.unit or 0) / entrant.step_work), 1)
        seed = self.plan.spec.run.random_seed + index
        about = [entrant.genotype.key, steps, *filter(None, [self.about])]
        name = f"{entrant.name}_seed{seed}_{digest(about)[:8]}"
        folder = self.plan.folder / "finals" / name
        spec = self.plan.final_spec(
            entrant.genotype, exp_name=entrant.name, random_seed=seed, log_dir=str(folder)
        )
        parent = None if index else self._checkpoint(entrant.genotype)
        return Job(f"final_{name}", _steady(spec, steps), parent, self._time(_STOP_FINALS))

    def _model(self, found: Standings) -> Job:
        """Return the job that trains the pick's best final on, with its own schedule, until the end."""
        pick = found.pick
        assert pick is not None
        finals = [pair for each in found.finalists if each.entrant is pick for pair in _scored(each)]
        best = min(finals, key=lambda pair: pair[1])[0] if finals else None
        name = f"{pick.name}-continued" if self.terms.unit else DEFAULT
        about = self.about or digest(self.plan.begun.start)
        spec = self.plan.final_spec(
            pick.genotype,
            exp_name=name,
            random_seed=(best.spec if best else self.plan.spec).run.random_seed,
            log_dir=str(self.plan.folder / "model" / f"{name}_{about[:8]}"),
            time_budget=self.terms.time_budget,
            val_iter=ENDLESS,
        )
        parent = best.folder if best else self._checkpoint(pick.genotype) if self.terms.unit else None
        return Job(f"model_{name}_{spec.run.budget_seconds:g}", spec, parent, self.ends_at)


def _steady(spec: Spec, steps: int) -> Spec:
    policy = "constant" if spec.optimizer.effective()["lr_policy"] == "linear" else spec.optimizer.lr_policy
    return spec.replace(max_iter=steps, val_iter=steps, lr_policy=policy, lr_decay=False)


def _has_begun(history: History, *prefixes: str) -> bool:
    """Say whether any job with such a key has begun. Trials are not counted."""
    keys = [*history.ended, *(key for key in history.running if not key.startswith(TRIAL))]
    return any(key.startswith(prefixes) for key in keys)


def _correlation(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Return Pearson's correlation of the scores' logarithms, if there are four pairs and they vary."""
    logs = [(math.log(a), math.log(b)) for a, b in pairs if 0 < a < math.inf and 0 < b < math.inf]
    sides = list(zip(*logs, strict=True))
    varied = len(logs) > 3 and all(len(set(side)) > 1 for side in sides)
    return statistics.correlation(sides[0], sides[1]) if varied else None


def _predicts(correlation: float | None) -> bool:
    return correlation is not None and correlation >= PREDICTIVE


def _scored(finalist: Finalist) -> list[tuple[Job, float]]:
    return [(job, finalist.logs[job.key]) for job in finalist.jobs if job.key in finalist.logs]


def _best_tuned(variants: Mapping[str, Mapping[str, Genotype]], history: History) -> Iterator[Entrant]:
    """Yield each baseline that has a score, at the rates that scored best."""
    for name, own in variants.items():
        key = best_key(list(own), history.ended)
        if (outcome := history.ended.get(key)) and outcome.step_work:
            yield Entrant(name, own[key], outcome.step_work, [outcome.last_merit], is_baseline=True)


def _undecided(finalists: Sequence[Finalist], seeds: int) -> list[Finalist]:
    """Return those who need another seed, judging by their first `seeds`.

    They are the leader and all within twice the noise of it. Everyone on whom the report gives a verdict,
    which is the leader, the starting design and the baselines, needs at least two.
    """
    logs = {
        each.entrant.name: [each.logs[job.key] for job in each.jobs[:seeds]]
        for each in finalists
        if all(job.key in each.logs for job in each.jobs[:seeds])
    }
    own = [each for each in finalists if each.entrant.name in logs and not each.entrant.is_baseline]
    if not own:
        return []
    squares = sum(statistics.pvariance(values) * seeds for values in logs.values())
    noise = math.sqrt((_USUAL_NOISE**2 + squares) / (1 + len(logs) * (seeds - 1)) * 2 / seeds)
    means = {name: statistics.fmean(values) for name, values in logs.items()}
    lead = min(means[each.entrant.name] for each in own)
    close = [each for each in own if means[each.entrant.name] - lead <= 2 * noise]
    if seeds == 1:
        judged = (each.entrant.is_baseline or each.entrant.name == DEFAULT for each in finalists)
        return [each for each, needs in zip(finalists, judged, strict=True) if needs or each in close]
    return close if len(close) > 1 else []


def _pick(found: Standings) -> Entrant | None:
    """Return the finalist with the best mean over its seeds, of those that were sound in all of them.

    If time ran out before the leader of the rungs had a final, that leader is the pick. A baseline is the
    pick only if every design of the search's own is disqualified.
    """
    allowed = [each for each in found.finalists if not each.disqualified] or found.finalists
    own = [each for each in allowed if not each.entrant.is_baseline] or allowed
    sound = [each for each in own if not each.diverged] or [each for each in own if each.logs]
    if not sound:
        return min(found.entrants, key=lambda entrant: entrant.standing, default=None)
    shared = min(len(each.entrant.merits) for each in sound) - 1
    if not (leader := min(sound, key=lambda each: each.entrant.merits[shared])).logs:
        return leader.entrant
    return min((each for each in sound if each.logs), key=lambda each: each.mean).entrant
