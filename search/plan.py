"""Resolves a search's settings: those of its trials, its finals, and the space that it draws from."""

import dataclasses
import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ganforge.config.catalog import DEFAULT_TASK, models, tasks
from ganforge.config.descriptors import Model
from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.groups.training import DEFAULT_BUDGET
from ganforge.config.model_files import with_sources
from ganforge.config.option import Values, without
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.resolve import FINAL_SETTINGS, Layers, for_finals, merge
from ganforge.config.space import Space, choose
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS, Spec
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.storage.study import StudyRecord

from .spaces.auto import NAME as AUTO
from .spaces.auto import OWN_MODELS
from .spaces.lookup import space_class
from .spaces.unusable import Unusable

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

_WIDTHS = {"generator": ("gf_dim", "g_widths"), "discriminator": ("df_dim", "d_widths")}
# A space that proposes one of these takes what the user typed into account by other means.
_NEVER_PINNED = {"gen_model", "dis_model", "arch", "dis_arch", "gf_dim", "df_dim", "model_options"}
_VALIDATIONS_IN_A_FINAL = 3
DESIGN_SETTINGS = {*NETWORK_SETTINGS, *RECIPE_SETTINGS} - {"max_iter", "max_epoch"}
# Without `--time_budget`, any of these makes a search count its trials and steps, and not its time.
_COUNTS = {"n_trials", "timeout", "max_iter", "max_epoch", "rungs", "reduction", "pruner", "multi_objective"}
_COUNTS |= {"final_iter", "final_seeds", "finalists"}


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """Holds a search's settings and space. `pinned` names the settings that no proposal may change."""

    layers: Layers
    pinned: set[str]
    spec: Spec
    space: Space
    # What its study keeps from the first launch. A new one has only its `start`.
    study: StudyRecord
    # No profile but the demo's chose the extractors.
    has_demo_scoring: bool

    @property
    def search(self) -> SearchSettings:
        return self.spec[SearchSettings]

    @property
    def folder(self) -> Path:
        return expanded(self.spec.run.log_dir) / str(self.spec.run.exp_name)

    @property
    def is_timed(self) -> bool:
        return self.spec.run.time_budget is not None

    @property
    def judges_trials(self) -> bool:
        """Say whether `--judges` score trials too, and not only finals."""
        return self.is_timed or "judges" in self.study.start

    def typed(self, name: str, otherwise: Any) -> Any:
        """Return a setting's value if the user gave it."""
        return self.spec.value(name) if name in self.pinned and self.spec.value(name) else otherwise

    def suggest(self, trial: "BaseTrial") -> Genotype:
        hold = self.search.hold
        proposal = {} if hold in ("generator", "both") else self.space.generator(trial)
        other = {} if hold in ("discriminator", "both") else self.space.discriminator(trial)
        options = proposal.get("model_options", {}) | other.get("model_options", {})
        proposal = proposal | other | self.space.recipe(trial)
        if options:
            proposal["model_options"] = options | (self.spec.networks.model_options or {})
        if self.search.search_recipe and self.search.space != AUTO:
            for name in ("g_lr", "d_lr"):
                rate = self.spec.value(name)
                proposal[name] = trial.suggest_float(name, rate / 4, rate * 4, log=True)
            proposal |= {
                name: choose(trial, name, known) for name, known in self.spec.task.recipe_choices.items()
            }
        try:
            return Genotype.from_settings(without(proposal, *self.pinned), f"--space {self.search.space}")
        except UserError as error:
            return Unusable({}, reason=str(error))

    def whole(self, genotype: Genotype) -> Genotype:
        """Return the genotype with the held network and the search's recipe, so that it stands alone."""
        # The command that trains it decides the image size, which `bottom_width` follows.
        values = without(self.layers.then(genotype.values).chosen(), "bottom_width")
        values = without(values, *self.study.defaults.keys() - self.pinned - genotype.values.keys())
        design = {name: value for name, value in values.items() if name in DESIGN_SETTINGS}
        return Genotype.from_settings(with_sources(design), "the search")

    def trial_spec(self, genotype: Genotype) -> Spec:
        own = {"metrics": "fid", "time_budget": None} | ({} if self.judges_trials else {"judges": None})
        return self.layers.then(genotype.values, own).resolve()

    def final_spec(self, genotype: Genotype, **more: Any) -> Spec:
        layers = self.layers.then(genotype.values, for_finals(self.layers.chosen()))
        if self.is_timed:
            layers = layers.then({"max_iter": None, "time_budget": None})
        if (values := layers.chosen()).get("max_iter") and not values.keys() & {"val_iter", "val_freq"}:
            layers = layers.then({"val_iter": -(-values["max_iter"] // _VALIDATIONS_IN_A_FINAL)})
        return layers.then(more).resolve()


def make_plan(flags: Mapping[str, Any], study: StudyRecord | None = None) -> SearchPlan:
    study = study or StudyRecord()
    config, flags = flags.get("config", "demo"), without(flags, "config")
    config, flags = ("demo", {"space": AUTO} | flags) if config == AUTO else (config, flags)
    profile, file = (read_config(config), {}) if config in profile_names() else ({}, read_config(config))
    # What the user typed, and the same with the content of any genotype file in it.
    typed, layers = merge(file, flags), Layers.of(flags, file)
    user, is_demo = layers.chosen(), config == "demo" or not profile
    _refuse_what_a_search_cannot_do(user)

    task = merge(profile, user).get("task", DEFAULT_TASK)
    if not (default_space := tasks()[task].default_space(user)):
        raise UserError(f"There is no search space for --task {task}.")
    if task == DEFAULT_TASK and is_demo and not _names_another_space(user):
        default_space = AUTO if study.identity.get("--space", AUTO) == AUTO else default_space
    kind = space_class(name := user.get("space") or profile.get("space") or default_space, task)
    hold = user.get("hold") or _implied_hold(typed)
    if hold == "both" and not user.get("search_recipe") and name != AUTO:
        raise UserError(
            "Both networks are fixed, which leaves nothing to search. Add --search_recipe, or say with "
            "--hold generator or --hold discriminator which one stays."
        )
    if time_budget := _time_budget(user, name, study):
        profile = without(profile, *_COUNTS)
    if name == AUTO:
        profile = without(profile, *DESIGN_SETTINGS, "g_widths", "d_widths") | _around(study.start, user)
    elif "g_widths" in profile:
        unsuited = () if kind.keeps_profile_recipe else DESIGN_SETTINGS.intersection(profile)
        profile |= {setting: DEFAULTS[setting] for setting in unsuited} | kind.adapt_profile(profile)
    profile |= without(study.start, *DESIGN_SETTINGS)
    if hold not in ("generator", "both"):
        profile.pop("arch", None)
    if user.get("feature_extractor") == "pixels":  # It takes no size, and the profile's is for a network.
        profile.pop("extractor_size", None)

    layers = dataclasses.replace(layers, search_profile=profile)
    decided = {"space": name, "hold": hold, "time_budget": time_budget} | without(study.defaults, *typed)
    decided |= _finals_following(flags, user, profile)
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
    spec.run.budget_seconds  # noqa: B018 (a mistake in it shows before any data is read)
    pinned = typed.keys() - _NEVER_PINNED
    if name == AUTO and pinned & (batches := {"gen_batch_size", "dis_batch_size"}):
        pinned |= batches
    return SearchPlan(layers, pinned, spec, space, study, is_demo)


def _names_another_space(user: Mapping[str, Any]) -> bool:
    models = [user[name] for name in ("gen_model", "dis_model") if name in user]
    others = user.keys() & {"arch", "dis_arch", "g_widths", "d_widths"}
    return bool(others or set(models) - set(OWN_MODELS) or (user.get("hold") and not models))


def _time_budget(user: Mapping[str, Any], space: str, study: StudyRecord) -> str | None:
    """Return the search's time, or None if it counts trials and steps. A study goes on as it began."""
    if "--time_budget" in study.identity:
        budget = study.time_plan.time_budget if study.time_plan else DEFAULT_BUDGET
    else:
        budget = DEFAULT_BUDGET if space == AUTO and not study.identity and not user.keys() & _COUNTS else ""
    if not (budget := user.get("time_budget") or budget):
        return None
    unsuited = [name for name in ("max_epoch", "final_iter", "multi_objective") if user.get(name)]
    unsuited += [f"pruner {user['pruner']}"] if user.get("pruner") in ("median", "hyperband") else []
    if unsuited:
        raise UserError(
            f"--{unsuited[0]} is for a search that counts steps, and --time_budget counts compute. "
            "Leave one of them out; a search that has begun needs another --exp_name for that."
        )
    return budget


def _around(start: Values, user: Mapping[str, Any]) -> Values:
    """Return the starting design without what the user's flags contradict, and the widths around it."""
    design = {name: value for name, value in start.items() if name in DESIGN_SETTINGS}
    for genotype, model in (("arch", "gen_model"), ("dis_arch", "dis_model")):
        design = without(design, *[model] * bool(user.get(genotype)))
    for (one, plural), factors in zip(
        _WIDTHS.values(), ((0.5, 1, 1.5, 2, 4), (0.25, 0.5, 1, 2)), strict=True
    ):
        if one in design and user.get(plural):
            design[one] = min(user[plural], key=lambda width: abs(width - start[one]))
        elif one in design:
            design[plural] = tuple(sorted({max(round(design[one] * factor), 1) for factor in factors}))
    return design


def _refuse_what_a_search_cannot_do(user: Mapping[str, Any]) -> None:
    for name in ("load_path", "init_from"):
        if user.get(name):
            raise UserError(f"A search takes no --{name}. To continue one, run it again with its --exp_name.")
    if "fid" not in (user.get("metrics") or "fid").lower().replace(",", " ").split():
        raise UserError("A search ranks by the Fréchet distance, so --metrics must include fid.")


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
    suffix = "" if space in (AUTO, tasks()[DEFAULT_TASK].default_space({})) else f"_{Path(space).stem}"
    if spec.data.dataset != "folder":
        return f"search_{spec.data.dataset}{suffix}"
    path = Path(spec.data.data_path)
    # A pattern gives its folder's name.
    path = next(each for each in (path, *path.parents) if not glob.has_magic(str(each)) or each.exists())
    return f"search_{Path(os.path.normpath(path.absolute())).stem}{suffix}"
