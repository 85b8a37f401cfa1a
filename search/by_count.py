"""A search that is given counts: `--n_trials` trials of `--max_iter` steps under a pruner, then finals."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ganforge.config.genotype import Genotype
from ganforge.config.spec import Spec
from ganforge.console import Bar, log, progress
from ganforge.tasks.registry import build_task

from .finals import Final, baselines_like, finalists, list_finals
from .jobs import History, Job, Proposal, in_order
from .monitor import StepMonitor
from .plan import SearchPlan
from .proposals import Proposer
from .race import DEFAULT
from .rates import KEY_PREFIX, best_key, rate_variants
from .records import note, outcomes, study_record
from .runner import Runner
from .session import Findings, Session, Spawn
from .strategy import make_pruner, rung_steps
from .trials import TRIAL, genotype_of, rung_correlations, used

_STEPS_WORTH_A_PROCESS = 500


@dataclasses.dataclass(frozen=True)
class CountedTrials:
    """The policy that proposes trials until the study has its number, or `deadline` has passed."""

    proposer: Proposer
    trial_spec: Callable[[Genotype], Spec]
    rungs: list[int]
    deadline: float | None = None

    def __call__(self, history: History) -> Proposal | None:
        count = len(used(history.trials, history.void))
        if count >= self.proposer.settings.n_trials or (count and history.now > (self.deadline or math.inf)):
            return None
        params = self.proposer.next_choices(history)
        return None if params is None else Proposal(params, self._job)

    def _job(self, key: str, genotype: Genotype) -> Job:
        spec = self.trial_spec(genotype).replace(max_iter=self.rungs[-1])
        return Job(key, spec, until=self.deadline, brief=self.rungs)


class CountedSession(Session):
    def __init__(self, plan: SearchPlan, runner: Runner) -> None:
        super().__init__(plan, runner)
        spec = plan.trial_spec(self._cheapest)
        steps = spec.steps.max_iter or build_task(spec, runner.world, runner.inputs(spec)).total_steps
        self.rungs = rung_steps(plan.search, steps)
        self.final_steps = plan.final_spec(self._cheapest).steps.max_iter or steps
        self._may_spawn = False

    def open(self, **study_options: Any) -> None:
        super().open(pruner=make_pruner(self.plan.search, self.rungs))

    def lay_out(self, started: float, may_spawn: bool) -> str:
        self._may_spawn, search = may_spawn, self.plan.search
        return (
            f"{search.n_trials} trials in the {search.space} space, scored at steps "
            f"{', '.join(map(str, self.rungs))}; then finals of {self.final_steps:,} steps."
        )

    def run(self, spawn: Spawn) -> None:
        with progress("search", 1) as bar:
            self._run(bar, spawn)

    def _run(self, bar: Bar, spawn: Spawn) -> None:
        workers = self.plan.search.workers
        entrants = self.plan.search.finalists + len(self.plan.space.baselines()) + (not self._is_released)
        monitor = StepMonitor(self, bar, self.rungs, self.final_steps, entrants)
        self.runner.on_step = monitor.on_step
        if workers and workers > 1:
            spawn(workers, "trials", monitor.refresh)
            return
        self.run_trials(monitor.refresh)
        if self._may_spawn and not workers and self._finals_gain_from_a_pair():
            spawn(2, "finals", monitor.refresh)
        else:
            self.run_finals(monitor.refresh)

    def work(self, stage: str) -> None:
        if stage == "trials":
            self.run_trials()
        self.run_finals()

    def run_trials(self, between_jobs: Callable[[], None] = lambda: None) -> None:
        deadline = study_record(self.study).deadline
        until = None if deadline is None else self.clock.moment(deadline)
        policy = CountedTrials(self.proposer, self.plan.trial_spec, self.rungs, until)
        self.scheduler.run(policy, between_jobs, TRIAL)
        history = self.scheduler.history()
        count = len(used(history.trials, history.void))
        if count < self.plan.search.n_trials and history.now < (policy.deadline or math.inf):
            log.warning(f"After {count} trials, no untried genotype within the budget can be found.")
        # `--timeout` stays expired until the finals end, so that a restart runs no trial to displace them.
        note(self.study, finals_after=self.plan.search.timeout)

    def run_finals(self, between_jobs: Callable[[], None] = lambda: None) -> None:
        steps = min(self.rungs[-1], self.final_steps)
        tuning = [
            Job(key, self.plan.trial_spec(variant).replace(max_iter=steps), brief=[steps])
            for variants in self._baselines().values()
            for key, variant in variants.items()
            if len(variants) > 1
        ]
        self.scheduler.run(in_order(tuning), between_jobs, KEY_PREFIX)
        jobs = [final.job for final in self.finals()]
        self.scheduler.mend(jobs)
        self.scheduler.run(in_order(jobs), between_jobs)

    def finals(self) -> list[Final]:
        trials, ended = self.study.get_trials(deepcopy=False), outcomes(self.study)
        baselines = {name: own[best_key(list(own), ended)] for name, own in self._baselines().items()}
        return list_finals(self.plan, trials, baselines, self._start, self.final_inputs, self._is_released)

    @property
    def _is_released(self) -> bool:
        """Say whether the first release began this study, whose finals then stay as they were."""
        return study_record(self.study).format_version == 1

    @functools.cached_property
    def _start(self) -> Genotype | None:
        return None if self._is_released else self.proposer.first()

    def _baselines(self) -> dict[str, dict[str, Genotype]]:
        """Return each baseline, sized like the best trial, at each of the rates that it may try."""
        best = finalists(self.study.get_trials(deepcopy=False), self.plan.search)
        found = baselines_like(self.plan, self.budget, genotype_of(best[0])) if best else {}
        return {
            name: {name: baseline} if self._is_released else rate_variants(self.plan, name, baseline)
            for name, baseline in found.items()
        }

    def findings(self) -> Findings:
        found = rung_correlations(self.study.get_trials(deepcopy=False), self.rungs)
        known = [
            f"step {a:,} with {b:,}: {rho:.2f} ({n} trials)" for a, b, rho, n in found if rho is not None
        ]
        sentence = f"How well early rungs predicted later ones, by rank correlation: {'; '.join(known)}."
        if not known:
            sentence = "Too few trials passed a rung to say how well it predicts the next."
        finals = self.finals()
        start = next((final.name for final in finals if final.genotype == self._start), DEFAULT)
        return Findings(finals, start=start, sentences=[sentence] * bool(found), correlations=found)

    def finish(self) -> None:
        note(self.study, finals_after=None)

    def start_clock(self) -> None:
        """Count `--timeout` from now, unless its finals have begun."""
        timeout = self.plan.search.timeout
        in_finals = study_record(self.study).finals_after == timeout
        note(self.study, deadline=timeout and self.clock.spent + (0 if in_finals else timeout))

    def _finals_gain_from_a_pair(self) -> bool:
        """Say whether to train finals in pairs: small networks finish sooner on half the cores each.

        Unlike trials, finals do not depend on each other, so their order changes no result.
        """
        return (
            self.runner.world.device.type == "cpu"
            and torch.get_num_threads() > 1
            and self.final_steps >= _STEPS_WORTH_A_PROCESS
            and not outcomes(self.study).keys() >= {final.job.key for final in self.finals()}
        )
