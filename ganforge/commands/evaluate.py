"""`ganforge eval`: score a checkpoint or a set of images, and leave a result for the leaderboard."""

import dataclasses
import datetime
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ganforge.commands.subjects import (
    Subject,
    open_held_out,
    open_reference,
    open_training_images,
    score_subject,
    subject_of_checkpoint,
    subject_of_images,
)
from ganforge.commands.writing import remove, write_png
from ganforge.config.record import as_command
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.data.cache import temporary_folder
from ganforge.data.names import printable
from ganforge.errors import NotStored, UserError
from ganforge.files import expanded, new_folder
from ganforge.marks import write_checksummed_json, written_by
from ganforge.metrics.feature_leakage import leakage_note
from ganforge.metrics.generated import in_batches
from ganforge.metrics.isolation import isolated
from ganforge.metrics.judges import judgements
from ganforge.metrics.memorization import check_held_out, check_memorization
from ganforge.metrics.scorer import Scorer, needs_reference, wanted_metrics
from ganforge.outputs import check_out, check_writable, is_run, named_files
from ganforge.protocol import Protocol
from ganforge.storage.results import Judgement, Result, reason_to_disqualify
from ganforge.tasks.pictures import class_rows, preview, preview_count
from ganforge.world import World

RESULT, SAMPLES, MEMORIZATION = "result.json", "samples.png", "memorization.png"
_REPORTED = ("fid", "is", "is_std", "kid", "precision", "recall", "density", "coverage", "class_fid")
_GRID_IMAGES = 64
_CLASSES_LISTED = 20


def evaluate(
    flags: Mapping[str, Any],
    *,
    generated: str | None = None,
    reference: str | None = None,
    memorization: bool = False,
    held_out: str | None = None,
    out: str | None = None,
    overwrite: bool = False,
    store: bool = True,
) -> dict[str, Any]:
    """The metrics asked for and their "protocol", and any "judges", "memorization" or "disqualified"."""
    if (generated is not None) == bool(flags.get("load_path")):
        raise UserError("Name one thing to score: either --load_path CHECKPOINT or --generated IMAGES.")
    if held_out is not None and not memorization:
        raise UserError("--held_out calibrates the memorisation check. Add --memorization.")
    subject = subject_of_checkpoint(flags) if generated is None else subject_of_images(flags, generated)
    spec = subject.spec
    if reference is not None and "fid_stat" not in flags:
        spec = spec.replace(fid_stat=None)
    metrics = wanted_metrics(spec.scoring)
    if not metrics and not memorization:
        raise UserError("--metrics none leaves nothing to do. Name a metric, or add --memorization.")
    sources = {"generated": generated, "reference": reference, "held_out": held_out}
    if out is not None:
        names = [RESULT, SAMPLES] * bool(metrics) + [MEMORIZATION] * memorization
        given = [expanded(each) for each in sources.values() if each]
        _check_folder(out, names, [*given, *named_files(flags, spec.flat())], overwrite)
    elif store:
        check_writable(expanded(spec.run.log_dir), "--log_dir, or give --out")

    # Everything that can be refused is opened before the long pass over the images.
    real = open_reference(reference, spec, subject) if needs_reference(metrics) else None
    training = open_training_images(reference, real, subject, flags) if memorization else None
    controls = open_held_out(held_out, subject) if held_out is not None else None
    if controls is not None and training is not None:
        check_held_out(controls, training)
    background = spec.data.scoring_background
    scorer = (
        Scorer(spec.scoring, real, World(subject.device), subject.classes, background) if metrics else None
    )

    report: dict[str, Any] = {}
    pictures = {}
    if training is not None:
        found, rows = check_memorization(
            subject.draw,
            spec.scoring.num_eval_imgs,
            training,
            controls,
            subject.device,
            spec.scoring.eval_batch_size,
        )
        report["memorization"] = dataclasses.asdict(found)
        pictures[MEMORIZATION] = preview(rows.flatten(0, 1), columns=rows.shape[1])

    result, memorized, collapsed = None, training is not None and found.flagged, False
    if scorer:
        scores, flaws = score_subject(scorer, subject, real)
        memorized, collapsed = memorized or flaws.memorized, flaws.collapsed
        own, judges = judgements(scorer.protocol, scores, spec if generated is None else None)
        others = {"judges": {name: _reported(judge) for name, judge in judges.items()}} if judges else {}
        report = _reported(own) | others | report
        pictures[SAMPLES] = _sample_grid(subject)
        result = Result(
            **vars(own),
            judges=judges,
            samples=SAMPLES,
            image_shape=subject.shape,
            command=_command(flags, sources, memorization),
            dataset=real.name if real is not None else None,
            evaluation=True,
            memorized=memorized,
            collapsed=collapsed,
            **subject.fields,
        )
    if reason := reason_to_disqualify(memorized, collapsed):
        report["disqualified"] = reason
    if store:
        try:
            _store(result, pictures, expanded(out) if out else _new_folder(spec))
        except UserError as error:
            raise NotStored(f"The result was not stored. {error}", report, describe(report)) from error
    return report


