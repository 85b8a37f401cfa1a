"""One process's hold on a search: its data, its study, and its share of the work."""

import warnings
from collections.abc import Callable

import optuna

from ganforge.config.genotype import Genotype
from ganforge.errors import UserError
from ganforge.metrics.extractors import _load_network
from ganforge.tasks.registry import build_task, task_class
from ganforge.training.devices import gpu_count, pick_device, precision_on, release
from ganforge.training.task import Inputs
from ganforge.world import World

from .budget import Budget
from .finals import Final, list_finals, run_finals
from .identity import as_begun, check_identity
from .objective import TrainAndScore
from .plan import SearchPlan
from .proposals import Proposer
from .records import study_record
from .spaces import is_built_in
from .storage import open_storage
from .strategy import directions, make_pruner, rung_steps
from .study import SharedStudy


def silence_optuna() -> None:
    """The search reports its own trials, and throw-away studies would drown that."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Session:
    """Opens a search in one process, and so meets every mistake in its input before any training."""

    def __init__(self, plan: SearchPlan, slot: int = 0) -> None:
        silence_optuna()
        self.plan, self.budget = plan, Budget(plan)
        spec, search = plan.spec, plan.search
        any_gpu = spec.machine.device in ("auto", "cuda") and spec.machine.gpu is None
        self.world = World(
            pick_device(spec.machine, slot % max(gpu_count(spec.machine), 1) if any_gpu else 0)
        )
        # With the generator held, the published genotypes, which are generators, add nothing.
        published = [] if search.hold in ("generator", "both") else plan.space.published()
        proposer = Proposer(search, spec.run.random_seed, plan.suggest, self.budget.allows, published)
        cheapest = self._check_budget(proposer)

        kind = task_class(spec)
        trial_spec, final_spec = plan.trial_spec(cheapest), plan.final_spec(cheapest)
        self.inputs = kind.load_inputs(trial_spec, self.world)
        self.final_inputs = kind.load_inputs(final_spec, self.world)
        self.rungs = rung_steps(search, trial_spec.steps.max_iter or self._steps_by_epochs(cheapest))
        self.final_steps = final_spec.steps.max_iter or self.rungs[-1]

        name = str(spec.run.exp_name)
        storage, locks = open_storage(search.storage, plan.folder, name)
        with locks.holding("trials"):
            # A study.db holds one study, which keeps its name when its folder is renamed.
            known = [] if search.storage else optuna.get_all_study_names(storage)
            study = optuna.create_study(
                storage=storage,
                study_name=known[0] if known else name,
                directions=directions(search),
                sampler=optuna.samplers.RandomSampler(),
                pruner=make_pruner(search, self.rungs),
                load_if_exists=True,
            )
            self.plan = as_begun(study, plan)
            check_identity(
                study, self.plan, self.inputs, precision_on(self.world.device, spec.machine.precision)
            )
        self.shared = SharedStudy(study, locks, proposer, self.rungs[-1])

    def _check_budget(self, proposer: Proposer) -> Genotype:
        cheapest = proposer.cheapest()
        size = self.budget.size(cheapest)
        # A user's space may not list its cheapest options first, so there a sample gets its chance.
        ordered = is_built_in(self.plan.search.space)
        if not self.budget.allows(cheapest) and (ordered or proposer.propose([], ()) is None):
            raise UserError(
                f"No generator fits {self.budget.describe()}: the space's smallest has {size.params:,} "
                f"parameters and {size.macs:,} MACs. Raise the budget, or add narrower --g_widths."
            )
        return cheapest

    def _steps_by_epochs(self, genotype: Genotype) -> int:
        spec = self.plan.trial_spec(genotype).replace(max_iter=None)
        return build_task(spec, self.world, self.inputs).total_steps

    def stand_by(self) -> None:
        """Let go of the data and the extractors, in a process that from now on only watches its workers."""
        self.inputs = Inputs(self.inputs.fingerprint, self.inputs.protocol)
        self.final_inputs = Inputs(self.final_inputs.fingerprint, self.final_inputs.protocol)
        if self.world.device.type != "cpu":
            _load_network.cache_clear()
            release(self.world.device)

    def finals(self) -> list[Final]:
        released = study_record(self.shared.study).format_version == 1
        return list_finals(self.plan, self.budget, self.shared.trials, self.final_inputs, released)

    def run_trials(self, on_step: Callable[[int], None] = lambda step: None) -> None:
        """Run trials until all are done. `on_step` gets each step, and 0 between runs."""
        shared = self.shared
        objective = TrainAndScore(
            self.plan, self.budget, self.world, self.inputs, self.rungs, lambda: shared.deadline, on_step
        )
        shared.run(objective, after_trial=lambda: on_step(0))
        shared.hold_clock(True)

    def run_finals(self, on_step: Callable[[int], None] = lambda step: None) -> None:
        run_finals(self.shared, self.finals(), self.world, self.final_inputs, on_step)
