"""Calls a user's network in the way that its own code expects."""

import contextlib
import functools
import inspect
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules.conv import _ConvNd

from ganforge.config.groups.data import DataSettings
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface

# Parameters that must agree with the data and the latents, whatever their defaults, and their settings.
_SHAPES = {
    **dict.fromkeys(("latent_dim", "z_dim", "nz"), "latent_dim"),
    **dict.fromkeys(("channels", "nc"), "channels"),
    **dict.fromkeys(("img_size", "image_size"), "img_size"),
    **{name: name for name in ("img_height", "img_width")},
}
_CLASS_COUNTS = ("n_classes", "num_classes")
# What a network's `forward` may call the class numbers.
_LABELS = ("label", "labels", "y", "c")


def construct(make: Callable[..., Any], args: Namespace, options: Mapping[str, Any], label: str) -> Any:
    """Call `make(args)`, or else give it its parameters by name, from `options` and the settings."""
    parameters = list(inspect.signature(make).parameters.values())
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    given = {name: getattr(args, name) for name in required if hasattr(args, name)}
    given |= {p.name: getattr(args, _SHAPES[p.name]) for p in named if p.name in _SHAPES}
    given |= {p.name: args.n_classes for p in named if p.name in _CLASS_COUNTS and args.n_classes}
    given |= {p.name: options[p.name] for p in named if p.name in options}
    first = parameters[0] if parameters else None
    takes_args = (
        first is not None
        and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
        and first.name not in given
        and (first.default is first.empty or first.default is None)
        and set(required) <= {first.name}
    )
    if not takes_args and (missing := [name for name in required if name not in given]):
        wanted = ", ".join(f"{name}: VALUE" for name in missing)
        raise UserError(f"{label} needs more arguments. Give them with --model_options '{{{wanted}}}'.")
    try:
        return make(args) if takes_args else make(**given)
    except TypeError as error:
        if not (takes_args and first and "Namespace" in str(error)):
            raise
        raise UserError(
            f"{label} was given all the settings as its `{first.name}`, and failed: {error}. "
            f"If that is one value, give it with --model_options '{{{first.name}: VALUE}}'."
        ) from error


@contextlib.contextmanager
def naming_the_shape(
    label: str, data: DataSettings, errors: tuple[type[Exception], ...] = (Exception,)
) -> Iterator[None]:
    """Explain the `errors` of a network that may have been written for opaque squares alone."""
    try:
        yield
    except errors as error:
        if data.is_opaque_square or isinstance(error, UserError):
            raise
        raise UserError(
            f"{label} fails with --img_size {data.img_size} and --channels {data.channels}: {error}. "
            "Build it from args.img_height, args.img_width and args.channels. "
            "Only for squares is args.img_size a number."
        ) from error


def _rename_label(name: str, _network: nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return inputs, {name if key == "label" else key: value for key, value in named.items()}


def fit_labels(network: nn.Module, n_classes: int, title: str, own: bool) -> None:
    """Make a network take `label=` where there are classes. Refuse one that cannot, or that lacks them."""
    parameters = inspect.signature(network.forward).parameters
    name = next((name for name in _LABELS if name in list(parameters)[1:]), None)
    if not n_classes:
        if (
            name
            and parameters[name].default is inspect.Parameter.empty
            and not hasattr(network, "num_labels")
        ):
            raise UserError(f"{title} needs classes for its `{name}`. Add --conditional.")
    elif name is None:
        fix = "Give its forward() a parameter named label" if own else "Choose a convolutional model"
        raise UserError(f"{title} cannot be conditioned on classes. {fix}, or train without --conditional.")
    else:
        vars(network)["num_labels"] = n_classes
        if name != "label":
            network.register_forward_pre_hook(functools.partial(_rename_label, name), with_kwargs=True)


def _as_feature_map(_network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (inputs[0][..., None, None], *inputs[1:])


@contextlib.contextmanager
def inspecting(network: nn.Module) -> Iterator[torch.device]:
    """Run a network in eval mode, and leave its modes and the random numbers as they were."""
    device = next(network.parameters(), torch.empty(0)).device
    modes = {module: module.training for module in network.modules()}
    try:
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            network.eval()
            yield device
    finally:
        for module, training in modes.items():
            module.training = training


def trial_run(network: nn.Module, latent_dim: int, count: int = 2, as_map: bool = False) -> torch.Tensor:
    """Return a generator's output, without any effect on training."""
    with inspecting(network) as device:
        interface = GeneratorInterface(network, latent_dim, device)
        inputs = interface.inputs(range(count), seed=0)
        return interface(inputs._replace(latent=inputs.latent[..., None, None]) if as_map else inputs)


def first_layer(network: nn.Module) -> nn.Linear | _ConvNd | None:
    return next((layer for layer in network.modules() if isinstance(layer, nn.Linear | _ConvNd)), None)


def _runs(network: nn.Module, latent_dim: int, as_map: bool) -> bool:
    try:
        trial_run(network, latent_dim, as_map=as_map)
    except Exception:
        return False
    return True


def fit_latents(network: nn.Module, latent_dim: int, label: str) -> None:
    """Make a generator that wants N×z×1×1 take N×z. Refuse one that wants another z."""
    if (first := first_layer(network)) is None:
        return
    linear = isinstance(first, nn.Linear)
    width = first.in_features if isinstance(first, nn.Linear) else first.in_channels
    if (linear and width == latent_dim) or _runs(network, latent_dim, as_map=False):
        return
    if _runs(network, latent_dim, as_map=True):
        network.register_forward_pre_hook(_as_feature_map)
    elif width != latent_dim and any(_runs(network, width, as_map) for as_map in (False, True)):
        raise UserError(
            f"{label} takes latents of length {width}, not {latent_dim}. Give --latent_dim {width}."
        )
