"""Reads a comparison's entrants, and the settings that they all share."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ganforge.config.catalog import DEFAULT_TASK, models
from ganforge.config.model_names import users_file
from ganforge.config.option import Values, without
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.resolve import Layers, explicit
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS, Spec
from ganforge.console import log
from ganforge.errors import UserError, suggestion
from ganforge.files import cache_dir, digest, expanded, write_text

AUTO = "auto"
_PROFILE = "profile:"
_GENOTYPE = "best_arch.json"
# What an entrant may set for itself. The images and the scoring are the same for all.
OWN_SETTINGS = {
    *NETWORK_SETTINGS,
    *RECIPE_SETTINGS,
    "conditional",
    "labels",
    "label_column",
    "balance_classes",
    "n_classes",
}


@dataclasses.dataclass(frozen=True)
class NamedModel:
    """Holds one model to compare. `values` is None for `auto`, whose design follows from data and budget."""

    name: str
    values: Values | None

    def spec(self, shared: Values, automatic: Values) -> Spec:
        """Resolve its settings, which the `shared` ones override."""
        own = _own(automatic) if self.values is None else self.values
        try:
            return Layers.of(shared, own).then({"exp_name": self.name, "time_budget": None}).resolve()
        except UserError as error:
            raise UserError(f"The entrant {self.name}: {error}") from error


def read_entrants(words: Sequence[str]) -> list[NamedModel]:
    if not words:
        raise UserError("Name the models to compare, as in: ganforge compare dcgan sngan --dataset demo")
    entrants = list(map(_read, words))
    name, uses = Counter(entrant.name for entrant in entrants).most_common(1)[0]
    if uses > 1:
        raise UserError(f"{uses} entrants are called {name}. Name them yourself, as in NAME={words[-1]}.")
    if both := [word for word in words if word in models() and word in profile_names()]:
        log.info(
            f"{', '.join(both)}: the family's defaults. For a published recipe, write {_PROFILE}{both[0]}."
        )
    return entrants


def as_word(values: Values, name: Any) -> str:
    """Return the word for an entrant that is given as settings. They get a file that a command can name."""
    if not isinstance(name, str) or "=" in name:
        raise UserError(f"An entrant's name cannot be {name!r}: give text without an equals sign.")
    if shared := [setting for setting in values if setting not in OWN_SETTINGS]:
        raise UserError(
            f"The entrant {name} sets {shared[0]}, which belongs to neither its networks nor its recipe. "
            "Give it to compare itself, for every entrant."
        )
    path = cache_dir().absolute() / "entrants" / f"{digest(values)}.yaml"
    write_text(path, yaml.safe_dump(json.loads(json.dumps(values))))
    return f"{name}={path}"


def _read(word: str) -> NamedModel:
    name, equals, source = word.partition("=")
    if not equals or expanded(word).exists():
        return _find(word)
    if not name.strip():
        raise UserError(f"The entrant {word} has no name before its =.")
    return NamedModel(name, _find(source).values)


def _find(source: str) -> NamedModel:
    """A family goes before the profile of the same name, and both before a folder."""
    path, profile = expanded(source), source.removeprefix(_PROFILE)
    if source == AUTO:
        return NamedModel(AUTO, None)
    if source in models() and not models()[source].generator:
        raise UserError(f"{source} is only a discriminator. Set it as dis_model in an entrant's YAML file.")
    if source in models() or users_file(source):
        return NamedModel(path.stem, {"gen_model": source})
    if profile in profile_names():
        return NamedModel(profile, _own(explicit({"config": profile})))
    if source and (path / _GENOTYPE).is_file():
        path /= _GENOTYPE
    if path.is_file() and path.suffix.lower() in (".json", ".npy"):
        return NamedModel(
            path.absolute().parent.name if path.name == _GENOTYPE else path.stem, {"arch": str(path)}
        )
    if path.is_file() and path.suffix.lower() in (".yaml", ".yml"):
        values = read_config(str(path))
        # A run's config.yaml spells out every default too, and its own name.
        changed = [name for name, value in values.items() if value != DEFAULTS[name] and name != "exp_name"]
        if ignored := [f"--{name}" for name in changed if name not in OWN_SETTINGS]:
            log.info(
                f"Only the networks and recipe of {source} count. These count only as flags: "
                f"{', '.join(ignored)}."
            )
        _refuse_other_tasks(values)
        return NamedModel(path.stem, _own(values))
    known = [AUTO, *(name for name, model in models().items() if model.generator), *profile_names()]
    problem = "is not an entrant" if source and path.exists() else "is neither a file nor a model's name"
    raise UserError(
        f"{source!r} {problem}.{suggestion(profile, known)} Give a model file (.py), a genotype (.json), a "
        f"settings file (.yaml), or one of {', '.join(dict.fromkeys(known))}. Images go after --data_path."
    )


def _own(values: Values) -> Values:
    return {name: value for name, value in values.items() if name in OWN_SETTINGS}


def shared_settings(flags: Mapping[str, Any]) -> Values:
    """Return what the flags and `--config` set for every entrant. A shipped profile's design is left out."""
    if flags.get("config") == AUTO:
        raise UserError("In a comparison, auto is an entrant: give it without --config.")
    if flags.get("config") in profile_names():
        profile = explicit({"config": flags["config"]})
        flags = {**flags, "config": without(profile, *OWN_SETTINGS - {"max_iter", "max_epoch"})}
    shared = explicit(flags)
    _refuse_other_tasks(shared)
    for name in ("gen_model", "arch"):
        if shared.get(name):
            raise UserError(
                f"--{name} would give every entrant one generator. List it as an entrant instead."
            )
    for name in ("load_path", "init_from"):
        if shared.get(name):
            raise UserError(
                f"Entrants train from scratch, so there is no --{name}. The same command continues."
            )
    if (shared.get("nproc") or 1) > 1 or shared.get("multiprocessing_distributed"):
        raise UserError("Each run trains in one process. To use several GPUs or cores, give --workers.")
    return shared


def _refuse_other_tasks(values: Values) -> None:
    if values.get("task", DEFAULT_TASK) != DEFAULT_TASK:
        raise UserError(
            f"compare does not take --task {values['task']}. Train each model, and run ganforge leaderboard."
        )
