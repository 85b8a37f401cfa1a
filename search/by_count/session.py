"""One launch of a search by count: its pruner, its `--timeout`, and how it shares the work."""

import itertools
from typing import Any

import torch

from ganforge.config.genotype import Genotype
from ganforge.console import log
from ganforge.tasks.registry import build_task

from ..baselines import baselines_like
from ..jobs.job import History
from ..jobs.runner import Runner
from ..jobs.scheduler import Watch
from ..optuna_objects import OptunaObjects
from ..plan import SearchPlan
from ..session import Session, Share
from ..spaces.samplers import make_pruner, rung_steps
from ..tournament import Correlation, Standings, Tournament
from .stages import ByCount

_STEPS_WORTH_A_PROCESS = 500


class CountedSession(Session):
    def __init__(self, plan: SearchPlan, runner: Runner, objects: OptunaObjects) -> None:
        super().__init__(plan, runner, objects)
        spec = plan.trial_spec(self.cheapest)
        steps = spec.steps.max_iter or build_task(spec, runner.world, runner.inputs(spec)).total_steps
        self.rungs = rung_steps(plan.search, steps)
        self.final_steps = plan.final_spec(self.cheapest).steps.max_iter or steps
        self._may_spawn = False
        self._baselines: dict[str, dict[str, Genotype]] = {}

    def open(self, is_worker: bool = False, **study_options: Any) -> None:
        super().open(is_worker, pruner=self.objects.pruner or make_pruner(self.plan.search, self.rungs))
        history = self.ledger.history()
        self._at_launch = self.clock.spent, _ended(history, "trials"), _ended(history, "finals")

    def plan_work(self, started: float, may_spawn: bool) -> str:
        self._may_spawn, search = may_spawn, self.plan.search
        return (
            f"{search.n_trials} trials in the {search.space} space, scored at steps "
            f"{', '.join(map(str, self.rungs))}; then finals of {self.final_steps:,} steps."
        )

    def start_clock(self) -> None:
        """Count `--timeout` from now, unless its finals are unfinished: new trials would displace them."""
        timeout, study, history = self.plan.search.timeout, self.ledger.record(), self.ledger.history()
        has_expired = study.deadline is not None and study.deadline <= study.spent and bool(history.ranked)
        in_a_final = any(each.stage != "trials" and not each.has_ended for each in history.records.values())
        # A search that finishes stores no timeout, so its next launch gets the time again.
        granted = 0 if (has_expired or in_a_final) and study.timeout == timeout else timeout
        self.ledger.note(deadline=timeout and self.clock.spent + (granted or 0), timeout=timeout)

    def tournament(self) -> Tournament:
        deadline, protocol = self.ledger.record().deadline, self.final_inputs.protocol
        self._stages = ByCount(
            *(self.plan, self.proposer, self.default, self.rungs, self.final_steps),
            baselines_like=self._baselines_like,
            deadline=None if deadline is None else self.clock.moment(deadline),
            protocol=protocol.to_dict() if protocol else None,
        )
        return self._stages.tournament()

    def _baselines_like(self, rival: Genotype) -> dict[str, Genotype]:
        if rival.key not in self._baselines:
            self._baselines[rival.key] = baselines_like(self.plan, self.limits, rival)
        return self._baselines[rival.key]

    def run(self, tournament: Tournament, share: Share, watch: Watch) -> None:
        if (workers := self.plan.search.workers or self.runner.workers) and workers > 1:
            share(workers)
        self.scheduler.run(tournament.before("finalists"), watch)
        if self._stages.wants_a_trial(history := self.scheduler.history()) and not history.trials_stopped:
            log.warning(
                f"After {len(history.trials)} trials, no untried genotype within the budget can be found."
            )
        # Small networks finish sooner on half the cores each. Unlike trials, finals do not depend on each
        # other, so their order changes no result.
        pair_helps = self.runner.world.device.type == "cpu" and torch.get_num_threads() > 1
        pair_helps &= self.final_steps >= _STEPS_WORTH_A_PROCESS and not tournament.standings(history).is_over
        if pair_helps and self._may_spawn and not workers:
            share(2)

    def work_left(self, history: History) -> float:
        """Estimate the training steps that remain, counting each trial at the average number."""
        search, (since, trials_before, finals_before) = self.plan.search, self._at_launch
        # Early in a study there is little to compare with, so more trials go on than the rule's share.
        going_on = 1 if search.pruner == "none" or search.multi_objective else min(1.5 / search.reduction, 1)
        trial_steps = sum(
            (b - a) * going_on**n for n, (a, b) in enumerate(itertools.pairwise([0, *self.rungs]))
        )
        ended = _ended(history, "trials")
        trials: float = 0 if history.trials_stopped else search.n_trials - ended
        if self._stages.deadline and ended > trials_before:
            pace = (ended - trials_before) / max(self.clock.spent - since, 1e-9)
            trials = min(trials, pace * (self._stages.deadline - history.now))
        # More trials may bring other finalists, so earlier finals then do not count.
        finals = (search.finalists + len(self.plan.space.baselines()) + 1) * search.final_seeds
        finals -= _ended(history, "finals") - finals_before * (trials_before < search.n_trials)
        under_way = sum(record.step for record in history.records.values() if not record.has_ended)
        return max(max(trials, 0) * trial_steps + max(finals, 0) * self.final_steps - under_way, 0)

    def correlations(self, standings: Standings, history: History) -> list[Correlation]:
        """Return Spearman's correlation for each pair of rungs, among the trials that were scored at both."""
        from scipy.stats import spearmanr

        curves = [{step: scores["fid"] for step, scores in trial.record.rungs} for trial in history.trials]
        found = []
        for early, late in itertools.combinations(self.rungs, 2):
            pairs = [(curve[early], curve[late]) for curve in curves if early in curve and late in curve]
            defined = len(pairs) > 2 and all(len(set(side)) > 1 for side in zip(*pairs, strict=True))
            found.append(
                Correlation(early, late, float(spearmanr(pairs).statistic) if defined else None, len(pairs))
            )
        return found

    def remarks(self, standings: Standings, history: History) -> list[str]:
        found = self.correlations(standings, history)
        if known := [f"step {a:,} with {b:,}: {r:.2f} ({n} trials)" for a, b, r, n in found if r is not None]:
            return [f"How well early rungs predicted later ones, by rank correlation: {'; '.join(known)}."]
        return ["Too few trials passed a rung to say how well it predicts the next."] * bool(found)

    def finish(self) -> None:
        self.ledger.note(timeout=None, trials_stopped=False)


def _ended(history: History, stage: str) -> int:
    records = [trial.record for trial in history.trials] if stage == "trials" else history.records.values()
    return sum(record.stage == stage and record.has_ended for record in records)
