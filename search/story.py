"""Says in words what a trial changed, and what that did."""

from ganforge.leaderboard.changes import describe_change, describe_effect
from ganforge.metrics.combined import combined_fid

from .jobs.job import History, Trial, trial_key
from .plan import SearchPlan


def tell(plan: SearchPlan, trial: Trial, history: History) -> tuple[str, str]:
    """Return how a trial differs from the best before it, and how their scores compare at equal training."""
    number = history.trials[0].number if trial.record.based_on is None else trial.record.based_on
    earlier = next((each for each in history.trials if each.number == number), trial)
    if earlier is trial or not (trial.record.genotype and earlier.record.genotype):
        return "the starting design" if trial is history.trials[0] else "", ""
    change = describe_change(plan.trial_spec(earlier.genotype), plan.trial_spec(trial.genotype))
    name, own, theirs = trial_key(number), trial.record, earlier.record
    if own.state == theirs.state == "complete":
        return change, describe_effect(trial.score, earlier.score, name)
    if own.scores and theirs.scores and (steps := dict(own.rungs).keys() & dict(theirs.rungs).keys()):
        score, before = (combined_fid(dict(record.rungs)[max(steps)]) for record in (own, theirs))
        return change, describe_effect(score, before, name)
    return f"{name} with {change}", ""