def _check_folder(out: str, names: list[str], inputs: list[Path], overwrite: bool) -> None:
    if not out.strip():
        raise UserError("--out is empty. Name a folder, or leave the flag out to get a new one.")
    if is_run(folder := expanded(out)):
        raise UserError(f"{out} is a training run, whose own result would be replaced. Choose another --out.")
    check_out(out, "eval", [folder / name for name in names], inputs, overwrite)


def _reported(found: Judgement) -> dict[str, Any]:
    scores = {key: found.scores[key] for key in _REPORTED if key in found.scores}
    mark = {"flattered_by": found.flattered_by} if found.flattered_by else {}
    per_class = {"per_class": found.per_class} if found.per_class else {}
    return {**scores, **per_class, "protocol": found.protocol, **mark}


def _describe_scores(report: Mapping[str, Any]) -> str:
    protocol = Protocol(**report["protocol"])
    labels = {key: protocol.label(key) for key in _REPORTED if key in report and key != "is_std"}
    width = max(map(len, labels.values()))
    mark = f"  ({leakage_note(report['flattered_by'])})" if "flattered_by" in report else ""
    lines = []
    for key, label in labels.items():
        spread = f" ± {report['is_std']:.2g}" if key == "is" else ""
        value = f"{report[key]:.5g}{spread} {protocol.count_note(key)}".rstrip()
        lines.append(f"{label:<{width}}  {value}{mark}")
    worst_first = sorted(report.get("per_class", {}).items(), key=lambda item: -item[1])
    lines += [
        f"  {printable(name):<{width - 2}}  {value:.5g}" for name, value in worst_first[:_CLASSES_LISTED]
    ]
    if (more := len(worst_first) - _CLASSES_LISTED) > 0:
        lines.append(f"  and {more:,} nearer classes, which --json and {RESULT} list")
    return "\n".join([*lines, f"Protocol: {protocol.describe()}."])


def describe(report: Mapping[str, Any]) -> str:
    """`evaluate`'s report, for a terminal."""
    scored = [report, *report.get("judges", {}).values()] if "protocol" in report else []
    lines = list(dict.fromkeys(map(_describe_scores, scored)))
    if found := report.get("memorization"):
        lines.append(
            f"Memorisation: {'FLAGGED' if found['flagged'] else 'not flagged'}. "
            f"{found['copy_rate']:.1%} of {found['num_generated']:,} generated images look like copies of "
            f"training images, against {found['held_out_rate']:.1%} of {found['num_held_out']:,} real ones."
        )
        if repeats := found["num_repeats"]:
            lines[-1] += f" {repeats:,} of those have repeats, which count once."
    if reason := report.get("disqualified"):
        lines.append(f"Disqualified: it {reason}, so no score measures its quality.")
    return "\n".join(lines)


def _command(flags: Mapping[str, Any], sources: Mapping[str, str | None], memorization: bool) -> str | None:
    """Spell out the command that repeats this evaluation. There is none for images given as an array."""
    if any(source and Path(source).is_relative_to(temporary_folder()) for source in sources.values()):
        return None
    given = {name: value for name, value in {**flags, **sources}.items() if value is not None}
    return as_command(["ganforge", "eval"], given) + " --memorization" * memorization


def _sample_grid(subject: Subject) -> torch.Tensor:
    side = max(subject.shape[1:])
    if subject.classes:
        members = list(subject.classes.members().values())
        rows, columns = class_rows(len(members), side)
        picture = torch.zeros(len(rows), columns, *subject.shape, dtype=torch.uint8)
        for row, number in enumerate(rows):
            for column, index in enumerate(members[number][:columns]):
                picture[row, column] = subject.draw(range(index, index + 1))[0]
        return preview(picture.flatten(0, 1), columns)
    shown = range(min(_GRID_IMAGES, preview_count(side), subject.spec.scoring.num_eval_imgs))
    with isolated(subject.device):
        return preview(
            torch.cat([*map(subject.draw, in_batches(shown, subject.spec.scoring.eval_batch_size))])
        )


def _new_folder(spec: Spec) -> Path:
    """Make `<log_dir>/eval_<name>_<date>-<time>`, which neither begins nor ends as a run's name does."""
    stem = "_".join(filter(None, ("eval", spec.run.exp_name, f"{datetime.datetime.now():%Y%m%d-%H%M%S}")))
    return new_folder(expanded(spec.run.log_dir), (f"{stem}_{n}" if n else stem for n in itertools.count()))


def _store(result: Result | None, pictures: Mapping[str, torch.Tensor], folder: Path) -> None:
    if MEMORIZATION not in pictures and written_by(folder / MEMORIZATION) == "eval":
        remove(folder / MEMORIZATION)  # It belongs to the result that is being replaced.
    for name, picture in pictures.items():
        write_png(picture, folder / name, "eval")
    if result:
        write_checksummed_json(folder / RESULT, result.to_json())
    log.info("Wrote %s to %s.", ", ".join([*pictures, *([RESULT] if result else [])]), folder)
