"""The stages that search from trained weights: train first, then change the design without starting again."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path

from ganforge.config.genotype import Genotype
from ganforge.config.groups.training import ENDLESS
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint
from ganforge.storage.checkpoint import Checkpoint
from ganforge.tasks.limits import GeneratorCost, limits_of
from ganforge.tasks.unconditional.cuts import Cuts
from ganforge.tasks.unconditional.heads import separations
from ganforge.tasks.unconditional.heirs import heir_of
from ganforge.tasks.unconditional.task import ImageInputs

from ..cutting import AFTER_A_CUT, CutTrials, genotype_of, starting_from, widths_from
from ..front import open_model
from ..jobs.job import Attempt, Budget, History, Job
from ..jobs.runner import Runner
from ..jobs.runs import parent_checkpoint
from ..plan import SearchPlan
from ..sizes import Sizes, Widths, widths_in
from ..tournament import Entrant, Entry, Sight, Standings
from .changes import may_be_reshaped, rival
from .shares import CUTS, MOST_CUTS, START, STOP_TRIALS, TimeShares, budget_seconds

# Cuts are compared at this share of the MACs. At the full cost, nothing is nearer the parent than itself.
_TRIAL_MACS = 0.5
# Scores after so brief a race differ by about this factor through chance, so a rival must lead by more.
_CHANCE = 1.1
# A change of shape costs steps, and a cut's lead is partly luck. So the generator keeps its widths unless the
# best cut's distance is under this share of even narrowing's.
_CLEARLY_NEARER = 0.75


@dataclasses.dataclass(eq=False)
class FromWeights:
    """Holds the stages. Each improves `standings.leader`, the design so far and the job that trained it."""

    plan: SearchPlan
    shares: TimeShares
    # The images' classes, on which a generator's size depends.
    classes: int
    # What is dear to make, and the same in every call.
    _sizes: dict[str, Sizes] = dataclasses.field(default_factory=dict)
    _cuts: dict[Path, Cuts] = dataclasses.field(default_factory=dict)

    def start(self, history: History, standings: Standings) -> Iterator[Job]:
        """Train the starting design, unless trials from scratch have already trained their pick."""
        if not (pick := standings.pick) or self.shares.time_plan.unit:
            return
        seconds, deadline = self.shares.ending(START)
        spec = self._spec(pick.genotype, "start").replace(metrics="none", time_budget=f"{seconds:.3f}s")
        job = Job("start", spec, Budget(deadline=deadline), title="the starting design", every_device=True)
        standings.leader = Entry(pick, job, history.ended(job.key))
        yield job

    def rank_heads(self, history: History, standings: Standings) -> Iterator[Job]:
        """See whether the leader's discriminator gains anything from its backbone."""
        unit, leader = self.shares.time_plan.race_unit, standings.leader
        if not (unit and leader and leader.record and leader.record.result):
            return
        if rival(self.plan, leader.entrant.genotype):
            spec = self._spec(leader.entrant.genotype, "heads").replace(metrics="none")
            if (record := history.ended("heads")) and record.result:
                standings.sight = Sight(**record.result)
            yield Job("heads", spec, parent=leader.job.output, work=_rank_heads)

    def race(self, history: History, standings: Standings) -> Iterator[Job]:
        """Where the backbone suits badly, train on against it and against its rival, at equal compute."""
        unit, leader = self.shares.time_plan.race_unit, standings.leader
        if not (leader and standings.sight) or standings.sight.backbone_suits:
            return
        own = leader.entrant
        for name, change in {"kept": {}, "plain": rival(self.plan, own.genotype)}.items():
            genotype = Genotype.from_settings(own.genotype.values | change, name)
            spec = self._spec(genotype, f"race_{name}").replace(max_iter=ENDLESS)
            budget = Budget([1], unit, self.shares.moment(STOP_TRIALS), after_parent=True)
            job = Job(f"race_{name}", spec, budget, leader.job.output, Path(spec.run.log_dir, "last.pth"))
            job = dataclasses.replace(job, title=f"the race, {name}")
            standings.race.append(Entry(Entrant(own.name, genotype), job, history.ended(job.key)))
            yield starting_from(functools.partial(self._heir, leader.job.output), job)
        whole = [each for each in standings.race if each.record and each.record.state == "complete"]
        kept = standings.race[0]
        standings.leader = min(whole, key=lambda e: e.score * (1 if e is kept else _CHANCE), default=leader)

    def reshape(self, history: History, standings: Standings) -> Iterator[Job]:
        """Find the proportions in which a cut loses least. If clearly better, the generator takes them."""
        if not (leader := standings.leader):
            return
        spec = self._spec(leader.entrant.genotype, "cuts")
        if not may_be_reshaped(self.plan, spec):
            return
        sizes, widths, parent = self._sizes_of(spec), widths_in(spec), leader.job.output
        macs = sizes.counts(widths)[1]

        def is_wanted(own: History) -> bool:
            seconds = sum(trial.record.seconds.get("all", 0) for trial in own.trials)
            return (
                len(own.trials) < self.plan.typed("n_trials", MOST_CUTS)
                and seconds < CUTS * self.shares.time_plan.available
                and len(own.ranked) == sum(trial.record.has_ended for trial in own.trials)
                and not history.has_begun("model")
            )

        cuts, limits = functools.partial(self._cuts_of, parent), GeneratorCost(macs=_TRIAL_MACS * macs)
        best = yield from CutTrials("cuts", spec, sizes, widths, limits, cuts, is_wanted, parent).best(
            history
        )
        standings.shape = widths_from(best) if best else None
        limits, tried = limits_of(spec), history.of("cuts")
        # Timings differ from host to host, and all must agree on the model.
        if not standings.shape or limits.latency_ms < math.inf:
            return
        if tried.ranked[0].score < _CLEARLY_NEARER * tried.trials[0].score:
            most = tuple(2 * each for each in widths)
            found = sizes.largest(standings.shape, most, limits._replace(macs=macs)) or widths
            if (found := sizes.rounded(found, limits)) != widths:
                standings.leader = leader._replace(entrant=_with_widths(leader.entrant, spec, found))

    def continuing(self, job: Job) -> Job:
        """Return the model's job, made to begin from its parent's weights whatever its design now is."""
        return starting_from(functools.partial(self._heir, job.parent), job) if job.parent else job

    def cheapen(self, history: History, standings: Standings) -> Iterator[Job]:
        """Cut the model to half its MACs, and to a quarter, and train each on towards the model."""
        model, count = standings.model, self.shares.time_plan.cheaper_models
        if not (count and standings.shape and model and model.record and model.record.result):
            return
        spec = model.job.spec.replace(**AFTER_A_CUT)
        sizes, most = self._sizes_of(spec), widths_in(spec)
        for place in range(1, count + 1):
            limits = GeneratorCost(macs=sizes.counts(most)[1] / 2**place)
            if not (widths := sizes.largest(standings.shape, most, limits)):
                return
            entrant = _with_widths(dataclasses.replace(model.entrant, name=f"cut-{place}"), spec, widths)
            key = f"{entrant.name}_{budget_seconds(self.shares.time_plan):g}"
            share = self.shares.time_plan.cheaper_share / count
            own = spec.replace(
                **genotype_of(spec, widths).values,
                exp_name=entrant.name,
                log_dir=str(self.plan.folder / "cheaper" / f"{key}_{model.job.folder.name[-8:]}"),
                time_budget=f"{share * self.shares.time_plan.available:.3f}s",
            )
            budget = Budget(deadline=self.shares.moment(1 - (count - place) * share))
            job = Job(key, own, budget, model.job.folder, work=self._train_a_cut, title=entrant.name)
            standings.cheaper.append(Entry(entrant, job, history.ended(key)))
            yield job

    def _spec(self, genotype: Genotype, name: str) -> Spec:
        spec = self.plan.trial_spec(genotype).replace(max_iter=None, val_iter=ENDLESS)
        return at_a_constant_rate(spec).replace(
            exp_name=name, log_dir=str(self.plan.folder / "trials" / name)
        )

    def _sizes_of(self, spec: Spec) -> Sizes:
        if (name := spec.networks.gen_model) not in self._sizes:
            self._sizes[name] = Sizes(spec.replace(n_classes=self.classes), len(widths_in(spec)))
        return self._sizes[name]

    def _cuts_of(self, parent: Path) -> Cuts:
        if parent not in self._cuts:
            self._cuts = {parent: Cuts(open_model(_whole(parent), self.plan.spec))}
        return self._cuts[parent]

    def _heir(self, parent: Path, runner: Runner, spec: Spec) -> Checkpoint | None:
        if not (path := parent_checkpoint(parent)):
            return None
        cuts = functools.partial(self._cuts_of, parent)
        return heir_of(read_checkpoint(path), runner.inputs(spec).sized(spec), cuts)

    def _train_a_cut(self, runner: Runner, job: Job, attempt: Attempt) -> None:
        assert job.parent
        cuts, teacher = functools.partial(self._cuts_of, job.parent), _whole(job.parent)
        job = starting_from(
            lambda runner, spec: cuts().checkpoint(spec, runner.inputs(spec), read_checkpoint(teacher)),
            dataclasses.replace(job, spec=job.spec.replace(distill_from=str(teacher.resolve()))),
        )
        runner(job, attempt)


def at_a_constant_rate(spec: Spec) -> Spec:
    """Leave out the decay of the rates, so that the run is the beginning of any longer one."""
    policy = "constant" if spec.optimizer.effective()["lr_policy"] == "linear" else spec.optimizer.lr_policy
    return spec.replace(lr_policy=policy, lr_decay=False)


def _rank_heads(runner: Runner, job: Job, attempt: Attempt) -> None:
    inputs = runner.inputs(job.spec)
    assert job.parent and isinstance(inputs, ImageInputs)
    parent = read_checkpoint(_whole(job.parent))
    found = separations(parent, inputs.sized(job.spec), inputs.images, runner.world)
    # A projected discriminator gives each head's scores, and then the pixel branch's as many times.
    attempt.record.result = Sight(max(found[: len(found) // 2]), found[-1])._asdict()


def _with_widths(entrant: Entrant, spec: Spec, widths: Widths) -> Entrant:
    values = entrant.genotype.values | genotype_of(spec, widths).values
    return Entrant(entrant.name, Genotype.from_settings(values, "a cut"))


def _whole(parent: Path) -> Path:
    if not (path := parent_checkpoint(parent)):
        raise UserError(f"{parent} is damaged or missing, so nothing can go on from it.")
    return path
