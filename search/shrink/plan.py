"""Settles a shrink before it writes anything: its source, its recipe, its limits and its time."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge import clock
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.groups.training import ENDLESS, AverageSettings, RunSettings
from ganforge.config.model_files import with_sources
from ganforge.config.option import Values, names, without
from ganforge.config.record import run_name
from ganforge.config.resolve import explicit
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS, Spec, marked
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import digest, expanded, sha256_of
from ganforge.loading import read_checkpoint
from ganforge.metrics.affordable import RESNET_32
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.metrics.generated import draw_from
from ganforge.metrics.scorer import wanted_metrics
from ganforge.ranking.cells import count, duration
from ganforge.storage.checkpoint import Checkpoint, Weights
from ganforge.storage.launches import FILE_NAME, read_launch
from ganforge.storage.study import ShrinkRecord, StudyRecord
from ganforge.tasks import auto
from ganforge.tasks.preflight import LIMITS
from ganforge.tasks.unconditional.cuts import widths_of
from ganforge.tasks.unconditional.stored import StoredGenerator, open_generator
from ganforge.training.costs import extractor_seconds
from models_search.registry import latency_ms, measure

from ..jobs.database import existing_study
from .sizes import Cost, Sizes, Widths

_DEFAULT_BUDGET = "10m"
_SEARCH_FLAGS = {*LIMITS, "n_trials", "finalists", "sampler", "startup_trials"}
_SCORING = set(names(ScoreSettings)) - {"stats_dir", "eval_batch_size"}
_DISCRIMINATOR = ("dis_model", "df_dim", "d_spectral_norm", "pixel_dim", "backbone_layers", "backbone_blocks")
# However the source was trained, each model here is a short run in one process, whose rates decay to zero.
# So brief a game still swings widely, which the pull of the source and a long average both damp.
_SHORT_RUN = {
    **{name: DEFAULTS[name] for name in names(RunSettings, AverageSettings) if name != "random_seed"},
    **dict.fromkeys(("max_iter", "schedule", "lr_decay_end", "distill_from")),
    **{"lr_decay": False, "lr_policy": "linear", "lr_decay_start": 0.6, "lr_target": 0.0},
    **{"time_budget": _DEFAULT_BUDGET, "val_iter": ENDLESS, "ema_warmup": 0.4, "distill_weight": 5.0},
}
_ONE_PROCESS = (
    "nproc",
    "multiprocessing_distributed",
    "batch_nodes",
    "backend",
    "zero_stage",
    "deepspeed_config",
)
# A shrink scores about this many times as often as a single run does, and on so many images at least.
_SCORINGS_IN_RUNS, _FEWEST_IMAGES = 4, 400
# Unless `--finalists` says, the front has up to this many models, each with half the MACs of the one before.
_MODELS = 3
# The share of the time for each model after the first, without a limit and under one; and the most for all.
_LATER_SHARE, _LATER_SHARE_UNDER_LIMIT, _MOST_LATER_SHARE = 0.25, 0.08, 0.3
# A run scores three times, and has this much else to do. It must get as long again to train.
_SCORINGS_IN_A_RUN, _SECONDS_AROUND_A_RUN = 3, 3.0


@dataclasses.dataclass(frozen=True)
class ShrinkPlan:
    """Holds what a shrink will do. `spec` has the data, the scoring, the recipe and the networks to cut.

    Those are the source's own if it `can_be_cut`, and else a student's.
    """

    source: StoredGenerator
    source_cost: Cost
    can_be_cut: bool
    spec: Spec
    sizes: Sizes
    limits: Cost
    identity: Values
    record: ShrinkRecord

    @property
    def folder(self) -> Path:
        return _folder(self.spec)

    @property
    def budget(self) -> float:
        return self.spec.run.budget_seconds or 0

    @property
    def widths(self) -> Widths:
        return _widths(self.spec)

    def open(self, checkpoint: Path) -> StoredGenerator:
        """Open the generator of one of the front's models."""
        own = {"device": str(self.source.generator.device), "trust_source": self.spec.value("trust_source")}
        return open_generator({"load_path": str(checkpoint), **own})

    def discriminator(self) -> Weights | None:
        """Return the weights of the source's discriminator, if its cuts train against that."""
        return _whole(self.source).networks.get("dis") if self.can_be_cut else None

    def limits_of(self, place: int) -> Cost:
        """Return the limits of the front's model at `place`, counted from the dearest."""
        return self.limits._replace(macs=min(self.limits.macs, self.record.macs[place]))

    def describe(self) -> str:
        cost, record = self.source_cost, self.record
        lines = [
            f"Shrink folder: {self.folder}",
            f"The source has {count(cost.macs)} MACs and {count(cost.params)} parameters, and draws an "
            f"image in {cost.latency_ms:.3g} ms.",
        ]
        for place, share in enumerate(record.shares):
            how = "the best of many cuts" if place or self.can_be_cut else "a new conv_gen student"
            even = self.sizes.largest(self.widths, self.widths, self.limits_of(place)) or self.widths
            macs, seconds = count(self.sizes.counts(even)[1]), duration(share * self.budget)
            lines.append(f"model-{place + 1}: {how}, of about {macs} MACs, in about {seconds}.")
        return "\n".join(lines)


