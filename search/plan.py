"""Resolves a search's settings: those of its trials, its finals, and the space that it draws from."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ganforge.config.catalog import DEFAULT_TASK, models, tasks
from ganforge.config.descriptors import Model
from ganforge.config.genotype import Genotype
from ganforge.config.option import Values, without
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.resolve import FINAL_SETTINGS, Layers, for_finals, merge
from ganforge.config.space import Space, choose
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS, Spec
from ganforge.errors import UserError
from ganforge.files import expanded

from .settings import SearchSettings
from .spaces import space_class

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

_WIDTHS = {"generator": ("gf_dim", "g_widths"), "discriminator": ("df_dim", "d_widths")}
# A space that proposes one of these takes what the user typed into account by other means.
_NEVER_PINNED = {"gen_model", "dis_model", "arch", "dis_arch", "gf_dim", "df_dim", "model_options"}
_VALIDATIONS_IN_A_FINAL = 3
_DESIGN_SETTINGS = {*NETWORK_SETTINGS, *RECIPE_SETTINGS} - {"max_iter", "max_epoch"}


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """Holds a search's settings and space. `pinned` names the settings that no proposal may change."""

    layers: Layers
    pinned: set[str]
    spec: Spec
    space: Space
    # What a study that is older than some settings goes on doing.
    formerly: Values = dataclasses.field(default_factory=dict)

    @property
    def search(self) -> SearchSettings:
        return self.spec[SearchSettings]

    @property
    def folder(self) -> Path:
        return expanded(self.spec.run.log_dir) / str(self.spec.run.exp_name)

    def suggest(self, trial: "BaseTrial") -> Genotype:
        hold = self.search.hold
        proposal = {} if hold in ("generator", "both") else self.space.generator(trial)
        other = {} if hold in ("discriminator", "both") else self.space.discriminator(trial)
        options = proposal.get("model_options", {}) | other.get("model_options", {})
        proposal = proposal | other
        if options:
            proposal["model_options"] = options | (self.spec.networks.model_options or {})
        if self.search.search_recipe:
            for name in ("g_lr", "d_lr"):
                rate = self.spec.value(name)
                proposal[name] = trial.suggest_float(name, rate / 4, rate * 4, log=True)
            proposal |= {
                name: choose(trial, name, known) for name, known in self.spec.task.recipe_choices.items()
            }
        return Genotype.from_settings(without(proposal, *self.pinned), f"--space {self.search.space}")

    def whole(self, genotype: Genotype) -> Genotype:
        """Return the genotype with the held network and the search's recipe, so that it stands alone."""
        # The command that trains it decides the image size, which `bottom_width` follows.
        values = without(self.layers.then(genotype.values).chosen(), "bottom_width")
        return Genotype.from_settings(
            {n: v for n, v in values.items() if n in _DESIGN_SETTINGS}, "the search"
        )

    def trial_spec(self, genotype: Genotype) -> Spec:
        return self.layers.then(self.formerly, genotype.values, {"metrics": "fid", "judges": None}).resolve()

    def final_spec(self, genotype: Genotype, **more: Any) -> Spec:
        layers = self.layers.then(self.formerly, genotype.values, for_finals(self.layers.chosen()))
        if (values := layers.chosen()).get("max_iter") and not values.keys() & {"val_iter", "val_freq"}:
            layers = layers.then({"val_iter": -(-values["max_iter"] // _VALIDATIONS_IN_A_FINAL)})
        return layers.then(more).resolve()


def make_plan(flags: Mapping[str, Any]) -> SearchPlan:
    if flags.get("config") == "auto" or flags.get("time_budget"):
        raise UserError("--config auto and --time_budget are for `ganforge train`. A search takes neither.")
    config, flags = flags.get("config", "demo"), without(flags, "config")
    profile, file = (read_config(config), {}) if config in profile_names() else ({}, read_config(config))
    # What the user typed, and the same with the content of any genotype file in it.
    typed, layers = merge(file, flags), Layers.of(flags, file)
    user = layers.chosen()
    _refuse_what_a_search_cannot_do(user)

    task = merge(profile, user).get("task", DEFAULT_TASK)
    if not (default_space := tasks()[task].default_space(user)):
        raise UserError(f"There is no search space for --task {task}.")
    kind = space_class(name := user.get("space") or profile.get("space") or default_space, task)
    hold = user.get("hold") or _implied_hold(typed)
    if hold == "both" and not user.get("search_recipe"):
        raise UserError(
            "Both networks are fixed, which leaves nothing to search. Add --search_recipe, or say with "
            "--hold generator or --hold discriminator which one stays."
        )
    if "g_widths" in profile:
        unsuited = () if kind.keeps_profile_recipe else _DESIGN_SETTINGS.intersection(profile)
        profile |= {setting: DEFAULTS[setting] for setting in unsuited} | kind.adapt_profile(profile)
    if hold not in ("generator", "both"):
        profile.pop("arch", None)
    if user.get("feature_extractor") == "pixels":  # It takes no size, and the profile's is for a network.
        profile.pop("extractor_size", None)

    layers = dataclasses.replace(layers, search_profile=profile)
    decided = {"space": name, "hold": hold} | _finals_following(flags, user, profile)
    for network, (one, plural) in _WIDTHS.items():
        if one in typed and plural not in typed:
            decided[plural] = (typed[one],)
        if hold in (network, "both") and plural in (chosen := layers.chosen()) and one not in chosen:
            decided[one] = max(chosen[plural])
    spec = layers.then(decided).resolve()
    decided["exp_name"] = spec.run.exp_name or _default_name(spec, name)
    if hold == "discriminator":
        # Unset, it would follow each proposal's generator.
        decided["dis_model"] = spec.networks.dis_model

    spec = (layers := layers.then(decided)).resolve()
    space = kind(spec.args())
    # The inherited methods read the settings, which a user's constructor need not have kept.
    vars(space).setdefault("settings", spec.args())
    return SearchPlan(layers, typed.keys() - _NEVER_PINNED, spec, space)


def _refuse_what_a_search_cannot_do(user: Mapping[str, Any]) -> None:
    for name in ("load_path", "init_from"):
        if user.get(name):
            raise UserError(f"A search takes no --{name}. To continue one, run it again with its --exp_name.")
    if "fid" not in (user.get("metrics") or "fid").lower():
        raise UserError("A search ranks by the Fréchet distance, so --metrics must include fid.")
    if (user.get("nproc") or 1) > 1 or user.get("multiprocessing_distributed"):
        raise UserError("Each trial trains in one process. To use several GPUs or cores, give --workers.")


def _implied_hold(typed: Mapping[str, Any]) -> str | None:
    """Return the networks that the user named, which keeps them fixed."""
    generator = (
        typed.get("arch") or not models().get(typed.get("gen_model", DEFAULTS["gen_model"]), Model()).space
    )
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


def _default_name(spec: Spec, space: str) -> str:
    data = Path(spec.data.data_path).resolve().stem if spec.data.dataset == "folder" else spec.data.dataset
    usual = space == tasks()[DEFAULT_TASK].default_space({})
    return f"search_{data}" + ("" if usual else f"_{Path(space).stem}")
