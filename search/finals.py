"""The finals: the best trials and the baselines, retrained from scratch on fresh seeds."""

import contextlib
import dataclasses
import json
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from ganforge.compat.weight_files import passes_checksums
from ganforge.config.design import design, released_design
from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import RECIPE_SETTINGS, Spec
from ganforge.console import log, quiet
from ganforge.errors import Diverged, UserError
from ganforge.files import digest
from ganforge.results import Result
from ganforge.tasks.launch import train_rank
from ganforge.training.devices import release
from ganforge.training.run_folder import RunFolder
from ganforge.training.task import Inputs
from ganforge.world import World

from .budget import Budget
from .plan import SearchPlan
from .records import FinalOutcome, final_outcomes, note_final
from .settings import SearchSettings
from .study import SharedStudy
from .trials import front, genotype_of, ranked

_POLL_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Final:
    """One seed of one entrant. `key` names it in the study, where its outcome is kept for all hosts."""

    name: str
    genotype: Genotype
    is_baseline: bool
    spec: Spec
    key: str

    @property
    def folder(self) -> Path:
        return Path(self.spec.run.log_dir)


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


def list_finals(
    plan: SearchPlan, budget: Budget, trials: Sequence[FrozenTrial], inputs: Inputs, released: bool
) -> list[Final]:
    """List the finals, alike on every worker and host. A `released` study keeps its names for them."""
    entrants = {f"trial-{trial.number}": genotype_of(trial) for trial in finalists(trials, plan.search)}
    if not entrants:
        return []
    rival, baselines = next(iter(entrants.values())), set()
    by_design = {design(plan.final_spec(genotype)): name for name, genotype in entrants.items()}
    for name, values in plan.space.baselines().items():
        try:
            baseline = _baseline_like(plan, budget, values, rival)
        except UserError as error:
            log.warning(f"The baseline {name} is left out: {error}")
            continue
        if twin := by_design.get(design(plan.final_spec(baseline))):
            # The search found the baseline itself, which is trained once, under both names.
            entrants[f"{twin}={name}"] = entrants.pop(twin)
        else:
            entrants[name] = baseline
            baselines.add(name)

    protocol = inputs.protocol.to_dict() if inputs.protocol else None
    finals = []
    for index in range(plan.search.final_seeds):
        seed = plan.spec.run.random_seed + 1 + index
        for name, genotype in entrants.items():
            spec = plan.final_spec(genotype, exp_name=name, random_seed=seed)
            length = (spec.steps.max_iter, spec.steps.max_epoch, spec.run.val_iter)
            facts = (*length, spec.scoring.metrics, protocol)
            named = (released and released_design(spec)) or design(spec)
            key = f"{name}_seed{seed}_{digest([named, facts])[:8]}"
            spec = spec.replace(log_dir=str(plan.folder / "finals" / key))
            finals.append(Final(name, genotype, name in baselines, spec, key))
    return finals


def unfinished(shared: SharedStudy, finals: Sequence[Final]) -> list[Final]:
    ended = final_outcomes(shared.study)
    return [final for final in finals if final.key not in ended]


def forget_failures(shared: SharedStudy) -> None:
    """A final that failed for want of memory or disk gets another try. One that diverged would again."""
    for key, outcome in final_outcomes(shared.study).items():
        if outcome.failed is not None:
            note_final(shared.study, key, None)


def _remove_damaged(final: Final) -> bool:
    """Remove what is damaged in a final's folder, and say whether anything was."""
    checkpoints = [
        path for path in final.folder.glob("*/Model/checkpoint*.pth") if not passes_checksums(path)
    ]
    for path in checkpoints:
        log.warning(f"{path} is damaged, so this final is trained again.")
        shutil.rmtree(path.parents[1], ignore_errors=True)
    results = [path for path in final.folder.rglob("result.json") if not _is_json(path)]
    for path in results:
        log.warning(f"{path} is damaged, so this final is scored again.")
        path.unlink()
    return bool(checkpoints or results)


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True


def run_finals(
    shared: SharedStudy, finals: Sequence[Final], world: World, inputs: Inputs, on_step: Callable[[int], None]
) -> None:
    """Train each final that no other worker has, and wait for those that others have."""
    for each in finals:
        if shared.locks.acquire(each.key):
            if _remove_damaged(each):
                note_final(shared.study, each.key, None)
            shared.locks.release(each.key)
    while waiting := unfinished(shared, finals):
        final = next((final for final in waiting if shared.locks.acquire(final.key)), None)
        if final is None:
            time.sleep(_POLL_SECONDS)
        else:
            with contextlib.ExitStack() as stack:
                stack.callback(shared.locks.release, final.key)
                if final.key not in final_outcomes(shared.study):
                    note_final(shared.study, final.key, _train(final, world, inputs, on_step))
        on_step(0)


def _train(final: Final, world: World, inputs: Inputs, on_step: Callable[[int], None]) -> FinalOutcome:
    started = RunFolder.newest(final.folder, final.name)
    spec = final.spec.replace(load_path=str(started.latest) if started else None)
    release(world.device, spec.machine.compile)
    try:
        with quiet():
            summary = train_rank(spec, world, inputs, on_step)
    except Diverged as error:
        return FinalOutcome(diverged=str(error))
    except UserError as error:
        return FinalOutcome(failed=str(error))
    return FinalOutcome(Result.read(RunFolder(Path(summary["run_dir"])).result).to_json())


def fetch_result(final: Final, stored: Any) -> None:
    """Make sure that the final's folder has its result, even if another host's disk has its files."""
    if not any(final.folder.rglob("result.json")):
        path = final.folder / "result.json"
        dataclasses.replace(Result.from_json(stored, path), checkpoint=None, samples=None).write(path)
