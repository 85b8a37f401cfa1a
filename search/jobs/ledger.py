"""Keeps the records of a study and its jobs in Optuna's storage, where samplers and dashboards find them."""

import json
import math
from typing import Any

import msgspec
import optuna
from optuna.trial import FrozenTrial, TrialState

from ganforge import clock
from ganforge.config.option import without
from ganforge.errors import UserError
from ganforge.files import check_format_version, validated
from ganforge.metrics.combined import combined_fid
from ganforge.storage.migrations import upgrade_study, upgrade_trial
from ganforge.storage.study import FORMAT_VERSION, JOB_PREFIX, JobRecord, StudyRecord

from .job import History, Job, StoredTrial, trial_key, trial_number
from .quick_storage import MemoryStorage, QuickStorage
from .shared_files import SharedFiles

# A trial that diverged is complete with a score of infinity, which teaches the sampler to stay away.
_STATES = {
    "complete": TrialState.COMPLETE,
    "diverged": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
STOPPED = "trials_stopped"


class StoppableStudy(optuna.Study):
    """Stores a call of `stop`, so that every worker sees it. Optuna's own works only inside `optimize`."""

    def stop(self) -> None:
        self.set_user_attr(STOPPED, True)


class _SearchStudy(StoppableStudy):
    def add_trial(self, trial: FrozenTrial) -> None:
        raise UserError("A callback cannot add or enqueue trials. List them in your space's published().")


class Ledger:
    """Reads and writes one study. A trial that has ended is read only once."""

    def __init__(self, storage: QuickStorage | MemoryStorage, name: str, **options: Any) -> None:
        """Open or create the study. `options` are those of `optuna.create_study`."""
        self._storage, self.files = optuna.storages.get_storage(storage), SharedFiles()
        self._set_trial_attributes = storage.set_trial_user_attrs
        made = optuna.create_study(storage=self._storage, study_name=name, load_if_exists=True, **options)
        self.study = _SearchStudy(name, self._storage, made.sampler, made.pruner)
        self._id, self._source = storage.get_study_id_from_name(name), f"The study {name}"
        self._trials: list[StoredTrial] = []
        # How many of the first trials are known to have ended.
        self._settled = 0
        # The attributes that each unfinished trial has in the storage.
        self._stored: dict[int, dict[str, Any]] = {}
        # The storage's own numbers for the trials that this process began.
        self._ids: dict[int, int] = {}

    def attributes(self) -> dict[str, Any]:
        attributes = upgrade_study(self._storage.get_study_user_attrs(self._id))
        check_format_version(attributes["format_version"], FORMAT_VERSION, self._source)
        return attributes

    def record(self) -> StudyRecord:
        return validated(self.attributes(), StudyRecord, self._source)

    def note(self, **fields: Any) -> None:
        """Store some fields of the study's record, or some jobs' records under their attributes' names."""
        for name, value in fields.items():
            self._storage.set_study_user_attr(self._id, name, msgspec.to_builtins(value))

    def upgrade(self) -> None:
        """Store the study in today's format. Its version goes last, so a kill leaves it readable."""
        stored, upgraded = self._storage.get_study_user_attrs(self._id), self.attributes()
        changed = {name: value for name, value in upgraded.items() if stored.get(name) != value}
        self.note(**dict(sorted(changed.items(), key=lambda item: item[0] == "format_version")))

    def history(self) -> History:
        """Read every record. Only the scheduler knows which jobs are running."""
        frozen = self.study.get_trials(deepcopy=False)
        for each in frozen[self._settled :]:
            if each.number >= len(self._trials) or not self._trials[each.number].record.has_ended:
                self._trials[each.number : each.number + 1] = [self._read(each)]
        while self._settled < len(frozen) and self._trials[self._settled].record.has_ended:
            self._settled += 1

        attributes = self.attributes()
        uncounted = set(attributes.get("uncounted_trials", ()))
        # A trial that failed without a reason was interrupted, and another took its place.
        trials = [
            trial
            for trial in self._trials
            if trial.number not in uncounted and (trial.record.state != "failed" or trial.record.reason)
        ]
        records = {trial_key(trial.number): trial.record for trial in self._trials}
        for name, stored in attributes.items():
            if (key := name.removeprefix(JOB_PREFIX)) != name and stored:
                records[key] = validated(stored, JobRecord, f"The job {key}")
        return History(
            records, trials, len(frozen), now=clock.now(), trials_stopped=bool(attributes.get(STOPPED))
        )

    def _read(self, trial: FrozenTrial) -> StoredTrial:
        self._stored[trial.number] = dict(trial.user_attrs)
        stored = upgrade_trial(trial.user_attrs, trial.number)
        record = validated(stored, JobRecord, f"Trial {trial.number} of the study")
        # Optuna's state is stored last, so it is the one that a kill cannot leave half true.
        if trial.state == TrialState.COMPLETE:
            record.state = "diverged" if trial.values[0] == math.inf else "complete"
        elif trial.state == TrialState.PRUNED:
            record.state = "pruned"
        else:
            record.state = "unfinished" if trial.state == TrialState.RUNNING and record.genotype else "failed"
        return StoredTrial(trial.number, trial.params, trial.distributions, record)

    def begin(self, job: Job, record: JobRecord) -> None:
        """Store a claimed job's record. A new trial is made whole, choices and all, in one transaction."""
        if not job.proposal or trial_number(job.key) in self._stored:
            self.write(job.key, record)
            return
        attributes = {name: value for name, value in _attributes(record).items() if value != _BLANK[name]}
        self._stored[len(self._trials)] = dict(attributes)
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=job.proposal.params,
            distributions=dict(job.proposal.distributions),
            user_attrs=attributes,
        )
        self._ids[len(self._trials)] = self._storage.create_new_trial(self._id, trial)

    def write(self, key: str, record: JobRecord) -> None:
        if (number := trial_number(key)) is None:
            self.note(**{JOB_PREFIX + key: record})
            return
        trial_id, stored = self._trial_id(number), self._stored[number]
        attributes = without(_attributes(record), "state")
        changed = {
            name: value for name, value in attributes.items() if value != stored.get(name, _BLANK[name])
        }
        if changed:
            self._set_trial_attributes(trial_id, changed)
        stored.update(changed)
        if record.has_ended:
            values = [combined_fid(record.scores), record.macs or 0][: len(self.study.directions)]
            state = _STATES[record.state]
            self._storage.set_trial_state_values(
                trial_id, state, values if state == TrialState.COMPLETE else None
            )

    def report(self, key: str, step: int, score: float, may_prune: bool) -> bool:
        """Store a trial's score at a rung, and say whether the pruner stops it. That needs one objective."""
        if (number := trial_number(key)) is None or len(self.study.directions) > 1:
            return False
        self._storage.set_trial_intermediate_value(trial_id := self._trial_id(number), step, score)
        return may_prune and self.study.pruner.prune(self.study, self._storage.get_trial(trial_id))

    def _trial_id(self, number: int) -> int:
        return self._ids.get(number) or self._storage.get_trial_id_from_study_id_trial_number(
            self._id, number
        )


def _attributes(record: JobRecord) -> dict[str, Any]:
    """Return a trial's attributes as JSON holds them. `scores` is for people who use Optuna's own tools."""
    scores = [(step, scores.get("fid", combined_fid(scores))) for step, scores in record.rungs]
    return json.loads(json.dumps(msgspec.structs.asdict(record) | {"scores": scores}))


_BLANK = _attributes(JobRecord())
