"""Writes settings down, for a checkpoint or as a command line, and reads a checkpoint's back."""

import glob
import json
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config.catalog import DEFAULT_TASK, models, tasks
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values, names, without
from ganforge.config.resolve import resolve
from ganforge.config.spec import NETWORK_SETTINGS, Spec, marked
from ganforge.config.values import coerce
from ganforge.source import MODEL_SETTINGS, model_path

# A shrink's copy of its source. It lies beside the folder `models`, whose runs distil from it.
TEACHER = "teacher.pth"
_PER_LAUNCH = {*marked("per_launch"), *names(SearchSettings)}


def stored(spec: Spec) -> Values:
    """Return the settings that a checkpoint and `config.yaml` carry, as plain JSON types."""
    return json.loads(json.dumps(without(spec.flat(), *_PER_LAUNCH)))


def run_name(spec: Spec) -> str:
    """Return `--exp_name`, or else the name of the generator, or of a task that has its own networks."""
    model = Path(spec.networks.gen_model).stem if spec.run.task == DEFAULT_TASK else spec.run.task
    return spec.run.exp_name or model


def restored(settings: Mapping[str, Any], typed_in: Path, checkpoint: Path) -> Values:
    """Check a checkpoint's stored settings, and find their files again."""
    # No run stores what belongs to one launch, and a file that someone has edited may not set it either.
    values = without(coerce(settings, str(checkpoint)), *_PER_LAUNCH)
    paths = [name for name in marked("path") if values.get(name)]
    return values | {name: _found_again(name, values[name], typed_in, checkpoint) for name in paths}


def tied_to_weights(values: Values) -> Values:
    """Return the settings that a new run must share with the weights that it starts from."""
    own = tasks()[values.get("task", DEFAULT_TASK)].tied_to_weights
    shape = {"task", "img_size", "channels", *NETWORK_SETTINGS, *own} - {"grow_steps"}
    return {name: value for name, value in values.items() if name in shape}


def _found_again(name: str, value: str, typed_in: Path, checkpoint: Path) -> str:
    """Return a stored path. A relative one means what it did when typed, unless the project moved here."""
    here = Path(value)
    if name == "distill_from" and here.name == TEACHER:  # It moves with its shrink's folder.
        beside = (each.with_name(TEACHER) for each in checkpoint.resolve().parents if each.name == "models")
        if own := next(filter(Path.is_file, beside), None):
            return str(own)
    if name in MODEL_SETTINGS:
        if value in models():
            return value
        here = model_path(value)
    project_is_here = typed_in == Path.cwd() or checkpoint.resolve().is_relative_to(Path.cwd())
    if not _is_in(typed_in, here) or (project_is_here and _is_in(Path(), here)):
        return value
    return str(typed_in / here)


def _is_in(folder: Path, path: Path) -> bool:
    """Say whether a path, or anything that matches it as a pattern, exists when typed in `folder`."""
    return (folder / path).exists() or any(glob.iglob(str(path), root_dir=folder, recursive=True))  # noqa: PTH207


def command_line(spec: Spec, genotype: Path | None = None) -> str:
    """Return the `train_derived.py` command that resolves to `spec`, leaving out what is implied."""
    wanted = without(spec.flat(), *(_PER_LAUNCH - {"init_from", "log_dir"}))
    flags: Values = {"arch": str(genotype)} if genotype else {}
    # Defaults follow from the leading settings, so those are pinned before the rest are compared.
    for among in (["task", "gen_model", "dataset", "data_path", "img_size", "max_iter"], wanted, wanted):
        implied = resolve(flags).flat()
        flags |= {name: wanted[name] for name in among if implied[name] != wanted[name]}
    return as_command(["python", "train_derived.py"], flags)


def program() -> list[str]:
    """Return the words that start this ganforge. `scripts/search.sh` does not put it on the user's path."""
    found = shutil.which("ganforge")
    on_path = found and Path(found).parent == Path(sys.executable).parent
    return ["ganforge"] if on_path else [sys.executable, "-m", "ganforge"]


def as_command(start: list[str], flags: Mapping[str, Any]) -> str:
    """Spell settings out as flags, quoted for a shell."""
    words = list(start)
    for name, value in flags.items():
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        if isinstance(value, tuple):
            words += [f"--{name}", *map(str, value)]
        else:
            words += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return shlex.join(words)
