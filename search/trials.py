"""Reading what a study's trials recorded."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from optuna.trial import FrozenTrial, TrialState

from ganforge.config.genotype import Genotype
from ganforge.metrics.merit import merit

from .records import trial_record

# How the key of every trial's job begins.
TRIAL = "trial "
# A job whose process dies this often is taken to be the cause.
MOST_ATTEMPTS = 3
STATES = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
    TrialState.RUNNING: "running",
}


def trial_key(number: int) -> str:
    return f"{TRIAL}{number}"


def used(trials: Sequence[FrozenTrial], void: Collection[int] = ()) -> list[FrozenTrial]:
    """Return the trials that count towards `--n_trials`. Interruptions and a since-mended bug cost none."""
    attempts: Counter[str] = Counter()
    counted = []
    for trial in trials:
        if trial.state == TrialState.WAITING or trial.number in void:
            continue
        if is_orphan(trial):
            attempts[key := trial_record(trial).key] += 1
            if not key or attempts[key] != MOST_ATTEMPTS:
                continue
        counted.append(trial)
    return counted


def genotype_of(trial: FrozenTrial) -> Genotype:
    return Genotype.from_json(trial_record(trial).genotype, f"trial {trial.number}")


def scores_of(trial: FrozenTrial) -> dict[int, float]:
    """The score at each step where there was one."""
    return dict(trial_record(trial).scores)


def last_score(trial: FrozenTrial) -> tuple[int, float] | None:
    """The last step at which a trial was scored, and that score. A trial that diverged has none."""
    scores = scores_of(trial)
    return max(scores.items()) if scores and trial_record(trial).diverged is None else None


def is_orphan(trial: FrozenTrial) -> bool:
    """Say whether a trial failed without a reason, because its process was stopped or killed."""
    return trial.state == TrialState.FAIL and trial_record(trial).failure is None


def ranked(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Scored trials, best first: those that trained longest, then by score."""
    ended = (TrialState.COMPLETE, TrialState.PRUNED)
    return sorted((trial for trial in trials if trial.state in ended and last_score(trial)), key=_standing)


def _standing(trial: FrozenTrial) -> tuple[float, float]:
    # Complete trials all had the same budget, though in a timed search not the same steps.
    if trial.state == TrialState.COMPLETE:
        return -math.inf, trial.values[0]
    step, score = max(scores_of(trial).items())
    judged = trial_record(trial).judged
    return -step, merit(judged[-1]) if judged else score


def front(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Complete trials that no other beats in both score and MACs, best score first."""
    kept, fewest = [], math.inf
    for trial in ranked(trials):
        if trial.state == TrialState.COMPLETE and (macs := trial_record(trial).macs or 0) < fewest:
            kept.append(trial)
            fewest = macs
    return kept


def counts(trials: Sequence[FrozenTrial]) -> dict[str, int]:
    found = Counter(trial.state for trial in trials)
    return {name: found[state] for state, name in STATES.items()}


def rung_correlations(
    trials: Sequence[FrozenTrial], rungs: Sequence[int]
) -> list[tuple[int, int, float | None, int]]:
    """For each pair of rungs: Spearman's correlation among the trials scored at both, and their number."""
    from scipy.stats import spearmanr

    curves = [scores_of(trial) for trial in trials if not is_orphan(trial)]
    found = []
    for early, late in itertools.combinations(rungs, 2):
        pairs = [(curve[early], curve[late]) for curve in curves if early in curve and late in curve]
        defined = len(pairs) > 2 and all(len(set(side)) > 1 for side in zip(*pairs, strict=True))
        found.append((early, late, float(spearmanr(pairs).statistic) if defined else None, len(pairs)))
    return found
