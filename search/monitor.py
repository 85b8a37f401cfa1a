"""Showing a search's progress, read from the study so that it covers every worker and host."""

import itertools
import math
import time
from collections.abc import Collection, Sequence
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from ganforge.console import Bar, log
from ganforge.protocol import AnyProtocol
from ganforge.storage.metrics_log import read_metrics

from .jobs import Outcome, Scores
from .rates import KEY_PREFIX
from .records import outcomes, study_record, trial_record
from .session import Session
from .trials import STATES, last_score, used


class Announcer:
    """Prints a line for each trial and each other job that ends."""

    def __init__(self, session: Session) -> None:
        self._session, self._study = session, session.study
        self._told: set[Any] = {trial.number for trial in self._ended()} | outcomes(self._study).keys()

    def _ended(self) -> list[FrozenTrial]:
        return [trial for trial in self._study.get_trials(deepcopy=False) if trial.state.is_finished()]

    def refresh(self) -> None:
        for trial in self._ended():
            if trial.number not in self._told:
                self._told.add(trial.number)
                log.info(f"trial {trial.number}: {self._describe(trial)}")
        for key, outcome in outcomes(self._study).items():
            if key not in self._told:
                self._told.add(key)
                name = key.rpartition("_")[0].removeprefix("final_") if outcome.result else key
                log.info(f"{name.replace('_', ' ')}: {self._describe_job(outcome)}")

    def _describe(self, trial: FrozenTrial) -> str:
        record = trial_record(trial)
        if trial.state == TrialState.FAIL:
            return f"failed ({record.failure})" if record.failure else "interrupted, and queued again"
        if not (last := last_score(trial)):
            return "diverged"
        scores = _spelt(
            self._session.inputs.protocol, record.judged[-1] if record.judged else {"fid": last[1]}
        )
        return f"{STATES[trial.state]} at step {last[0]:,}, {scores}, {record.params or 0:,} parameters"

    def _describe_job(self, outcome: Outcome) -> str:
        if result := outcome.result:
            judged = {f"{name}/fid": each["scores"]["fid"] for name, each in result.get("judges", {}).items()}
            step, scores, inputs = result["step"], result["scores"] | judged, self._session.final_inputs
            flaw = f", but it {result['disqualified']}" if result.get("disqualified") else ""
            return f"step {step:,}, {_spelt(inputs.protocol, scores)}{flaw}"
        if outcome.rungs:
            step, scores = outcome.rungs[-1]
            return f"step {step:,}, {_spelt(self._session.inputs.protocol, scores)}"
        return "diverged" if outcome.diverged else f"failed ({outcome.failed})"


def _spelt(protocol: AnyProtocol | None, scores: Scores) -> str:
    judges = [
        f"FD-{name.removesuffix('/fid')} {v:.2f}" for name, v in scores.items() if name.endswith("/fid")
    ]
    own = f"{scores['fid']:.2f}"
    return ", ".join([protocol.counted("fid", own) if protocol else f"score {own}", *judges])


class StepMonitor:
    """Shows a counted search's progress in training steps, counting each trial at the average number."""

    def __init__(
        self, session: Session, bar: Bar, rungs: Sequence[int], final_steps: int, entrants: int
    ) -> None:
        self._session, self._bar, self._final_steps = session, bar, final_steps
        self._announcer, search = Announcer(session), session.plan.search
        # Early in a study there is little to compare with, so more trials go on than the rule's share.
        going_on = 1 if search.pruner == "none" or search.multi_objective else min(1.5 / search.reduction, 1)
        self._trial_steps = sum(
            (b - a) * going_on**n for n, (a, b) in enumerate(itertools.pairwise([0, *rungs]))
        )
        self._final_count = entrants * search.final_seeds
        self._earlier_finals = len(self._finals_ended())
        self._started, self._launched = (session.clock.spent, self._trials_ended()), time.time()
        if self._started[1] >= search.n_trials:
            self._final_count = max(self._final_count - self._earlier_finals, 1)
        self._done, self._in_finals = 0.0, False
        self.refresh()

    def _trials_ended(self) -> int:
        study = self._session.study
        return sum(
            trial.state.is_finished() for trial in used(study.get_trials(False), study_record(study).void)
        )

    def _finals_ended(self) -> list[str]:
        return [key for key in outcomes(self._session.study) if not key.startswith(KEY_PREFIX)]

    def on_step(self, step: int) -> None:
        self._session.clock.share()
        self._bar.update(self._done + (step if self._in_finals else min(step, self._trial_steps)))

    def refresh(self) -> None:
        """Tell of what has ended since the last look, and move the bar."""
        self._announcer.refresh()
        self._session.clock.share()
        finals = self._finals_ended()
        ended, finals_ended = self._trials_ended(), len(finals) - self._earlier_finals
        expected = self._expected_trials(ended)
        self._in_finals = ended >= expected
        # Only this launch's work goes on the bar, so that its pace gives the time left.
        before = self._started[1]
        self._done = (ended - before) * self._trial_steps + finals_ended * self._final_steps
        if self._in_finals:
            self._done += self._steps_of_running_finals(finals)
        total = (expected - before) * self._trial_steps + self._final_count * self._final_steps
        final_label = f"final {min(finals_ended + 1, self._final_count)} of {self._final_count}"
        self._bar.update(
            self._done, total, final_label if self._in_finals else f"trial {ended + 1} of {expected}"
        )

    def _steps_of_running_finals(self, ended: Collection[str]) -> int:
        """What this host's workers have logged since this launch began."""
        logs = self._session.plan.folder.glob("finals/*/*/metrics.jsonl")
        running = [p for p in logs if p.parts[-3] not in ended and p.stat().st_mtime > self._launched]
        return sum(max((line.step for line in read_metrics(path)), default=0) for path in running)

    def _expected_trials(self, ended: int) -> int:
        """`--n_trials`, or fewer if the pace so far says that `--timeout` comes first."""
        wanted, (since, before), now = (
            self._session.plan.search.n_trials,
            self._started,
            self._session.clock.spent,
        )
        left = (study_record(self._session.study).deadline or math.inf) - now
        more = (ended - before) * max(left, 0) / (now - since) if ended > before else wanted
        return max(round(min(wanted, ended + more)), ended)
