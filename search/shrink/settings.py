"""Gives a shrink's models their settings: the source's own, as far as those suit a short run."""

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.groups.training import DEFAULT_BUDGET, ENDLESS, AverageSettings, RunSettings
from ganforge.config.model_files import with_sources
from ganforge.config.option import Values, names, without
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS, Spec
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.metrics.affordable import RESNET_32
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.metrics.scorer import wanted_metrics
from ganforge.tasks import auto
from ganforge.tasks.limits import LIMITS
from ganforge.tasks.unconditional.cuts import widths_of

from ..cutting import AFTER_A_CUT
from .source import SourceModel

_SEARCH_FLAGS = {*LIMITS, "n_trials", "finalists", "sampler", "startup_trials", "storage"}
_SCORING = set(names(ScoreSettings)) - {"stats_dir", "eval_batch_size"}
_DISCRIMINATOR = ("dis_model", "df_dim", "d_spectral_norm", "pixel_dim", "backbone_layers", "backbone_blocks")
# However the source was trained, each model here is a short run in one process, whose rates decay to zero.
_SHORT_RUN = {
    **{name: DEFAULTS[name] for name in names(RunSettings, AverageSettings) if name != "random_seed"},
    **dict.fromkeys(("max_iter", "schedule", "lr_decay_end", "distill_from")),
    **{"lr_decay": False, "lr_policy": "linear", "lr_decay_start": 0.6, "lr_target": 0.0},
    **{"time_budget": DEFAULT_BUDGET, "val_iter": ENDLESS, **AFTER_A_CUT},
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


def refuse_foreign_flags(typed: Values) -> None:
    foreign = {*names(SearchSettings), *_ONE_PROCESS, "init_from", "resume", "distill_from"} - _SEARCH_FLAGS
    if refused := sorted(typed.keys() & foreign):
        raise UserError(f"`ganforge shrink` takes no --{refused[0]}. Leave it out.")


def short_run(source: SourceModel, typed: Values) -> Spec:
    """Return the source's settings, with the length and the schedules of a shrink."""
    own = without(_SHORT_RUN, *typed) | {name: DEFAULTS[name] for name in _ONE_PROCESS}
    spec = Spec(**with_sources(source.spec.flat() | own | {"load_path": None}))
    if not spec.run.budget_seconds:
        raise UserError(f"`ganforge shrink` needs a --time_budget, such as {DEFAULT_BUDGET}.")
    return spec


def decide(source: SourceModel, spec: Spec, images: ImageSet, typed: Values) -> Values:
    """Return the settings that depend on the budget and the machine, which a shrink decides only once."""
    decided = without(_design(source, spec, images, typed), *_typed_recipe(typed), *_SHORT_RUN)
    if not typed.keys() & {"feature_extractor", "extractor_size", "extractor_weights", "fid_stat"}:
        decided |= without(_scoring(source, spec, images), *typed)
    final = spec.replace(**decided)
    if not final.scoring.judges and leaked_backbone(final, final.scoring.feature_extractor):
        decided["judges"] = "pixels"
    return decided


def with_decisions(spec: Spec, decided: Values, typed: Values) -> Spec:
    """Apply what `decide` gave. A student takes nothing from its teacher's networks or recipe."""
    if not widths_of(spec):
        kept = {"latent_dim", "backbone_weights", *_typed_recipe(typed)}
        fresh = without(DEFAULTS | _SHORT_RUN, *kept)
        spec = spec.replace(
            **{name: fresh[name] for name in fresh.keys() & {*NETWORK_SETTINGS, *RECIPE_SETTINGS}}
        )
    # The study keeps them as JSON, which has no tuples.
    spec = spec.replace(**{name: tuple(v) if isinstance(v, list) else v for name, v in decided.items()})
    if "fid" not in wanted_metrics(spec.scoring):
        raise UserError("`ganforge shrink` chooses by the Fréchet distance. Add fid to --metrics.")
    return spec


def _typed_recipe(typed: Values) -> set[str]:
    """Name the flags that are meant for the new models. Those about networks describe the source."""
    return typed.keys() - set(NETWORK_SETTINGS)


def _design(source: SourceModel, spec: Spec, images: ImageSet, typed: Values) -> Values:
    """Return `--config auto`'s design if there is no generator to cut, or no discriminator for its cuts."""
    if widths_of(spec) and ("dis_model" in typed or "dis" in source.whole.networks):
        return {}
    chosen = auto.choose(spec, images, source.generator.device)
    if widths_of(spec):
        return {name: chosen[name] for name in chosen.keys() & {*RECIPE_SETTINGS, *_DISCRIMINATOR}}
    # A student starts as wide as it could usefully be. Its limits then narrow it.
    return without(chosen, "latent_dim", *_SCORING) | {"gf_dim": 2 * chosen["gf_dim"]}


def _scoring(source: SourceModel, spec: Spec, images: ImageSet) -> Values:
    """Return the scoring that the budget affords."""
    seconds = (spec.run.budget_seconds or 0) / _SCORINGS_IN_RUNS
    short = auto.choose(spec.replace(time_budget=f"{seconds:.3f}s"), images, source.generator.device)
    scoring = {name: short[name] for name in short.keys() & _SCORING}
    if scoring["feature_extractor"] == "pixels":  # Pixels cannot see what a cut loses.
        scoring = RESNET_32._replace(images=_FEWEST_IMAGES).settings()
    unused: Values = {"fid_stat": None}
    if scoring["feature_extractor"] != spec.scoring.feature_extractor:
        unused["extractor_weights"] = None
    return scoring | unused | {"metrics": "fid", "judges": "pixels"}
