"""Keeps a study's trials: the jobs whose choices and scores Optuna's samplers learn from."""

import itertools
import math
from collections.abc import Callable

import optuna
from optuna.trial import BaseTrial, Trial, TrialState

from ganforge.config.genotype import Genotype
from ganforge.config.model_files import source_digests
from ganforge.config.option import Values
from ganforge.metrics.merit import merit

from .jobs import Job, Outcome, Proposal, Scores
from .records import note, study_record, trial_record
from .trials import trial_key, used

# Errors in a row that stop the search: before any trial has worked, and after.
_ERRORS_AT_FIRST, _ERRORS_LATER = 3, 10


class TrialBook:
    """Opens, scores and closes trials for the scheduler. `size` gives a genotype's `params` and `macs`."""

    def __init__(
        self,
        study: optuna.Study,
        suggest: Callable[[BaseTrial], Genotype],
        size: Callable[[Genotype], Values] = lambda genotype: {},
    ) -> None:
        self._study, self._suggest, self._size = study, suggest, size
        self._two_objectives = len(study.directions) > 1
        self._error: Exception | None = None

    def reap(self, is_free: Callable[[str], bool]) -> set[str]:
        """Fail the running trials whose worker is gone. Return the others' keys."""
        running = set()
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if is_free(key := trial_key(trial.number)):
                self._study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
            else:
                running.add(key)
        return running

    def open(self, proposal: Proposal) -> tuple[Trial, Job]:
        """Start a trial. One that is already waiting in the study goes in the proposal's place."""
        if not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.enqueue_trial(proposal.params)
        trial = self._study.ask()
        genotype = self._suggest(trial)
        note(trial, genotype=genotype.to_json(), key=genotype.key, **self._size(genotype))
        job = proposal.job(trial_key(trial.number), genotype)
        if sources := source_digests(job.spec):
            note(trial, sources=sources)
        return trial, job

    def goes_on(self, trial: Trial, job: Job, step: int, scores: Scores) -> bool:
        """Record a trial's scores at a rung, and ask the pruner whether it trains on."""
        note(trial, scores=[*trial_record(trial).scores, (step, scores["fid"])])
        # Optuna cannot prune on two objectives, nor among trials whose rungs are at different steps.
        if self._two_objectives or job.unit:
            return True
        trial.report(merit(scores), step)
        return step >= job.brief[-1] or not trial.should_prune()

    def close(self, trial: Trial, outcome: Outcome, error: Exception | None) -> None:
        self._error = error or self._error
        note(trial, seconds=outcome.seconds)
        if outcome.failed is not None:
            note(trial, failure=outcome.failed)
            self._study.tell(trial, state=TrialState.FAIL)
        elif outcome.diverged is not None:
            # Infinity, unlike a failure, teaches the sampler to stay away.
            note(trial, diverged=outcome.diverged)
            self._tell(trial, math.inf)
        else:
            note(trial, judged=[scores for _, scores in outcome.rungs], step_work=outcome.step_work)
            if outcome.cut_short:
                self._study.tell(trial, state=TrialState.PRUNED)
            else:
                self._tell(trial, merit(outcome.rungs[-1][1]))

    def _tell(self, trial: Trial, score: float) -> None:
        self._study.tell(trial, [score, trial_record(trial).macs or 0] if self._two_objectives else score)

    def abandon(self, trial: Trial) -> None:
        """Close a trial that was interrupted. It does not count, and is tried again."""
        self._study.tell(trial, state=TrialState.FAIL)

    def stop_if_broken(self, finished: bool) -> None:
        """Raise the last error if trials do nothing but fail. They will not count once it is mended."""
        if self._error is None:
            return
        void = study_record(self._study).void
        ended = [t for t in used(self._study.get_trials(deepcopy=False), void) if t.state.is_finished()]
        streak = list(itertools.takewhile(lambda trial: trial.state == TrialState.FAIL, reversed(ended)))
        nothing_worked = len(streak) == len(ended)
        if len(streak) >= _ERRORS_LATER or (nothing_worked and (finished or len(streak) >= _ERRORS_AT_FIRST)):
            note(self._study, void=void + [trial.number for trial in streak])
            raise self._error
