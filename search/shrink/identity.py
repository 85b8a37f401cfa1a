"""Names a shrink's folder, and checks that what is in it began as this command would."""

import shlex
from pathlib import Path

from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values, without
from ganforge.config.record import TEACHER, run_name
from ganforge.config.spec import Spec, marked
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.storage import launches
from ganforge.storage.study import ShrinkRecord, StudyRecord

from ..jobs.database import existing_study
from .source import SourceModel

_SOURCE = "the source model"


def identity_of(source: SourceModel, images: ImageSet, typed: Values) -> Values:
    """Return what must stay the same for a shrink to go on."""
    free = {*marked("per_launch"), "exp_name", "data_path", "dataset", "time_budget", "n_trials", "storage"}
    facts = {_SOURCE: source.sha256, "the images": digest([images.fingerprint, images.labels_fingerprint])}
    return facts | {f"--{name}": digest(value) for name, value in without(typed, *free).items()}


def default_name(source: SourceModel, identity: Values) -> str:
    return f"shrink_{run_name(source.spec)[:100]}_{digest(identity)[:6]}"


def stored_record(spec: Spec, folder: Path, source: SourceModel, identity: Values) -> ShrinkRecord | None:
    """Return the record of the shrink that this one continues. Refuse a folder that holds anything else."""
    fix, path = "Choose another --exp_name.", source.checkpoint.path.resolve()
    if path.is_relative_to(folder.resolve()) and path != (folder / TEACHER).resolve():
        raise UserError(f"{folder} holds the source model, which is never written to. {fix}")
    with existing_study(spec[SearchSettings].storage, folder, str(spec.run.exp_name)) as ledger:
        study = ledger.record() if ledger else StudyRecord()
        is_unused = study == StudyRecord() and not (ledger and ledger.history().next_trial)
    if not study.shrink:
        # A kill may have left these. Models without their record could be of any source.
        first_files = ("study.db", launches.FILE_NAME)
        if not is_unused or not all(each.name.startswith(first_files) for each in folder.glob("[!.]*")):
            raise UserError(f"{folder} holds other work than a shrink, or has lost its study.db. {fix}")
        return None
    stored = study.identity
    if changed := sorted(name for name in {*identity, *stored} if identity.get(name) != stored.get(name)):
        hint = how_to_use_the_copy(folder) if _SOURCE in changed else ""
        raise UserError(f"The shrink in {folder} differs from this one in {', '.join(changed)}. {fix}{hint}")
    return study.shrink


def how_to_use_the_copy(folder: Path) -> str:
    """Say how a shrink goes on when its source has changed or gone, if the folder has a copy of that."""
    if not (copy := folder / TEACHER).is_file():
        return ""
    return f" To go on with the model that the shrink began with, give --load_path {shlex.quote(str(copy))}"
