"""One process's hold on a search: its data, its study, and its share of the work."""

import abc
import functools
from collections.abc import Callable
from typing import Any

from ganforge.config.genotype import Genotype
from ganforge.errors import UserError
from ganforge.storage.study import JobRecord
from ganforge.training.devices import precision_on
from ganforge.training.task import Inputs

from .cutting import describe_cut, is_a_cut
from .identity import check_identity, identity_of
from .jobs.database import Locks, open_study, silence_optuna
from .jobs.job import History, StoredTrial
from .jobs.monitor import describe_ending
from .jobs.runner import Runner
from .jobs.scheduler import Scheduler, Watch
from .jobs.study_clock import StudyClock
from .limits import SizeLimits
from .optuna_objects import OptunaObjects
from .plan import SearchPlan
from .spaces.auto import NAME as AUTO
from .spaces.lookup import is_built_in
from .spaces.own_sampler import OwnSampler
from .spaces.proposals import Proposer
from .spaces.samplers import directions
from .spaces.unusable import Unusable
from .start import team_of
from .story import tell
from .tournament import Standings, Tournament

# Runs the stages that workers share in so many new processes.
Share = Callable[[int], None]


class Session(abc.ABC):
    """Prepares a search, and writes nothing until `open` has met every mistake in its input."""

    def __init__(self, plan: SearchPlan, runner: Runner, objects: OptunaObjects) -> None:
        silence_optuna()
        self.objects = objects
        self._first_trial: StoredTrial | None = None
        self.plan, self.runner, search = plan, runner, plan.search
        self.locks = Locks()
        self.limits = SizeLimits(plan, runner.inputs(plan.spec.replace(metrics="none")).sized)
        # With the generator held, the published genotypes, which are generators, add nothing.
        held = search.hold in ("generator", "both") and search.space != AUTO
        published = [] if held else plan.space.published()
        self.proposer = Proposer(
            search,
            plan.spec.run.random_seed,
            plan.suggest,
            self.limits.allows,
            # The user's sampler leaves only the starting design to the space.
            published=published[:1] if objects.sampler and is_built_in(search.space) else published,
            changes=plan.space.changes() if plan.is_timed or search.space == AUTO else None,
            own=OwnSampler(objects.sampler, directions(search)) if objects.sampler else None,
        )
        self.cheapest = self._check_limits()

    @functools.cached_property
    def default(self) -> Genotype:
        """The starting design: the genotype of the first trial."""
        # A user's sampler need not repeat its first proposal.
        stored = None if self.proposer.published else self._first_trial
        first = stored or self.proposer.propose(History({}))
        return first.genotype if first and first.genotype.values else self.cheapest

    def open(self, is_worker: bool = False, **study_options: Any) -> None:
        """Load the extractors, which computes the reference statistics, and open the study."""
        plan, spec = self.plan, self.plan.spec
        specs = (plan.trial_spec(self.cheapest), plan.final_spec(self.cheapest))
        self.inputs, self.final_inputs = (_facts(self.runner.inputs(each)) for each in specs)
        options = {"directions": directions(plan.search), "sampler": self.objects.sampler, **study_options}
        self.ledger, self.locks = open_study(
            plan.search.storage, plan.folder, str(spec.run.exp_name), **options
        )
        team = team_of(plan, self.runner)
        self.scheduler = Scheduler(self.ledger, self.locks, self.runner, team.alone if is_worker else team)
        with self.locks.holding("opening"):
            # The first launch holds this lock to its end. Later ones, and workers, follow its plan and clock.
            joining = is_worker or not self.locks.acquire("launch") or bool(self.scheduler.history().running)
            precision = precision_on(self.runner.world.device, spec.machine.precision)
            check_identity(
                self.ledger, plan, identity_of(plan, self.inputs, self.final_inputs, precision), joining
            )
            self.clock = StudyClock(self.ledger)
            trials = self.ledger.history().of("trials").trials
            self._first_trial = next((t for t in trials if t.record.genotype), None)
            if not joining:
                self.ledger.note(objects=self.objects.names)
                self.start_clock()

    def close(self) -> None:
        self.locks.release_all()

    def describe(self, record: JobRecord, history: History) -> str:
        """Say how a job ended. A trial's line begins with what it changed, and what that did."""
        if is_a_cut(record):
            return describe_cut(record, history)
        ending = describe_ending(record, (self.final_inputs if record.result else self.inputs).protocol)
        history = history.of("trials")
        trial = next((each for each in reversed(history.trials) if each.record is record), None)
        return f"{': '.join(filter(None, tell(self.plan, trial, history)))} ({ending})" if trial else ending

    @abc.abstractmethod
    def plan_work(self, started: float, may_spawn: bool) -> str:
        """Decide what the search will do, and describe it. The command began at `started`."""

    @abc.abstractmethod
    def start_clock(self) -> None:
        """Store how the time is divided, in a launch that finds no other running."""

    @abc.abstractmethod
    def tournament(self) -> Tournament:
        """Return the search's stages. The study is open."""

    @abc.abstractmethod
    def run(self, tournament: Tournament, share: Share, watch: Watch) -> None:
        """Run the first stages, and share whatever gains from workers. This process then does the rest."""

    @abc.abstractmethod
    def work_left(self, history: History) -> float:
        """Estimate the work that remains, for the progress bar."""

    @abc.abstractmethod
    def remarks(self, standings: Standings, history: History) -> list[str]:
        """Return sentences for the report on how the search went."""

    def findings(self, standings: Standings, history: History) -> list[str]:
        """Return sentences on what was changed after the pick was made."""
        return []

    def finish(self) -> None:  # noqa: B027
        """Tidy up once the report is written."""

    def _check_limits(self) -> Genotype:
        if isinstance(cheapest := self.proposer.cheapest(), Unusable):
            cheapest.refuse()
        size = self.limits.size(cheapest)
        # A user's space may not list its cheapest options first, so there a sample gets its chance.
        ordered = is_built_in(self.plan.search.space) and self.plan.search.space != AUTO
        if not self.limits.allows(cheapest) and (ordered or not self.proposer.propose(History({}))):
            raise UserError(
                f"No generator fits {self.limits.describe()}: the space's smallest has {size.params:,} "
                f"parameters and {size.macs:,} MACs. Raise the budget, or add narrower --g_widths."
            )
        return cheapest


def _facts(inputs: Inputs) -> Inputs:
    """Return what is known of the data and the scoring, without the images and the extractors."""
    return Inputs(**{name: getattr(inputs, name) for name in Inputs.__dataclass_fields__})
