"""Lets a search use the sampler, the pruner and the callbacks that a Python caller gives, as Optuna would."""

import copy
import dataclasses
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from ganforge.config.spec import DEFAULTS
from ganforge.errors import UserError

from .jobs.ledger import Ledger
from .plan import SearchPlan

Callback = Callable[[optuna.Study, FrozenTrial], None]
_KINDS = {"sampler": optuna.samplers.BaseSampler, "pruner": optuna.pruners.BasePruner}


@dataclasses.dataclass(frozen=True)
class OptunaObjects:
    """Holds what no flag can say. A study stores only the names of their classes."""

    sampler: optuna.samplers.BaseSampler | None = None
    pruner: optuna.pruners.BasePruner | None = None
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        for name, kind in _KINDS.items():
            if not isinstance(given := getattr(self, name), kind | None):
                found = f"the class {given.__name__}" if isinstance(given, type) else f"{given!r:.60}"
                raise UserError(
                    f"{name} takes a name or an instance of Optuna's {kind.__name__}, not {found}."
                )
        if not isinstance(self.callbacks, list | tuple) or not all(map(callable, self.callbacks)):
            raise UserError("callbacks takes a list of functions, each called as callback(study, trial).")

    @property
    def names(self) -> dict[str, str]:
        return {name: type(given).__name__ for name in _KINDS if (given := getattr(self, name)) is not None}

    def check(self, plan: SearchPlan, workers: int) -> None:
        """Refuse objects that this search could not use, and a launch that lacks those of the last."""
        search = plan.search
        if self.pruner and plan.is_timed:
            raise UserError(
                "A pruner compares trials at equal steps, and a search by time gives them equal compute. "
                "Give n_trials and no time_budget; a search that has begun needs another exp_name for that."
            )
        if self.pruner and (search.multi_objective or search.rungs == 1):
            raise UserError(
                "A pruner needs one objective and at least two rungs. Leave it out, or give those."
            )
        for name, earlier in plan.study.objects.items():
            if name not in self.names and name not in plan.pinned:
                raise UserError(
                    f"The search in {plan.folder} was given the {name} {earlier}, which is not stored. Give "
                    f"it to ganforge.run_search again, or go on with --{name} {DEFAULTS[name]}."
                )
        for name in self.names if workers > 1 else ():
            if not _reaches_workers(getattr(self, name)):
                raise UserError(
                    f"Each worker needs a copy of the {name}, and a new process cannot rebuild this "
                    f"{self.names[name]}. Define it at the top level of a module, or give workers=1."
                )


def _reaches_workers(given: Any) -> bool:
    try:
        content = pickle.dumps(given)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    # A worker imports a script again, but not a notebook.
    return b"__main__" not in content or hasattr(sys.modules["__main__"], "__file__")


class Callbacks:
    """Calls each callback once for every trial that ends from now on, on any worker, in this process."""

    def __init__(self, ledger: Ledger, callbacks: Sequence[Callback]) -> None:
        self._study, self._callbacks = ledger.study, callbacks
        self._told = {trial.number for trial in self._ended()}

    def _ended(self) -> list[FrozenTrial]:
        trials = self._study.get_trials(deepcopy=False) if self._callbacks else []
        return [trial for trial in trials if trial.state.is_finished()]

    def __call__(self) -> None:
        for trial in self._ended():
            if trial.number not in self._told:
                self._told.add(trial.number)
                for callback in self._callbacks:
                    callback(self._study, copy.deepcopy(trial))
