"""One process's hold on a search: its data, its study, and its share of the work."""

import dataclasses
import warnings
from collections.abc import Callable

import optuna

from ganforge.config.genotype import Genotype
from ganforge.errors import UserError
from ganforge.tasks.registry import build_task, task_class
from ganforge.team import Team
from ganforge.training.devices import gpu_count, pick_device

from .budget import Budget
from .finals import Final, list_finals, run_finals
from .identity import check_identity
from .objective import TrainAndScore
from .plan import SearchPlan
from .proposals import Proposer
from .spaces.registry import is_built_in
from .storage import open_storage
from .strategy import directions, make_pruner, rung_steps
from .study import SharedStudy


def silence_optuna() -> None:
    """The search reports its own trials, and throw-away studies would drown that."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Session:
    """Building one meets every mistake in the settings, the data and the weights before any training."""

    def __init__(self, plan: SearchPlan, slot: int = 0) -> None:
        silence_optuna()
        self.plan, self.budget = plan, Budget(plan)
        settings = plan.settings
        any_gpu = settings.device in ("auto", "cuda") and settings.gpu is None
        self.team = Team(pick_device(settings, slot % max(gpu_count(settings), 1) if any_gpu else 0))
        # With the generator held, the published genotypes, which are generators, add nothing.
        published = [] if settings.hold in ("generator", "both") else plan.space.published()
        proposer = Proposer(settings, plan.suggest, self.budget.allows, published)
        cheapest = self._check_budget(proposer)

        kind = task_class(settings)
        trial_settings, final_settings = plan.trial_settings(cheapest), plan.final_settings(cheapest)
        self.inputs = kind.load_inputs(trial_settings, self.team)
        self.final_inputs = kind.load_inputs(final_settings, self.team)
        self.rungs = rung_steps(settings, trial_settings.max_iter or self._steps_by_epochs(cheapest))
        self.final_steps = final_settings.max_iter or self.rungs[-1]

        name = str(settings.exp_name)
        storage, locks = open_storage(settings.storage, plan.folder, name)
        with locks.holding("trials"):
            # A study.db holds one study, which keeps its name when its folder is renamed.
            known = [] if settings.storage else optuna.get_all_study_names(storage)
            study = optuna.create_study(
                storage=storage,
                study_name=known[0] if known else name,
                directions=directions(settings),
                sampler=optuna.samplers.RandomSampler(),
                pruner=make_pruner(settings, self.rungs),
                load_if_exists=True,
            )
            check_identity(study, plan, self.inputs)
        self.shared = SharedStudy(study, locks, proposer, self.rungs[-1])

    def _check_budget(self, proposer: Proposer) -> Genotype:
        cheapest = proposer.cheapest()
        size = self.budget.size(cheapest)
        # A user's space may not list its cheapest options first, so there a sample gets its chance.
        ordered = is_built_in(self.plan.settings.space)
        if not self.budget.allows(cheapest) and (ordered or proposer.propose([], ()) is None):
            raise UserError(
                f"No generator fits {self.budget.describe()}: the space's smallest has {size.params:,} "
                f"parameters and {size.macs:,} MACs. Raise the budget, or add narrower --g_widths."
            )
        return cheapest

    def _steps_by_epochs(self, genotype: Genotype) -> int:
        settings = dataclasses.replace(self.plan.trial_settings(genotype), max_iter=None)
        return build_task(settings, self.team, self.inputs).total_steps

    def finals(self) -> list[Final]:
        return list_finals(self.plan, self.budget, self.shared.trials, self.final_inputs)

    def run_trials(self, on_step: Callable[[int], None] = lambda step: None) -> None:
        """Run trials until all are done. `on_step` gets each step, and 0 between runs."""
        shared = self.shared
        objective = TrainAndScore(
            self.plan, self.budget, self.team, self.inputs, self.rungs, lambda: shared.deadline, on_step
        )
        shared.run(objective, after_trial=lambda: on_step(0))
        shared.hold_clock(True)

    def run_finals(self, on_step: Callable[[int], None] = lambda step: None) -> None:
        run_finals(self.shared, self.finals(), self.team, self.final_inputs, on_step)