def make_plan(flags: Mapping[str, Any]) -> ShrinkPlan:
    """Return the shrink that the flags name, as it began if it has."""
    typed = explicit(flags)
    foreign = {*names(SearchSettings), *_ONE_PROCESS, "init_from", "resume", "distill_from"} - _SEARCH_FLAGS
    if refused := sorted(typed.keys() & foreign):
        raise UserError(f"`ganforge shrink` takes no --{refused[0]}. Leave it out.")
    source = open_generator(flags)
    short_run = without(_SHORT_RUN, *typed) | {name: DEFAULTS[name] for name in _ONE_PROCESS}
    spec = Spec(**with_sources(source.spec.flat() | short_run | {"load_path": None}))
    spec.run.budget_seconds  # noqa: B018 (reading it refuses a mistake)
    images = _open_images(source, spec, typed)
    spec = spec.replace(n_classes=len(images.classes))

    identity = _identity(source, images, typed)
    spec = spec.replace(exp_name=typed.get("exp_name") or _default_name(source, identity))
    record = _stored_record(spec, source, identity)
    can_be_cut = bool(widths_of(spec))
    decided = record.settings if record else _decided(source, spec, images, typed)
    if not can_be_cut:
        kept = {"latent_dim", "backbone_weights", *(typed.keys() - set(NETWORK_SETTINGS))}
        fresh = without(DEFAULTS | short_run, *kept)
        spec = spec.replace(
            **{name: fresh[name] for name in fresh.keys() & {*NETWORK_SETTINGS, *RECIPE_SETTINGS}}
        )
    spec = spec.replace(**_with_tuples(decided))
    if "fid" not in wanted_metrics(spec.scoring):
        raise UserError("`ganforge shrink` chooses by the Fréchet distance. Add fid to --metrics.")

    generator = source.generator
    cost = Cost(*measure(generator.network, generator.latent_dim), latency_ms(generator))
    limits = Cost(*(spec.value(name) or math.inf for name in LIMITS))
    sizes = Sizes(spec, len(_widths(spec)))
    if not record:
        first, macs, shares = _front(source, cost, spec, sizes, limits, typed.get("finalists", _MODELS))
        student = {} if can_be_cut else {"stage_widths": first}
        record = ShrinkRecord(decided | student, macs, shares, spec.run.budget_seconds or 0)
        spec = spec.replace(**student)
    return ShrinkPlan(source, cost, can_be_cut, spec, sizes, limits, identity, record)


def _folder(spec: Spec) -> Path:
    return expanded(spec.run.log_dir) / str(spec.run.exp_name)


def _whole(source: StoredGenerator) -> Checkpoint:
    return read_checkpoint(str(source.spec.run.load_path))


def _widths(spec: Spec) -> Widths:
    described = widths_of(spec)
    assert described
    return tuple(described.are(spec.args()))


def _with_tuples(stored: Values) -> Values:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _open_images(source: StoredGenerator, spec: Spec, typed: Values) -> ImageSet:
    """Open the real images, and check that the source draws such images."""
    checkpoint = source.checkpoint
    is_named = checkpoint.settings.get("dataset", "folder") != "folder" or "data_path" in checkpoint.settings
    if not (is_named or typed.keys() & {"dataset", "data_path"}):
        raise UserError(
            f"{checkpoint.path} does not say what it was trained on. Give the images as --data_path."
        )
    drawn = draw_from(source.generator, seed=0)(range(2)).shape
    if drawn[1:] != (spec.data.channels, spec.data.img_size, spec.data.img_size):
        raise UserError(
            f"{checkpoint.path} draws images of shape {tuple(drawn[1:])}, and not at --img_size "
            f"{spec.data.img_size} with --channels {spec.data.channels}. Shrinking changes neither. If the "
            "model is still growing, finish its training first."
        )
    images = open_dataset(spec.data)
    # Another tool's classes have numbers, and no names.
    if (checkpoint.classes or list(images.classes)) != list(images.classes) or len(images.classes) != len(
        source.classes
    ):
        raise UserError(
            f"{checkpoint.path} has other classes than these images. Give those that it was trained on."
        )
    if checkpoint.data not in (None, images.fingerprint):
        log.warning(
            f"{checkpoint.path} was trained on other images than these, which its cuts will train on."
        )
    return images


def _identity(source: StoredGenerator, images: ImageSet, typed: Values) -> Values:
    """Return what must stay the same for a shrink to go on."""
    free = {*marked("per_launch"), "exp_name", "data_path", "dataset", "time_budget", "n_trials"}
    facts = {"the source model": sha256_of(source.checkpoint.path)}
    facts |= {"the images": digest([images.fingerprint, images.labels_fingerprint])}
    return facts | {f"--{name}": digest(value) for name, value in without(typed, *free).items()}


def _default_name(source: StoredGenerator, identity: Values) -> str:
    return f"shrink_{run_name(source.spec)[:100]}_{digest(identity)[:6]}"


