"""The finals: the best trials and the baselines, retrained from scratch on fresh seeds."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from ganforge.config.genotype import RECIPE_SETTINGS, Genotype, digest
from ganforge.config.record import design
from ganforge.config.settings import Settings
from ganforge.console import log, quiet
from ganforge.errors import Diverged, UserError
from ganforge.files import read_json, write_json
from ganforge.tasks.launch import train_rank
from ganforge.team import Team
from ganforge.training.run_folder import RunFolder
from ganforge.training.task import Inputs

from .budget import Budget
from .plan import SearchPlan
from .study import SharedStudy
from .trials import front, genotype_of, ranked

_SECONDS_BETWEEN_LOOKS = 0.5


@dataclasses.dataclass(frozen=True)
class Final:
    """One seed of one entrant. `key` names it in the study, where its outcome is kept for all hosts."""

    name: str
    genotype: Genotype
    is_baseline: bool
    settings: Settings
    key: str

    @property
    def folder(self) -> Path:
        return Path(self.settings.log_dir)


def finalists(trials: Sequence[FrozenTrial], settings: Settings) -> list[FrozenTrial]:
    """The best trials, or on two objectives, trials spread along the front from its best score."""
    if not settings.multi_objective or not (best := front(trials)):
        return ranked(trials)[: settings.finalists]
    count = min(settings.finalists, len(best))
    return [best[round(index * (len(best) - 1) / max(count - 1, 1))] for index in range(count)]


def _baseline_like(plan: SearchPlan, budget: Budget, values: dict[str, Any], rival: Genotype) -> Genotype:
    """A baseline within the budget if it can be, and as near the rival's parameter count as it can be."""
    theirs, target = plan.trial_settings(rival), budget.size(rival).params
    values = {name: values[name] for name in values if name not in plan.pinned.intersection(RECIPE_SETTINGS)}
    step = max(theirs.gf_dim // 32, 1) * 4
    widths = [values["gf_dim"]] if "gf_dim" in values else range(step, 2 * theirs.gf_dim + 1, step)
    candidates, refusal = [], None
    for width in widths:
        candidate = Genotype.from_settings({"gf_dim": width, "df_dim": theirs.df_dim} | values, "a baseline")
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


def list_finals(
    plan: SearchPlan, budget: Budget, trials: Sequence[FrozenTrial], inputs: Inputs
) -> list[Final]:
    """The same list on every worker and host, since it follows from the study alone."""
    entrants = {f"trial-{trial.number}": genotype_of(trial) for trial in finalists(trials, plan.settings)}
    if not entrants:
        return []
    rival, baselines = next(iter(entrants.values())), set()
    by_design = {design(plan.final_settings(genotype)): name for name, genotype in entrants.items()}
    for name, values in plan.space.baselines().items():
        try:
            baseline = _baseline_like(plan, budget, values, rival)
        except UserError as error:
            log.warning(f"The baseline {name} is left out: {error}")
            continue
        if twin := by_design.get(design(plan.final_settings(baseline))):
            # The search found the baseline itself, which is trained once, under both names.
            entrants[f"{twin}={name}"] = entrants.pop(twin)
        else:
            entrants[name] = baseline
            baselines.add(name)

    protocol = inputs.protocol.to_dict() if inputs.protocol else None
    finals = []
    for index in range(plan.settings.final_seeds):
        seed = plan.settings.random_seed + 1 + index
        for name, genotype in entrants.items():
            settings = plan.final_settings(genotype, exp_name=name, random_seed=seed)
            facts = (settings.max_iter, settings.max_epoch, settings.val_iter, settings.metrics, protocol)
            key = f"{name}_seed{seed}_{digest([design(settings), facts])[:8]}"
            settings = dataclasses.replace(settings, log_dir=str(plan.folder / "finals" / key))
            finals.append(Final(name, genotype, name in baselines, settings, key))
    return finals


def outcomes(shared: SharedStudy) -> dict[str, dict[str, Any]]:
    """By key, each ended final's `result.json`, or `{"diverged": why}`, or `{"failed": why}`."""
    stored = shared.study.user_attrs.items()
    return {key.removeprefix("final:"): value for key, value in stored if key.startswith("final:") and value}


def unfinished(shared: SharedStudy, finals: Sequence[Final]) -> list[Final]:
    ended = outcomes(shared)
    return [final for final in finals if final.key not in ended]


def forget_failures(shared: SharedStudy) -> None:
    """A final that failed for want of memory or disk gets another try. One that diverged would again."""
    for key, outcome in outcomes(shared).items():
        if "failed" in outcome:
            shared.study.set_user_attr(f"final:{key}", None)


def run_finals(
    shared: SharedStudy, finals: Sequence[Final], team: Team, inputs: Inputs, on_step: Callable[[int], None]
) -> None:
    """Train each final that no other worker has, and wait for those that others have."""
    while waiting := unfinished(shared, finals):
        final = next((final for final in waiting if shared.locks.acquire(final.key)), None)
        if final is None:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        else:
            with contextlib.ExitStack() as stack:
                stack.callback(shared.locks.release, final.key)
                if final.key not in outcomes(shared):
                    shared.study.set_user_attr(f"final:{final.key}", _train(final, team, inputs, on_step))
        on_step(0)


def _train(final: Final, team: Team, inputs: Inputs, on_step: Callable[[int], None]) -> dict[str, Any]:
    started = RunFolder.newest(final.folder, final.name)
    settings = dataclasses.replace(final.settings, load_path=str(started.latest) if started else None)
    try:
        with quiet():
            summary = train_rank(settings, team, inputs, on_step)
    except Diverged as error:
        return {"diverged": str(error)}
    except UserError as error:
        return {"failed": str(error)}
    return read_json(RunFolder(Path(summary["run_dir"])).result, 2**26)


def fetch_result(final: Final, result: dict[str, Any]) -> None:
    """Make sure that the final's folder has its result, even if another host's disk has its files."""
    if not any(final.folder.rglob("result.json")):
        write_json(final.folder / "result.json", result | {"checkpoint": None, "samples": None})
