"""Optimisers, their parameter groups and their learning rates."""

import fnmatch
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.config.groups.training import OptimizerSettings
from ganforge.errors import UserError, import_extra
from ganforge.training.madam import Madam
from ganforge.training.muon import Muon

_OPTIMIZERS: dict[str, Any] = {
    **{"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "rmsprop": torch.optim.RMSprop},
    **{"sgd": torch.optim.SGD, "madam": Madam, "muon": Muon},
}


def learning_rate(settings: OptimizerSettings, base: float, step: float, total: int) -> float:
    """The rate at `step` generator steps of `total`. Discriminator steps fall on fractions."""
    if settings.lr_decay or settings.lr_policy == "linear":
        start = settings.lr_decay_start * (total if settings.lr_decay_start < 1 else 1)
        end = settings.lr_decay_end or total
        if step <= start:
            return base
        done = min((step - start) / (end - start), 1) if end > start else 1
        return base + (settings.lr_target - base) * done
    if settings.lr_policy == "step":
        return base * settings.lr_gamma ** (step // settings.lr_step_size)
    return base


def check_param_groups(rules: Mapping[str, Any] | None, names: list[str]) -> None:
    for pattern, rule in (rules or {}).items():
        valid = isinstance(rule, dict) and rule.keys() <= {"lr_scale", "wd"}
        if not valid or not all(isinstance(value, int | float) and value >= 0 for value in rule.values()):
            raise UserError(f"--param_groups: {pattern!r} must map lr_scale or wd to numbers from 0.")
        if not any(fnmatch.fnmatchcase(name, str(pattern)) for name in names):
            raise UserError(f"--param_groups: {pattern!r} matches no parameter. Names look like {names[-1]}.")


def _groups(named: Iterable[tuple[str, nn.Parameter]], settings: OptimizerSettings) -> list[dict[str, Any]]:
    """Sort parameters into an optimiser's groups.

    Each parameter joins the first pattern that matches its name, or else the plain group.
    """
    rules = settings.param_groups or {}
    groups: dict[Any, dict[str, Any]] = {}
    for name, parameter in named:
        pattern = next((p for p in rules if fnmatch.fnmatchcase(name, str(p))), None)
        rule = rules.get(pattern, {}) if pattern is not None else {}
        empty = {"params": [], "lr_scale": rule.get("lr_scale", 1.0), "own_wd": rule.get("wd")}
        groups.setdefault(pattern, empty)["params"].append(parameter)
    return list(groups.values())


def build_optimizer(
    networks: nn.Module, settings: OptimizerSettings, lr: float, generator: bool = True
) -> torch.optim.Optimizer:
    groups = _groups(((n, p) for n, p in networks.named_parameters() if p.requires_grad), settings)
    # Muon makes a discriminator worse.
    name = "adam" if settings.optimizer == "muon" and not generator else settings.optimizer
    if name == "fromage":
        kind = import_extra("pytorch_optimizer", "optimizers", "--optimizer fromage").Fromage
    else:
        kind = _OPTIMIZERS[name]
    fused = name in ("adam", "adamw", "muon") and groups[0]["params"][0].device.type in ("cpu", "cuda")
    optimizer = kind(groups, lr, **({"fused": True} if fused else {}))
    set_hyperparameters(optimizer, settings, lr)
    return optimizer


def set_hyperparameters(
    optimizer: torch.optim.Optimizer, settings: OptimizerSettings, lr: float | Tensor
) -> None:
    """Give each group the values of this step, under whichever names the optimiser has for them."""
    values = {"betas": (settings.beta1, settings.beta2), "momentum": settings.beta1, "alpha": settings.beta2}
    # Fused Adam works the same either way, but it refuses to be recorded without this, and else warns of it.
    values["capturable"] = isinstance(lr, Tensor) and lr.is_cuda and torch.cuda.is_current_stream_capturing()
    for group in optimizer.param_groups:
        group.update(
            {name: value for name, value in values.items() if name in group}, lr=lr * group["lr_scale"]
        )
        decay = settings.wd if group["own_wd"] is None else group["own_wd"]
        # TransGAN's published commands pass --wd to Adam, which ignores it there, and so here.
        group["weight_decay"] = 0.0 if settings.optimizer in ("adam", "muon") else decay
