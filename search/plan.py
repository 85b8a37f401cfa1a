"""A search's settings: those of its trials, its finals, and the space that it draws from."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from optuna.trial import BaseTrial

from ganforge.config.genotype import MODEL_SETTINGS, RECIPE_SETTINGS, Genotype
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.resolve import FINAL_SETTINGS, as_final, merge, resolve, split_genotypes
from ganforge.config.settings import Settings
from ganforge.errors import UserError
from ganforge.files import expanded

from .spaces.base import Space, Values, choose
from .spaces.registry import space_class

_SPACE_OF_MODEL = {"shared_gan": "autogan", "dag_gan": "dag", "ViT_custom_rp": "transformer"}
_WIDTHS = {"generator": ("gf_dim", "g_widths"), "discriminator": ("df_dim", "d_widths")}
# A space that proposes one of these takes what the user typed into account by other means.
_NEVER_PINNED = {"gen_model", "dis_model", "arch", "dis_arch", "gf_dim", "df_dim", "model_options"}
_VALIDATIONS_IN_A_FINAL = 3
# A genotype file leaves these to the command that trains it.
_NOT_IN_A_GENOTYPE = ("max_iter", "max_epoch", "bottom_width")


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """`values` are all the settings that anything set, and `pinned` those that no proposal may change."""

    values: Values
    pinned: set[str]
    settings: Settings
    space: Space

    @property
    def folder(self) -> Path:
        return expanded(self.settings.log_dir) / str(self.settings.exp_name)

    def suggest(self, trial: BaseTrial) -> Genotype:
        hold = self.settings.hold
        proposal = {} if hold in ("generator", "both") else self.space.generator(trial)
        other = {} if hold in ("discriminator", "both") else self.space.discriminator(trial)
        options = proposal.get("model_options", {}) | other.get("model_options", {})
        proposal = proposal | other
        if options:
            proposal["model_options"] = options | (self.settings.model_options or {})
        if self.settings.search_recipe:
            proposal |= self._suggest_recipe(trial)
        searched = {name: value for name, value in proposal.items() if name not in self.pinned}
        return Genotype.from_settings(searched, f"--space {self.settings.space}")

    def _suggest_recipe(self, trial: BaseTrial) -> Values:
        rates = {"g_lr": self.settings.g_lr, "d_lr": self.settings.d_lr}
        values: Values = {
            name: trial.suggest_float(name, rate / 4, rate * 4, log=True) for name, rate in rates.items()
        }
        if self.settings.task != "unconditional":
            return values
        return values | {
            "loss": choose(trial, "loss", ("hinge", "standard", "lsgan", "wgangp", "r3gan")),
            "n_critic": choose(trial, "n_critic", (1, 2, 5)),
            "diff_aug": choose(trial, "diff_aug", ("None", "translation", "translation,cutout,color")),
        }

    def whole(self, genotype: Genotype) -> Genotype:
        """The genotype with the held network and the search's recipe, so that it stands alone."""
        wanted = {*MODEL_SETTINGS, *RECIPE_SETTINGS}.difference(_NOT_IN_A_GENOTYPE)
        values = merge(self.values, genotype.values)
        return Genotype.from_settings({name: values[name] for name in values if name in wanted}, "the search")

    def trial_settings(self, genotype: Genotype) -> Settings:
        return resolve(merge(self.values, genotype.values, {"metrics": "fid"}))

    def final_settings(self, genotype: Genotype, **more: Any) -> Settings:
        values = as_final(merge(self.values, genotype.values))
        if values.get("max_iter") and not values.keys() & {"val_iter", "val_freq"}:
            values["val_iter"] = -(-values["max_iter"] // _VALIDATIONS_IN_A_FINAL)
        return resolve(values | more)


def make_plan(given: Mapping[str, Any]) -> SearchPlan:
    """Layer a search's settings. A shipped profile is weaker than anything that the user wrote."""
    flags = dict(given)
    config = flags.pop("config", "demo")
    shipped = config in profile_names()
    profile, file = (read_config(config), {}) if shipped else ({}, read_config(config))
    # What the user typed, and the same with the content of any genotype file in it.
    typed = merge(file, flags)
    user = merge(*split_genotypes(typed))
    _refuse_what_a_search_cannot_do(user)

    task = merge(profile, user).get("task", "unconditional")
    by_model = _SPACE_OF_MODEL.get(user.get("gen_model", ""), "autogan")
    name = user.get("space") or profile.get("space") or (task if task == "cyclegan" else by_model)
    kind = space_class(name, task)
    hold = user.get("hold") or _implied_hold(typed)
    if hold == "both" and not user.get("search_recipe"):
        raise UserError(
            "Both networks are fixed, which leaves nothing to search. Add --search_recipe, or say with "
            "--hold generator or --hold discriminator which one stays."
        )
    if "g_widths" in profile:
        profile |= kind.adapt_profile(profile)
    if hold not in ("generator", "both"):
        profile.pop("arch", None)

    values = merge(profile, user, {"space": name, "hold": hold}, _finals_following(flags, user, profile))
    if profile.get("dataset") == "demo" and "data_path" in user and "dataset" not in user:
        values["dataset"] = "folder"
    for network, (one, plural) in _WIDTHS.items():
        if one in typed and plural not in typed:
            values[plural] = (typed[one],)
        if hold in (network, "both") and plural in values:
            values.setdefault(one, max(values[plural]))
    values.setdefault("exp_name", _default_name(resolve(values)))
    if hold == "discriminator":
        # Unset, it would follow each proposal's generator.
        values["dis_model"] = resolve(values).dis_model

    settings = resolve(values)
    space = kind(settings)
    # The inherited methods read the settings, which a user's constructor need not have kept.
    vars(space).setdefault("settings", settings)
    return SearchPlan(values, typed.keys() - _NEVER_PINNED, settings, space)


def _refuse_what_a_search_cannot_do(user: Mapping[str, Any]) -> None:
    for name in ("load_path", "init_from"):
        if user.get(name):
            raise UserError(f"A search takes no --{name}. To continue one, run it again with its --exp_name.")
    if user.get("task") == "caption":
        raise UserError("There is no search space for --task caption.")
    if "fid" not in (user.get("metrics") or "fid").lower():
        raise UserError("A search ranks by the Fréchet distance, so --metrics must include fid.")
    if (user.get("nproc") or 1) > 1 or user.get("multiprocessing_distributed"):
        raise UserError("Each trial trains in one process. To use several GPUs or cores, give --workers.")


def _implied_hold(typed: Mapping[str, Any]) -> str | None:
    """Naming a network keeps it fixed."""
    generator = typed.get("arch") or typed.get("gen_model", "shared_gan") not in _SPACE_OF_MODEL
    if typed.get("dis_model") or typed.get("dis_arch"):
        return "both" if generator else "discriminator"
    return "generator" if generator else None


def _finals_following(
    flags: Mapping[str, Any], user: Mapping[str, Any], profile: Mapping[str, Any]
) -> Values:
    """Finals' settings that the user left unset follow the trials' on the command line, else the profile."""
    following = {
        final: flags[trial] for final, trial in FINAL_SETTINGS.items() if trial in flags and final not in user
    }
    if "max_epoch" in flags and "max_iter" not in flags and "final_iter" not in user:
        following["final_iter"] = None
    chosen = merge(profile, user, following)
    extractor = chosen.get("final_extractor") or chosen.get("feature_extractor")
    for part in ("final_extractor_size", "final_extractor_weights"):
        # A size or a weights file means nothing to another network than the one that it was given for.
        owner = chosen.get("feature_extractor") if part in following else profile.get("final_extractor")
        if part not in user and owner != extractor:
            following[part] = None
    return following


def _default_name(settings: Settings) -> str:
    data = Path(settings.data_path).resolve().stem if settings.dataset == "folder" else settings.dataset
    space = "" if settings.space == "autogan" else f"_{Path(str(settings.space)).stem}"
    return f"search_{data}{space}"
