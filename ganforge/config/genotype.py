"""A genotype: the settings that define a pair of networks, and the recipe they were found with."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from ganforge.config.catalog import models
from ganforge.config.model_names import read_published_cells
from ganforge.config.option import Values
from ganforge.config.spec import NETWORK_SETTINGS, RECIPE_SETTINGS
from ganforge.config.values import GENOTYPE_SETTINGS, coerce
from ganforge.errors import UserError, suggestion
from ganforge.files import check_format_version, digest, expanded, read_json, validated, write_json
from ganforge.source import MODEL_SETTINGS, ModelFile, Source

FORMAT_VERSION = 1
_MOST_BYTES = 2**24
# These may name files that a genotype does not hold. It is made to be shared, so it keeps only their names.
_WITH_PATHS = ("backbone_weights", "model_options")


@dataclasses.dataclass(frozen=True)
class _LocalPaths:
    """Holds the file that stays behind, beside a genotype: those settings as typed, and where."""

    format_version: int
    working_dir: str
    settings: Values


def _paths_file(genotype: Path) -> Path:
    return genotype.with_name(f"{genotype.name}.paths")


def _without_folders(value: Any) -> Any:
    """Reduce each path that leads out of the working folder to its last part."""
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_folders, value))
    if isinstance(value, str) and (PurePath(value).is_absolute() or value.startswith(("~", ".."))):
        return PurePath(value).name or value
    return value


@dataclasses.dataclass(frozen=True)
class Genotype:
    model: Values
    recipe: Values = dataclasses.field(default_factory=dict)

    @classmethod
    def from_settings(cls, raw: Mapping[str, Any], source: str) -> "Genotype":
        """Check a flat mapping of settings, and sort it into model and recipe."""
        values = coerce(raw, source) | {name: v for name, v in raw.items() if isinstance(v, ModelFile)}
        for name, value in values.items():
            if name not in NETWORK_SETTINGS and name not in RECIPE_SETTINGS:
                raise UserError(
                    f"{source} sets {name}, which belongs to neither the networks nor the recipe."
                )
            if name in GENOTYPE_SETTINGS and isinstance(value, str):
                raise UserError(f"{name} in {source} must be a list of integers, not {value!r}.")
        return cls(
            {name: value for name, value in values.items() if name in NETWORK_SETTINGS},
            {name: value for name, value in values.items() if name in RECIPE_SETTINGS},
        )

    @classmethod
    def from_json(cls, content: Any, source: str) -> "Genotype":
        if isinstance(content, list):
            return cls.from_settings({"arch": content}, source)
        if not isinstance(content, dict) or not isinstance(content.get("model"), dict):
            raise UserError(f'{source} is not a genotype: expected a JSON object with a "model" object.')
        check_format_version(content.get("format_version", FORMAT_VERSION), FORMAT_VERSION, source)
        known = ("format_version", "model", "recipe", "sources")
        for key in content.keys() - known:
            raise UserError(f"Unknown key {key!r} in {source}.{suggestion(key, known)}")
        if not isinstance(recipe := content.get("recipe") or {}, dict):
            raise UserError(f'"recipe" in {source} must be a JSON object.')
        values = cls.from_settings(content["model"] | recipe, source).values
        kept = validated(content.get("sources", {}), dict[str, Source], source)
        for setting in values.keys() & MODEL_SETTINGS:
            # A search's folder may be someone else's. Any other name is the user's word, as in `--config`.
            from_a_search = Path(source).name == "best_arch.json" and values[setting] not in models()
            if setting in kept or from_a_search:
                values[setting] = ModelFile.of(values[setting], kept.get(setting), Path(source))
        return cls.from_settings(values, source)

    @property
    def values(self) -> Values:
        return self.model | self.recipe

    @property
    def key(self) -> str:
        return digest(self.values)

    def to_json(self) -> Values:
        """Return the file's content. It holds the source that the models carry, so it works anywhere."""
        model, sources = dict(self.model), {}
        for setting, name in self.model.items():
            if isinstance(name, ModelFile) and name.source:
                sources[setting] = dataclasses.asdict(name.source)
                model[setting] = _without_folders(str(name))
        content = {"format_version": FORMAT_VERSION, "model": model, "recipe": self.recipe}
        return content | ({"sources": sources} if sources else {})

    def write(self, path: Path) -> None:
        typed = {name: self.model[name] for name in _WITH_PATHS if self.model.get(name)}
        shared = _without_folders(typed)
        if shared != typed or "backbone_weights" in typed:
            write_json(_paths_file(path), vars(_LocalPaths(FORMAT_VERSION, str(Path.cwd()), typed)))
        write_json(path, Genotype(self.model | shared, self.recipe).to_json())

    def _with_local_paths(self, file: Path) -> "Genotype":
        """Put the folders back in each setting that has not been edited since `write`."""
        local = validated(read_json(file, _MOST_BYTES), _LocalPaths, file)
        typed = {
            name: local.settings.get(name)
            for name in self.model.keys() & _WITH_PATHS
            if self.model[name] == _without_folders(local.settings.get(name))
        }
        if (weights := typed.get("backbone_weights")) and not expanded(weights).exists():
            typed["backbone_weights"] = str(local.working_dir / expanded(weights))
        return Genotype(self.model | typed, self.recipe)


def read_genotype(path: Path, setting: str = "arch") -> Genotype:
    """The file given to `--arch` or `--dis_arch`: our JSON, or AdversarialNAS's and EAGAN's `.npy`."""
    if not path.is_file():
        raise UserError(f"--{setting} takes integers or a genotype file, and there is no file {path}.")
    if path.suffix.lower() == ".npy":
        return Genotype(read_published_cells(path, setting))
    if setting != "arch":
        raise UserError(f"--{setting} takes a .npy file. Give a JSON genotype to --arch.")
    genotype = Genotype.from_json(read_json(path, _MOST_BYTES), str(path))
    return genotype._with_local_paths(paths) if (paths := _paths_file(path)).is_file() else genotype
