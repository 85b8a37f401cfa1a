"""Finding a model by name or path, building it, and what callers do with any built network."""

import dataclasses
import importlib
import inspect
import math
from argparse import Namespace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ganforge.config.families import BUILT_IN_MODELS
from ganforge.config.settings import Settings
from ganforge.errors import UserError, suggestion
from ganforge.files import expanded, import_file
from models_search.growth import Growing, match_growth
from models_search.initialization import initialize
from models_search.layers import RewrittenConv
from models_search.spectral import fold_spectral_norm

__all__ = [
    "build_discriminator",
    "build_generator",
    "fold_spectral_norm",
    "match_growth",
    "measure",
    "set_epoch",
]

_PACKAGE = Path(__file__).resolve().parent
# What a user's `forward(z, epoch)` is given outside training: later than any growth schedule.
_LAST_EPOCH = 1_000_000


def _find(name: str, flag: str) -> ModuleType:
    """A path, else ./models_search/NAME.py, else a built-in model."""
    path = expanded(name) if name.endswith(".py") else Path("models_search", f"{name}.py")
    if path.is_file():
        # In a checkout the local folder is this package, which must not be imported a second time.
        if path.resolve().parent == _PACKAGE and path.stem in BUILT_IN_MODELS:
            return importlib.import_module(f"models_search.{path.stem}")
        return import_file(path)
    if name in BUILT_IN_MODELS:
        return importlib.import_module(f"models_search.{name}")
    if name.endswith(".py"):
        raise UserError(f"{flag} {name}: there is no such file.")
    local = [] if path.parent.resolve() == _PACKAGE else [file.stem for file in path.parent.glob("*.py")]
    raise UserError(
        f"{flag} {name} is not a model.{suggestion(name, [*BUILT_IN_MODELS, *local])} Give a path to a .py "
        f"file, the name of one in ./models_search/, or one of {', '.join(BUILT_IN_MODELS)}."
    )


def _arguments(settings: Settings) -> Namespace:
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    # The engine augments. TransGAN-style files would do it a second time unless they read "None".
    return Namespace(**{**values, "diff_aug": "None", **(settings.model_options or {})})


def _build(settings: Settings, name: str, flag: str, class_name: str) -> nn.Module:
    module = _find(name, flag)
    built_in = module.__name__.startswith("models_search.")
    if not callable(make := getattr(module, class_name, None)):
        raise UserError(f"{flag} {name} defines no {class_name}(args). Choose another {flag}.")
    args = _arguments(settings)
    try:
        network = make(args)
    except AttributeError as error:
        if error.obj is not args:
            raise
        raise UserError(
            f"{flag} {name} reads args.{error.name}, which is not a setting. "
            f"Give it with --model_options '{{{error.name}: VALUE}}'."
        ) from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{class_name}(args) of {name} gave a {type(network).__name__}, not an nn.Module.")
    if built_in and any(settings.grow_steps or ()) and not isinstance(network, Growing):
        raise UserError(f"{flag} {name} cannot grow. Leave out --grow_steps, or use {flag} shared_gan.")
    initialize(network, settings.init_type, settings.init_gain)
    if _takes_epoch(network):
        network.register_forward_pre_hook(_pass_epoch)
    return network


def _takes_epoch(network: nn.Module) -> bool:
    return list(inspect.signature(network.forward).parameters)[1:2] == ["epoch"]


def _pass_epoch(network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (inputs[0], int(min(_epoch(network), _LAST_EPOCH)))


def _epoch(network: nn.Module) -> float:
    return getattr(network, "training_epoch", math.inf)


def build_generator(settings: Settings) -> nn.Module:
    """An initialised generator at full size: N×latent_dim to N×C×H×W."""
    return _build(settings, settings.gen_model, "--gen_model", "Generator")


def build_discriminator(settings: Settings) -> nn.Module:
    """An initialised discriminator at full size: N×C×H×W to N×1."""
    return _build(settings, settings.dis_model, "--dis_model", "Discriminator")


def set_epoch(network: nn.Module, epoch: float) -> None:
    """Tell a growing network, or one with `forward(z, epoch)`, how far training is. `inf` is the end."""
    vars(network)["training_epoch"] = epoch


def measure(generator: nn.Module, latent_dim: int) -> tuple[int, int]:
    """Parameters, and multiply-accumulates per full-size image, of the architecture as defined."""
    from torch.utils.flop_counter import FlopCounterMode

    parameters = list(generator.parameters())
    z = parameters[0].new_ones(2, latent_dim)
    modes = {module: module.training for module in generator.modules()}
    rewritten = [layer for layer in modes if isinstance(layer, RewrittenConv) and layer.rewrite]
    epoch = _epoch(generator)
    try:
        generator.eval()
        set_epoch(generator, math.inf)
        for layer in rewritten:
            layer.rewrite = False
        with (
            torch.no_grad(),
            torch.random.fork_rng([z.device] if z.is_cuda else []),
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            generator(z)
    finally:
        set_epoch(generator, epoch)
        for layer in rewritten:
            layer.rewrite = True
        for module, training in modes.items():
            module.training = training
    return sum(parameter.numel() for parameter in parameters), counter.get_total_flops() // (2 * len(z))
