"""The finals: the best trials and the baselines, retrained from scratch on fresh seeds."""

import dataclasses
from collections.abc import Mapping, Sequence

from optuna.trial import FrozenTrial

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values
from ganforge.config.spec import RECIPE_SETTINGS
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.storage.design import design
from ganforge.training.task import Inputs

from .auto_space import NAME as AUTO
from .budget import Budget
from .jobs import Job
from .plan import SearchPlan
from .race import DEFAULT
from .trials import front, genotype_of, ranked


@dataclasses.dataclass(frozen=True)
class Final:
    """Describes one seed of one entrant on the leaderboard."""

    name: str
    genotype: Genotype
    is_baseline: bool
    job: Job


def finalists(trials: Sequence[FrozenTrial], search: SearchSettings) -> list[FrozenTrial]:
    """The best trials, or on two objectives, trials spread along the front from its best score."""
    if not search.multi_objective or not (best := front(trials)):
        return ranked(trials)[: search.finalists]
    count = min(search.finalists, len(best))
    return [best[round(index * (len(best) - 1) / max(count - 1, 1))] for index in range(count)]


def _baseline_like(plan: SearchPlan, budget: Budget, values: Values, rival: Genotype) -> Genotype:
    """A baseline within the budget if it can be, and as near the rival's parameter count as it can be."""
    theirs, target = plan.trial_spec(rival), budget.size(rival).params
    values = {name: values[name] for name in values if name not in plan.pinned.intersection(RECIPE_SETTINGS)}
    step = max(theirs.networks.gf_dim // 32, 1) * 4
    widths = [values["gf_dim"]] if "gf_dim" in values else range(step, 2 * theirs.networks.gf_dim + 1, step)
    candidates, refusal = [], None
    for width in widths:
        candidate = Genotype.from_settings(
            {"gf_dim": width, "df_dim": theirs.networks.df_dim} | values, "a baseline"
        )
        try:
            params = budget.size(candidate).params
        except UserError as error:  # not every width suits every model
            refusal = error
            continue
        candidates.append(candidate)
        if params >= target:
            break
    if not candidates and refusal:
        raise refusal
    return min(candidates, key=lambda c: (not budget.allows(c), abs(budget.size(c).params - target)))


def baselines_like(plan: SearchPlan, budget: Budget, rival: Genotype) -> dict[str, Genotype]:
    found = {}
    for name, values in plan.space.baselines().items():
        try:
            found[name] = _baseline_like(plan, budget, values, rival)
        except UserError as error:
            log.warning(f"The baseline {name} is left out: {error}")
    return found


def list_finals(
    plan: SearchPlan,
    trials: Sequence[FrozenTrial],
    baselines: Mapping[str, Genotype],
    start: Genotype | None,
    inputs: Inputs,
    released: bool,
) -> list[Final]:
    """List the finals, alike on every worker and host. A `released` study keeps its names for them.

    In the `auto` space the starting design, `start`, can be the pick. Elsewhere only the `--finalists` can.
    """
    entrants = {f"trial-{trial.number}": genotype_of(trial) for trial in finalists(trials, plan.search)}
    if not entrants:
        return []
    by_design = {design(plan.final_spec(genotype)): name for name, genotype in entrants.items()}
    unpickable = set()
    if start and plan.search.space == AUTO:
        entrants = {name: each for name, each in entrants.items() if each != start} | {DEFAULT: start}
    for name, baseline in baselines.items():
        if twin := by_design.get(design(plan.final_spec(baseline))):
            # The search found the baseline itself, which is trained once, under both names.
            entrants[f"{twin}={name}"] = entrants.pop(twin)
        else:
            entrants[name] = baseline
            unpickable.add(name)
    if start and design(plan.final_spec(start)) not in {
        design(plan.final_spec(g)) for g in entrants.values()
    }:
        entrants[DEFAULT] = start
        unpickable.add(DEFAULT)

    protocol = inputs.protocol.to_dict() if inputs.protocol else None
    finals = []
    for index in range(plan.search.final_seeds):
        seed = plan.spec.run.random_seed + 1 + index
        for name, genotype in entrants.items():
            spec = plan.final_spec(genotype, exp_name=name, random_seed=seed)
            length = (spec.steps.max_iter, spec.steps.max_epoch, spec.run.val_iter)
            facts = (*length, spec.scoring.metrics, protocol)
            key = f"{name}_seed{seed}_{digest([design(spec), facts])[:8]}"
            spec = spec.replace(log_dir=str(plan.folder / "finals" / key))
            finals.append(Final(name, genotype, name in unpickable, Job(key, spec)))
    return finals
