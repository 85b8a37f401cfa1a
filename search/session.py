"""One process's hold on a search: its data, its study, and its share of the work."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.errors import UserError
from ganforge.training.devices import precision_on
from ganforge.training.task import Inputs

from .auto_space import NAME as AUTO
from .budget import Budget
from .finals import Final
from .identity import check_identity, identity_of
from .plan import SearchPlan
from .proposals import Proposer
from .race import DEFAULT
from .runner import Runner
from .scheduler import Scheduler
from .spaces import is_built_in
from .storage import Locks, open_study, silence_optuna
from .strategy import directions
from .study import TrialBook
from .study_clock import StudyClock

# Runs `work(stage)` in this many new processes, and calls the function while they do.
Spawn = Callable[[int, str, Callable[[], None]], None]


@dataclasses.dataclass(frozen=True)
class Findings:
    """Holds what a search has to report. Where `pick` is None, the leaderboard's first finalist is it."""

    finals: list[Final]
    pick: Final | None = None
    # The name under which the starting design is among the finals.
    start: str = DEFAULT
    # How many entrants the pick was chosen from, on the seeds that the leaderboard shows.
    tries: int | None = None
    sentences: list[str] = dataclasses.field(default_factory=list)
    # For each pair of rungs: their steps, the correlation of their scores, and the trials scored at both.
    correlations: list[tuple[int, int, float | None, int]] = dataclasses.field(default_factory=list)

    @property
    def runs(self) -> list[Final]:
        return [*self.finals, *filter(None, [self.pick])]


class Session(abc.ABC):
    """Prepares a search, and writes nothing until `open` has met every mistake in its input."""

    def __init__(self, plan: SearchPlan, runner: Runner) -> None:
        silence_optuna()
        self.plan, self.runner, search = plan, runner, plan.search
        self.locks = Locks()
        self.budget = Budget(plan, runner.inputs(plan.spec.replace(metrics="none")).sized)
        # With the generator held, the published genotypes, which are generators, add nothing.
        held = search.hold in ("generator", "both") and search.space != AUTO
        self.proposer = Proposer(
            search,
            plan.spec.run.random_seed,
            plan.suggest,
            self.budget.allows,
            published=[] if held else plan.space.published(),
            changes=plan.space.changes() if plan.is_timed or search.space == AUTO else None,
        )
        self._cheapest = self._check_budget()

    def open(self, **study_options: Any) -> None:
        """Load the extractors, which computes the reference statistics, and open the study."""
        plan, spec = self.plan, self.plan.spec
        specs = (plan.trial_spec(self._cheapest), plan.final_spec(self._cheapest))
        self.inputs, self.final_inputs = (_facts(self.runner.inputs(each)) for each in specs)
        options = {"directions": directions(plan.search), **study_options}
        self.study, self.locks = open_study(
            plan.search.storage, plan.folder, str(spec.run.exp_name), **options
        )
        book = TrialBook(self.study, plan.suggest, self._size)
        self.scheduler = Scheduler(self.study, self.locks, self.runner, book)
        with self.locks.holding("opening"):
            # The first launch holds this lock to its end. Later ones, and workers, follow its plan and clock.
            joining = not self.locks.acquire("launch") or bool(self.scheduler.history().running)
            precision = precision_on(self.runner.world.device, spec.machine.precision)
            check_identity(
                self.study, plan, identity_of(plan, self.inputs, self.final_inputs, precision), joining
            )
            self.clock = StudyClock(self.study)
            if not joining:
                self.start_clock()

    def close(self) -> None:
        self.locks.release_all()

    @abc.abstractmethod
    def start_clock(self) -> None:
        """Store how the time is divided, in a launch that finds no other running."""

    @abc.abstractmethod
    def lay_out(self, started: float, may_spawn: bool) -> str:
        """Decide what the search will do, and describe it. The command began at `started`."""

    @abc.abstractmethod
    def run(self, spawn: Spawn) -> None:
        """Do the whole search, in the process that the user started."""

    @abc.abstractmethod
    def work(self, stage: str) -> None:
        """Do a worker's share, from the stage that `run` named."""

    @abc.abstractmethod
    def findings(self) -> Findings:
        """Return what the finished search has to report."""

    def finish(self) -> None:  # noqa: B027
        """Tidy up once the report is written."""

    def _size(self, genotype: Genotype) -> Values:
        with contextlib.suppress(Exception):  # The trial will show why it cannot be built.
            return self.budget.size(genotype)._asdict()
        return {}

    def _check_budget(self) -> Genotype:
        cheapest = self.proposer.cheapest()
        size = self.budget.size(cheapest)
        # A user's space may not list its cheapest options first, so there a sample gets its chance.
        ordered = is_built_in(self.plan.search.space) and self.plan.search.space != AUTO
        if not self.budget.allows(cheapest) and (ordered or self.proposer.propose([], ()) is None):
            raise UserError(
                f"No generator fits {self.budget.describe()}: the space's smallest has {size.params:,} "
                f"parameters and {size.macs:,} MACs. Raise the budget, or add narrower --g_widths."
            )
        return cheapest


def _facts(inputs: Inputs) -> Inputs:
    """Return what is known of the data and the scoring, without the images and the extractors."""
    return Inputs(**{name: getattr(inputs, name) for name in Inputs.__dataclass_fields__})
