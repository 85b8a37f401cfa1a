"""Reads a shared generator: the folder that `export --format hub` writes, here or on Hugging Face.

It may come from a stranger, so it holds only tensors, and the settings of built-in networks and losses.
"""

import contextlib
import dataclasses
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ganforge.config.catalog import models
from ganforge.config.model_names import users_file
from ganforge.config.option import Values
from ganforge.config.spec import METHOD_SETTINGS, NETWORK_SETTINGS, marked
from ganforge.config.values import GENOTYPE_SETTINGS, coerce
from ganforge.errors import UserError
from ganforge.files import check_format_version, expanded, read_json, sha256_of, validated
from ganforge.source import MODEL_SETTINGS
from ganforge.storage.checkpoint import FORMAT_VERSION as CHECKPOINT_VERSION
from ganforge.storage.checkpoint import Checkpoint, Weights
from ganforge.storage.weight_files import read_weight_file

FORMAT_VERSION = 1
CONFIG, GENERATOR, DISCRIMINATOR = "config.json", "model.safetensors", "discriminator.safetensors"
# What a folder may set. `model_options` could stand in for any other setting, so it is not among them.
SETTINGS = {
    *("img_size", "channels", "conditional", "n_classes", "dataset", "random_seed", *MODEL_SETTINGS),
    *(set(NETWORK_SETTINGS) - {*marked("path"), "model_options"}),
    *METHOD_SETTINGS,
    "background",
}
SCHEME = "hf://"
_ADDRESS = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*?))?/?", re.ASCII)
_MOST_BYTES = 2**24
_Count = Annotated[int, Meta(ge=0, lt=2**53)]


@dataclasses.dataclass(frozen=True)
class HubConfig:
    """Holds `config.json`. The fields after `sha256` mean what a checkpoint's do."""

    library: Literal["ganforge"]
    format_version: int
    settings: Values
    # Of each file that was written beside it.
    sha256: dict[str, str]
    classes: list[str] = dataclasses.field(default_factory=list)
    class_counts: list[_Count] = dataclasses.field(default_factory=list)
    data: str | None = None
    labels: str | None = None
    design: str | None = None
    step: _Count | None = None
    train_images: _Count | None = None
    growth_epoch: Annotated[float, Meta(ge=0, lt=1e100)] | None = None


CHECKPOINT_FIELDS = ("classes", "class_counts", "data", "labels", "design", "step", "train_images")


def shared_folder(source: str | Path) -> Path | None:
    """Return the folder of the shared generator that `source` names, if it names one. It may download it."""
    if str(source).startswith(SCHEME):
        return _download(str(source))
    path = expanded(source)
    if os.path.lexists(path / GENERATOR):
        return path
    if path.name in (GENERATOR, CONFIG):
        # Other tools' weights have these names too.
        with contextlib.suppress(UserError):
            if _is_ours(read_json(path.with_name(CONFIG), _MOST_BYTES)):
                return path.parent
    return None


def at_its_commit(source: str, checkpoint: Checkpoint) -> str:
    """Return the name by which `source` stays this checkpoint. On the Hub, only a commit fixes weights."""
    parts = _ADDRESS.fullmatch(source)
    return f"{SCHEME}{parts[1]}@{checkpoint.path.parent.name}" if parts else source


def _is_ours(content: Any) -> bool:
    return isinstance(content, dict) and content.get("library") == "ganforge"


def read_config(folder: Path) -> HubConfig:
    path = folder / CONFIG
    if not (path.is_file() and _is_ours(content := read_json(path, _MOST_BYTES))):
        raise UserError(
            f"{folder} has no {CONFIG} from `ganforge export --format hub`. For another tool's weights, "
            f"name the file {GENERATOR} itself and give the model's flags."
        )
    check_format_version(content.get("format_version"), FORMAT_VERSION, path)
    return validated(content, HubConfig, path)


def read_shared(folder: Path) -> Checkpoint:
    """Return the folder as a checkpoint that has an averaged generator, and perhaps a discriminator."""
    config = read_config(folder)
    _check_settings(config.settings, folder / CONFIG)
    return Checkpoint(
        path=folder / GENERATOR,
        format_version=CHECKPOINT_VERSION,
        settings=config.settings,
        sources={},
        averages={"gen": _weights(folder / GENERATOR, config)},
        networks={"dis": _weights(folder / DISCRIMINATOR, config)} if DISCRIMINATOR in config.sha256 else {},
        extras={} if config.growth_epoch is None else {"growth_epoch": config.growth_epoch},
        **{name: getattr(config, name) for name in CHECKPOINT_FIELDS},
    )


def _check_settings(settings: Values, source: Path) -> None:
    """Refuse whatever would make ganforge open a file, or run one."""
    rule = "A shared generator may only describe ganforge's own networks, and may name no file."
    if others := sorted(settings.keys() - SETTINGS):
        raise UserError(f"{source} sets {others[0]!r}. {rule} If a later release wrote it, upgrade ganforge.")
    values = coerce(settings, str(source))
    for name in GENOTYPE_SETTINGS:
        if isinstance(values.get(name), str):
            raise UserError(f"{source} gives {name} as the file {values[name]!r}. {rule}")
    for name in MODEL_SETTINGS:
        if (model := values.get(name)) not in models():
            raise UserError(f"{source} gives {name} as {model!r}, which is not a built-in model. {rule}")
        if file := users_file(str(model)):
            raise UserError(
                f"{source} means ganforge's own {model}, but here that name would run {file}. "
                "Run the command from another folder."
            )


def _weights(path: Path, config: HubConfig) -> Weights:
    weights = read_weight_file(path, only_safetensors=True)
    if sha256_of(path) != config.sha256.get(path.name):
        raise UserError(f"{path} does not have the checksum that {CONFIG} gives. Copy or download it again.")
    return weights


def _download(address: str) -> Path:
    """Fetch the config and the weights into Hugging Face's cache, and no other file of the repository."""
    if not (parts := _ADDRESS.fullmatch(address)):
        raise UserError(f"{address} is not the address of a model. Write hf://OWNER/NAME[@REVISION].")
    folder = _fetch(parts[1], CONFIG, parts[2]).parent
    config = read_config(folder)
    _check_settings(config.settings, folder / CONFIG)
    for name in [GENERATOR] + [DISCRIMINATOR] * (DISCRIMINATOR in config.sha256):
        # The folder is named after the commit, so a push in between cannot mix two versions.
        _fetch(parts[1], name, folder.name)
    return folder


def _fetch(repository: str, name: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The client lets its HTTP library's errors through.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"Cannot download {name} of {SCHEME}{repository} ({reason}). Check the name and the "
            "connection. A private model needs `hf auth login` first."
        ) from error
