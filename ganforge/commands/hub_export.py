"""`ganforge export --format hub`: writes a folder that others can load, and that names no local path."""

import dataclasses
import hashlib
import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torchvision.transforms.functional import to_pil_image

from ganforge.commands.load import overview
from ganforge.commands.model_card import SAMPLES, model_card
from ganforge.commands.writing import inputs_of, remove
from ganforge.config.catalog import models
from ganforge.config.model_names import users_file
from ganforge.config.option import Values
from ganforge.config.resolve import resolve
from ganforge.config.spec import FIELDS, METHOD_SETTINGS, NETWORK_SETTINGS, Spec
from ganforge.console import log
from ganforge.data.named import DATASETS
from ganforge.errors import UserError
from ganforge.files import expanded, write_bytes
from ganforge.loading import read_checkpoint
from ganforge.marks import png_mark, write_checksummed_json
from ganforge.outputs import FOLDER, check_out, is_run, output_kind
from ganforge.storage import shared as hub
from ganforge.storage.checkpoint import Checkpoint, Weights
from ganforge.tasks.unconditional.stored import SavedState, StoredGenerator, open_generator
from models_search.registry import latency_ms

_CARD = "README.md"
_FILES = (hub.GENERATOR, hub.DISCRIMINATOR, SAMPLES, _CARD, hub.CONFIG)


def export_folder(
    flags: Mapping[str, Any], out: str, held_out: str | None, overwrite: bool
) -> tuple[dict[str, Any], str]:
    """Write the folder. Return the facts for `--json`, which are of the generator alone, and a text."""
    if out.startswith(hub.SCHEME):
        raise UserError(
            f"--out {out} is no folder, and ganforge uploads nothing. Export to one, and `hf upload` it."
        )
    output_kind(out, [FOLDER])
    stored, folder = open_generator(flags), expanded(out)
    if hub.shared_folder(stored.checkpoint.path):
        raise UserError(f"{stored.spec.run.load_path} is a shared folder already. Export from its run.")
    checkpoint = read_checkpoint(stored.checkpoint.path)
    spec, with_discriminator = _shareable(stored.spec, checkpoint)
    if is_run(folder):
        raise UserError(f"--out {out} holds a run or a search. Give the shared model a folder of its own.")
    check_out(out, "export", [folder / name for name in _FILES], inputs_of(flags, checkpoint), overwrite)

    picture = io.BytesIO()
    grid = to_pil_image(overview(stored.generator, spec.run.random_seed))
    grid.save(picture, "PNG", pnginfo=png_mark("export"))
    files = {
        hub.GENERATOR: _as_safetensors(checkpoint.averages.get("gen") or checkpoint.networks["gen"]),
        **({hub.DISCRIMINATOR: _as_safetensors(checkpoint.networks["dis"])} if with_discriminator else {}),
        SAMPLES: picture.getvalue(),
        _CARD: model_card(stored, flags, held_out, with_discriminator).encode(),
    }
    for name, content in files.items():
        write_bytes(folder / name, content)
    if not with_discriminator:  # An earlier export's would be uploaded with this one.
        remove(folder / hub.DISCRIMINATOR)
    write_checksummed_json(folder / hub.CONFIG, dataclasses.asdict(_config(stored, spec, files)))
    facts: dict[str, Any] = {"format": "hub", "max_error": None, "bytes": len(files[hub.GENERATOR])}
    facts["latency_ms"] = latency_ms(stored.generator)
    return facts, f"Wrote {', '.join(files)} and {hub.CONFIG} to {out}. Read {_CARD} before you share it."


def _shareable(spec: Spec, checkpoint: Checkpoint) -> tuple[Spec, bool]:
    """Return the settings to share, and whether the discriminator, which helps fine-tuning, goes along."""
    networks = spec.networks
    if users_file(networks.gen_model):
        raise UserError(
            f"The generator is your own code, {networks.gen_model}, and a shared folder holds no code. "
            "Export it with --out G.onnx or --out G.pt2."
        )
    if hidden := sorted((networks.model_options or {}).keys() & FIELDS):
        raise UserError(
            f"--model_options sets {hidden[0]}, and a shared folder holds no model options. "
            f"Export with --{hidden[0]} VALUE --model_options None."
        )
    spec = spec.replace(gen_model=Path(networks.gen_model).stem)
    if users_file(networks.dis_model) or networks.dis_model not in models():
        log.info(f"The discriminator is left out, because it is your own code, {networks.dis_model}.")
    # Nothing says which settings built another tool's discriminator.
    elif checkpoint.format_version and "dis" in checkpoint.networks:
        return spec, True
    return spec.replace(dis_model=resolve({"gen_model": spec.networks.gen_model}).networks.dis_model), False


def _as_safetensors(weights: Weights) -> bytes:
    # The format takes neither channels-last tensors nor shared memory.
    return safetensors.torch.save({key: each.contiguous().clone() for key, each in weights.items()})


def _config(stored: StoredGenerator, spec: Spec, files: Mapping[str, bytes]) -> hub.HubConfig:
    checkpoint = dataclasses.replace(stored.checkpoint, classes=list(stored.classes))
    epoch = checkpoint.task_state(SavedState).growth_epoch
    return hub.HubConfig(
        library="ganforge",
        format_version=hub.FORMAT_VERSION,
        settings=_settings(spec, checkpoint, hub.DISCRIMINATOR in files),
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        growth_epoch=epoch if math.isfinite(epoch) else None,
        **{name: getattr(checkpoint, name) for name in hub.CHECKPOINT_FIELDS},
    )


def _settings(spec: Spec, checkpoint: Checkpoint, with_discriminator: bool) -> Values:
    """Return every setting that the networks read, so that no later default can change them.

    The loss and the rates go along with the discriminator that they suit, for fine-tuning.
    """
    read = [name for name in spec.task.network_settings(spec.args()) if name in NETWORK_SETTINGS]
    read += ["background"] if spec.data.scoring_background else []
    read += sorted(METHOD_SETTINGS) if with_discriminator else []
    values = {name: spec.value(name) for name in (*read, "img_size", "channels", "random_seed")}
    values["dataset"] = spec.data.dataset if checkpoint.data and spec.data.dataset in DATASETS else "folder"
    values["conditional"] = bool(checkpoint.classes)
    return json.loads(json.dumps({name: value for name, value in values.items() if name in hub.SETTINGS}))
