"""One process's hold on a search: its data, its study, and its share of the work."""

import contextlib
import time
from collections.abc import Callable

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.errors import UserError
from ganforge.tasks.registry import build_task
from ganforge.training.devices import precision_on
from ganforge.training.task import Inputs

from .budget import Budget
from .counted import CountedTrials
from .finals import Final, list_finals
from .identity import as_begun, check_identity
from .jobs import in_order
from .plan import SearchPlan
from .proposals import Proposer
from .records import note, study_record
from .runner import Runner
from .scheduler import Scheduler
from .spaces import is_built_in
from .storage import open_study, silence_optuna
from .strategy import directions, make_pruner, rung_steps
from .study import TrialBook


class Session:
    """Opens a search in one process, and so meets every mistake in its input before any training."""

    def __init__(self, plan: SearchPlan, slot: int = 0) -> None:
        silence_optuna()
        spec, search = plan.spec, plan.search
        self.runner = Runner(spec.machine, slot)
        self.budget = Budget(plan, self.runner.inputs(spec.replace(metrics="none")).sized)
        # With the generator held, the published genotypes, which are generators, add nothing.
        published = [] if search.hold in ("generator", "both") else plan.space.published()
        self.plan = plan
        self.proposer = Proposer(search, spec.run.random_seed, plan.suggest, self.budget.allows, published)
        cheapest = self._check_budget()

        trial_spec, final_spec = plan.trial_spec(cheapest), plan.final_spec(cheapest)
        self.inputs, self.final_inputs = (_facts(self.runner.inputs(s)) for s in (trial_spec, final_spec))
        self.rungs = rung_steps(search, trial_spec.steps.max_iter or self._steps_by_epochs(cheapest))
        self.final_steps = final_spec.steps.max_iter or self.rungs[-1]

        options = {"directions": directions(search), "pruner": make_pruner(search, self.rungs)}
        self.study, self.locks = open_study(search.storage, plan.folder, str(spec.run.exp_name), **options)
        with self.locks.holding("trials"):
            self.plan = as_begun(self.study, plan)
            precision = precision_on(self.runner.world.device, spec.machine.precision)
            check_identity(self.study, self.plan, self.inputs, precision)
        book = TrialBook(self.study, plan.suggest, self._size)
        self.scheduler = Scheduler(self.study, self.locks, self.runner, book)

    def _size(self, genotype: Genotype) -> Values:
        with contextlib.suppress(Exception):  # The trial will show why it cannot be built.
            return self.budget.size(genotype)._asdict()
        return {}

    def _check_budget(self) -> Genotype:
        cheapest = self.proposer.cheapest()
        size = self.budget.size(cheapest)
        # A user's space may not list its cheapest options first, so there a sample gets its chance.
        ordered = is_built_in(self.plan.search.space)
        if not self.budget.allows(cheapest) and (ordered or self.proposer.propose([], ()) is None):
            raise UserError(
                f"No generator fits {self.budget.describe()}: the space's smallest has {size.params:,} "
                f"parameters and {size.macs:,} MACs. Raise the budget, or add narrower --g_widths."
            )
        return cheapest

    def _steps_by_epochs(self, genotype: Genotype) -> int:
        spec = self.plan.trial_spec(genotype).replace(max_iter=None)
        return build_task(spec, self.runner.world, self.runner.inputs(spec)).total_steps

    def start_clock(self) -> None:
        """Count `--timeout` from now, unless this joins trials that are running or finals that have begun."""
        timeout, joining = self.plan.search.timeout, bool(self.scheduler.history().running)
        in_finals = timeout is not None and study_record(self.study).finals_after == timeout
        if not joining and not in_finals:
            note(self.study, deadline=timeout and time.time() + timeout)

    def hold_clock(self, held: bool) -> None:
        """Keep `--timeout` expired until the finals end, so that a restart runs no trial to displace them."""
        note(self.study, finals_after=self.plan.search.timeout if held else None)

    def finals(self) -> list[Final]:
        released = study_record(self.study).format_version == 1
        return list_finals(self.plan, self.budget, self.study.get_trials(False), self.final_inputs, released)

    def run_trials(self, between_jobs: Callable[[], None] = lambda: None) -> None:
        deadline = study_record(self.study).deadline
        self.scheduler.run(
            CountedTrials(self.proposer, self.plan.trial_spec, self.rungs, deadline), between_jobs
        )
        self.hold_clock(True)

    def run_finals(self, between_jobs: Callable[[], None] = lambda: None) -> None:
        jobs = [final.job for final in self.finals()]
        self.scheduler.redo_damaged(jobs)
        self.scheduler.run(in_order(jobs), between_jobs)


def _facts(inputs: Inputs) -> Inputs:
    """Return what is known of the data and the scoring, without the images and the extractors."""
    return Inputs(**{name: getattr(inputs, name) for name in Inputs.__dataclass_fields__})
