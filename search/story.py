"""Says what a search changed, what that did, and which choices mattered."""

import math
import warnings

import optuna

from ganforge.metrics.combined import combined_fid
from ganforge.protocol import AnyProtocol
from ganforge.ranking.changes import NO_CHANGE, describe_change, describe_effect

from .jobs.job import History, StoredTrial, trial_key
from .plan import SearchPlan
from .spaces.proposals import by_rank
from .tournament import Standings

# With fewer scored trials, importances are mostly noise.
_TRIALS_FOR_IMPORTANCES = 24


def tell(plan: SearchPlan, trial: StoredTrial, history: History) -> tuple[str, str]:
    """Return how a trial differs from the best before it, and how their scores compare at equal training."""
    earlier = _based_on(trial, history)
    are_designs = all(each.record.genotype and each.genotype.values for each in (trial, earlier))
    if earlier is trial or not are_designs:
        return "the starting design" if trial is history.trials[0] else "", ""
    change = describe_change(plan.trial_spec(earlier.genotype), plan.trial_spec(trial.genotype))
    name, own, theirs = trial_key(earlier.number), trial.record, earlier.record
    if own.state == theirs.state == "complete":
        return change, describe_effect(trial.score, earlier.score, name)
    if own.scores and theirs.scores and (steps := dict(own.rungs).keys() & dict(theirs.rungs).keys()):
        score, before = (combined_fid(dict(record.rungs)[max(steps)]) for record in (own, theirs))
        return change, describe_effect(score, before, name)
    return f"{name} with {change}", ""


def tell_changes(plan: SearchPlan, standings: Standings, history: History) -> list[str]:
    """Say what the race and the cuts found, and how the model differs from the design before them."""
    assert standings.pick and standings.model
    before, lines = plan.trial_spec(standings.pick.genotype), []
    after = plan.trial_spec(standings.model.entrant.genotype)
    if sight := standings.sight:
        lines.append(
            f"The backbone suits these images {'well' if sight.backbone_suits else 'badly'}: its best head "
            f"ranked a real image above a generated one {sight.backbone:.0%} of the time, and the branch on "
            f"the pixels {sight.pixels:.0%}."
        )
    if standings.race:
        kept, rival = standings.race
        change = describe_change(before, plan.trial_spec(rival.entrant.genotype))
        effect = "it had no score"
        if max(rival.score, kept.score) < math.inf:
            effect = describe_effect(rival.score, kept.score, "no change")
        if rival.score < kept.score and after.networks.dis_model == before.networks.dis_model:
            effect += ", which may be chance"
        lines.append(f"In the race, with {change}: {effect}.")
    if len(cuts := history.of("cuts").ranked) > 1:
        even = min(cuts, key=lambda trial: trial.number)
        effect = describe_effect(cuts[0].score, even.score, "narrowing evenly")
        lines.append(f"The best of {len(cuts)} cuts was {effect}.")
    change = describe_change(before, after)
    if change == NO_CHANGE:
        return [*lines, "The model kept the design that it began with."]
    return [*lines, f"The model went on with {change}. Only a comparison can show what that gained."]


def _based_on(trial: StoredTrial, history: History) -> StoredTrial:
    number = history.trials[0].number if trial.record.based_on is None else trial.record.based_on
    return next((each for each in history.trials if each.number == number), trial)


def score_label(protocol: AnyProtocol | None, by_all_judges: bool = True) -> str:
    """Name the one number by which designs are ranked."""
    if not protocol:
        return "score"
    judges = getattr(protocol, "judges", ()) if by_all_judges else ()
    first, *others = dict.fromkeys(each.label() for each in (protocol, *judges))
    return f"geometric mean of {' and '.join([first, *others])}" if others else protocol.counted()


def importances(history: History) -> dict[str, float]:
    """Return Optuna's importances of the choices that varied. They go by rank, so pruned trials count too.

    There are none if the trials are few, or if the change that moved the score most would get 0%.
    """
    complete = [trial for trial in history.ranked if trial.record.state == "complete" and trial.score > 0]
    if len(history.ranked) < _TRIALS_FOR_IMPORTANCES or not complete:
        return {}
    (scratch := optuna.create_study()).add_trials(order := by_rank(history.trials))
    # Optuna warns of each choice that few trials made, which is the rule in these spaces.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        found = optuna.importance.get_param_importances(scratch, evaluator=evaluator)
    varied = [name for name in found if len({each.params[name] for each in order if name in each.params}) > 1]
    shares = {name: float(found[name]) for name in varied if math.isfinite(found[name])}
    pairs = [(trial, base) for trial in complete if (base := _based_on(trial, history)) in complete]
    moved, base = max(
        pairs, key=lambda pair: abs(math.log(pair[0].score / pair[1].score)), default=complete[:1] * 2
    )
    credit = sum(share for name, share in shares.items() if moved.params.get(name) != base.params.get(name))
    return shares if credit >= 0.005 else {}
