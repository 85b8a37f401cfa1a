"""Writes a shared generator's model card: its scores, the check for copies, and how it was trained."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from ganforge.commands.drawing import classes_flag
from ganforge.commands.evaluate import evaluate
from ganforge.config.catalog import models
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.option import names
from ganforge.config.record import command_line
from ganforge.config.resolve import explicit, resolve
from ganforge.config.spec import DEFAULTS, Spec, marked
from ganforge.console import log, quiet
from ganforge.data.named import DATASETS
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.metrics.feature_leakage import leakage_note
from ganforge.metrics.memorization import MIN_IMAGES
from ganforge.metrics.scorer import wanted_metrics
from ganforge.protocol import Protocol
from ganforge.ranking.cells import count, visible
from ganforge.ranking.text import escape_markdown
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.results import SCORE_SIGNS, Result
from ganforge.storage.run_folder import RunFolder
from ganforge.tasks.pictures import class_rows
from ganforge.tasks.unconditional.stored import SavedState, StoredGenerator
from ganforge.training.checkpoint import settings_of

SAMPLES = "samples.png"
_TEMPLATE = Path(__file__).with_suffix(".md.j2")
# What stands in the command for a path. Any other goes by its setting's name.
_PLACEHOLDERS = {"data_path": "IMAGES", "gen_model": "GENERATOR.py", "dis_model": "DISCRIMINATOR.py"}
# Scores with their `protocol`, and any `flattered_by`, as `ganforge eval` reports them.
Report = Mapping[str, Any]


def model_card(stored: StoredGenerator, flags: Mapping[str, Any], held_out: str | None, tunable: bool) -> str:
    """Return the card as Markdown. `tunable` says that the discriminator is shared too."""
    checkpoint, spec, classes = stored.checkpoint, stored.spec, stored.classes
    images = _training_images(stored)
    if held_out and not images:
        raise UserError("--held_out needs the training images too. Say where they are with --data_path.")
    asked = explicit(flags).keys() & (set(names(ScoreSettings)) - {"eval_batch_size", "stats_dir"})
    result = _own_result(stored)
    recorded = _recorded_scores(result) if result and not asked else []
    to_score = bool(images and wanted_metrics(spec.scoring) and not recorded)
    report: Report = {}
    if to_score or images >= MIN_IMAGES:
        again = {**flags, "load_path": str(checkpoint.path)} | ({} if to_score else {"metrics": "none"})
        report = evaluate(again, memorization=images >= MIN_IMAGES, held_out=held_out, store=False)
    if disqualified := report.get("disqualified") or (result and result.disqualified):
        log.warning(f"This generator {disqualified}. The card says so: think again before you share it.")

    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"text": escape_markdown, "count": count, "code": visible}
    return environment.from_string(_TEMPLATE.read_text(encoding="utf-8") + "\n").render(
        spec=spec,
        checkpoint=checkpoint,
        facts=stored.result_fields(),
        name=_name(spec) or Path(spec.networks.gen_model).stem,
        generator=Path(spec.networks.gen_model).stem,
        dataset=spec.data.dataset if checkpoint.data and spec.data.dataset in DATASETS else None,
        images=images,
        classes=classes,
        pictured=[classes[row] for row in class_rows(len(classes), max(spec.data.size))[0]],
        classes_flag="".join(f" {words}" for words in classes_flag(classes[:2])),
        samples=SAMPLES,
        scores=list(_score_rows([report, *report.get("judges", {}).values()] if to_score else recorded)),
        disqualified=disqualified,
        memorization=report.get("memorization"),
        min_images=MIN_IMAGES,
        held_out=bool(held_out),
        command=_command(stored) if checkpoint.format_version else None,
        is_derived=checkpoint.task_state(SavedState).is_derived,
        has_parent=_has_parent(checkpoint),
        tunable=tunable,
    )


def _training_images(stored: StoredGenerator) -> int:
    """Return how many images the generator trained on, or 0 if those very images are not at hand."""
    if not stored.checkpoint.data:
        return 0
    data = stored.spec.data
    # The check needs no labels, and a table of them may not have moved with the images.
    unlabelled = Path(data.data_path) if data.dataset == "folder" else None
    with contextlib.suppress(UserError), quiet(warnings_too=True):  # Evaluating will describe them.
        if (images := open_dataset(data, unlabelled)).fingerprint == stored.checkpoint.data:
            return len(images)
    log.warning(
        "The training images have moved or changed, so the card has no check for copies. "
        "Say where they are with --data_path."
    )
    return 0


def _own_result(stored: StoredGenerator) -> Result | None:
    """Return the run's result, if its scores are those of this very checkpoint."""
    checkpoint = stored.checkpoint
    try:
        result = Result.read(RunFolder(checkpoint.path.resolve().parent.parent).result)
    except UserError:
        return None
    own = (checkpoint.design, checkpoint.settings.get("random_seed"))
    if (result.design, result.seed) != own or not result.scores:
        return None
    if result.step != checkpoint.step:
        log.info(
            f"This is step {checkpoint.step}. The run's best, step {result.step}, is {result.checkpoint}."
        )
        return None
    return result


def _recorded_scores(result: Result) -> list[Report]:
    judged: list[Any] = [result, *result.judges.values()]
    return [each.scores | {"protocol": each.protocol, "flattered_by": each.flattered_by} for each in judged]


def _score_rows(reports: list[Report]) -> Iterator[tuple[str, str, str]]:
    """Yield each score's name, its value and its protocol."""
    for report in reports:
        protocol = Protocol(**report["protocol"])
        note = f" ({leakage_note(report['flattered_by'])})" if report.get("flattered_by") else ""
        for metric in (metric for metric in SCORE_SIGNS if metric in report):
            better = "lower" if SCORE_SIGNS[metric] > 0 else "higher"
            name = f"{protocol.counted(metric)}, {better} is better"
            yield name, f"{report[metric]:.4g}{note}", protocol.describe()


def _has_parent(checkpoint: Checkpoint) -> bool:
    """Say whether training began from another model. A search only continues the model's own trial."""
    return bool(checkpoint.origin) and not checkpoint.from_scratch


def _name(spec: Spec) -> str | None:
    """Return the run's name, without any folders that were typed in front of it."""
    return spec.run.exp_name and Path(spec.run.exp_name).name


def _command(stored: StoredGenerator) -> str:
    """Return the training command, with a word in capitals in place of each path."""
    spec = resolve({}, settings_of(stored.checkpoint))
    hidden: dict[str, Any] = {"init_from": "PARENT"} if _has_parent(stored.checkpoint) else {}
    hidden["exp_name"] = _name(spec)
    for name in marked("path"):
        value = spec.value(name)
        if value and not (name.endswith("_model") and value in models()):
            hidden[name] = _PLACEHOLDERS.get(name, name.upper())
    if spec.data.dataset != "folder":
        hidden["data_path"] = DEFAULTS["data_path"]
    if options := spec.networks.model_options:
        hidden["model_options"] = {key: _without_paths(key, value) for key, value in options.items()}
    return re.sub(r"^python \S+", "ganforge train", command_line(spec.replace(**hidden)))


def _without_paths(key: str, value: Any) -> Any:
    """Hide a model option unless it is a number: only the user's code knows which of its texts are paths."""
    return value if isinstance(value, int | float | None) else key.upper()