def _stored_record(spec: Spec, source: StoredGenerator, identity: Values) -> ShrinkRecord | None:
    """Return the record of the shrink that this one continues. Refuse a folder that holds anything else."""
    folder, fix = _folder(spec), "Choose another --exp_name."
    if source.checkpoint.path.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"{folder} holds the source model, which is never written to. {fix}")
    with existing_study(None, folder, str(spec.run.exp_name)) as ledger:
        study = ledger.record() if ledger else StudyRecord()
    is_ours = study.shrink or ((folder / FILE_NAME).is_file() and read_launch(folder).kind == "shrink")
    if not is_ours and any(folder.glob("[!.]*")):
        raise UserError(f"{folder} holds other work than a shrink. {fix}")
    stored = study.identity if study.shrink else identity
    if changed := sorted(name for name in {*identity, *stored} if identity.get(name) != stored.get(name)):
        raise UserError(f"The shrink in {folder} differs from this one in {', '.join(changed)}. {fix}")
    return study.shrink


def _decided(source: StoredGenerator, spec: Spec, images: ImageSet, typed: Values) -> Values:
    """Return the scoring that the budget affords, and `--config auto`'s design where the source lacks one."""
    device, decided = source.generator.device, {}
    chosen = auto.choose(spec, images, device) if _needs_a_design(source, spec, typed) else {}
    if not widths_of(spec):
        # A student starts as wide as it could usefully be. Its limits then narrow it.
        decided = without(chosen, "latent_dim", *_SCORING) | {"gf_dim": 2 * chosen["gf_dim"]}
    elif chosen:
        decided = {name: chosen[name] for name in chosen.keys() & {*RECIPE_SETTINGS, *_DISCRIMINATOR}}
    decided = without(decided, *(typed.keys() - set(NETWORK_SETTINGS)), *_SHORT_RUN)

    if not typed.keys() & {"feature_extractor", "extractor_size", "extractor_weights", "fid_stat"}:
        seconds = (spec.run.budget_seconds or 0) / _SCORINGS_IN_RUNS
        short = auto.choose(spec.replace(time_budget=f"{seconds:.3f}s"), images, device)
        scoring = {name: short[name] for name in short.keys() & _SCORING}
        if scoring["feature_extractor"] == "pixels":  # Pixels cannot see what a cut loses.
            scoring = RESNET_32._replace(images=_FEWEST_IMAGES).settings()
        same_network = scoring["feature_extractor"] == spec.scoring.feature_extractor
        unused = ["fid_stat", *["extractor_weights"] * (not same_network)]
        decided |= without(scoring | dict.fromkeys(unused) | {"metrics": "fid", "judges": "pixels"}, *typed)
    final = spec.replace(**decided)
    if not final.scoring.judges and leaked_backbone(final, final.scoring.feature_extractor):
        decided["judges"] = "pixels"
    return decided


def _needs_a_design(source: StoredGenerator, spec: Spec, typed: Values) -> bool:
    """Say whether there is no generator to cut, or no discriminator to train its cuts against."""
    return not widths_of(spec) or not ("dis_model" in typed or "dis" in _whole(source).networks)


def _front(
    source: StoredGenerator, cost: Cost, spec: Spec, sizes: Sizes, limits: Cost, models: int
) -> tuple[Widths, list[float], list[float]]:
    """Return the first model's widths, narrowed evenly, and each model's most MACs and share of time."""
    if (has_room := cost.is_within(limits)) and limits != Cost():
        log.info("The source is already within the limits, so the front begins at half its MACs.")
    most, widths = cost.macs / 2 if has_room else cost.macs, _widths(spec)
    first = sizes.largest(widths, widths, limits._replace(macs=min(limits.macs, most)))
    params, macs = sizes.counts(narrowest := (1,) * len(widths))
    if not first:
        given = " and ".join(f"--{name} {spec.value(name):g}" for name in LIMITS if spec.value(name))
        raise UserError(
            f"No generator fits {'half the MACs of the source' if has_room else given}: the narrowest has "
            f"{params:,} parameters and {macs:,} MACs, and takes {sizes.latency_ms(narrowest):.3g} ms."
            + " Raise the limit."
            * (not has_room)
        )
    least = 2 * (_SCORINGS_IN_A_RUN * _scoring_seconds(source, spec) + _SECONDS_AROUND_A_RUN)
    share = max(
        _LATER_SHARE if has_room else _LATER_SHARE_UNDER_LIMIT, least / (spec.run.budget_seconds or 1)
    )
    halved = [sizes.counts(first)[1] / 2**place for place in range(1, models)]
    later = [each for each in halved if each >= macs][: int(_MOST_LATER_SHARE * (1 + has_room) / share)]
    return first, [most, *later], [1 - share * len(later), *[share] * len(later)]


def _scoring_seconds(source: StoredGenerator, spec: Spec) -> float:
    """Time the scoring of a model that is half as dear as the source."""
    started, images = clock.now(), range(8)
    draw_from(source.generator, seed=0)(images)
    drawing = (clock.now() - started) / len(images)
    return spec.scoring.num_eval_imgs * (
        drawing / 2 + extractor_seconds(spec.scoring, source.generator.device)
    )
