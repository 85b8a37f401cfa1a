"""Finding a model by name or path, building it, and what callers do with any built network."""

import importlib
import inspect
import math
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ganforge.config.catalog import models
from ganforge.config.model_files import with_source
from ganforge.config.spec import NETWORK_SETTINGS, Spec
from ganforge.errors import UserError, suggestion
from ganforge.generator import GeneratorInterface
from ganforge.host import memory_bytes
from ganforge.seeds import forked_rng
from ganforge.source import CLASS_PREFIX, HOME, MODELS, ModelFile, built_in_modules, source_of
from ganforge.trust import import_model
from models_search.adapters.calls import construct, fit_labels, fit_latents, naming_the_shape, trial_run
from models_search.adapters.images import fit_input, fit_output
from models_search.layers import RewrittenConv
from models_search.layers.growth import Growing
from models_search.layers.initialization import initialize

# What a user's `forward(z, epoch)` is given outside training: later than any growth schedule.
_LAST_EPOCH = 1_000_000
# A size is suspect from this many times its default. Below that, measuring would only cost time.
_SUSPECT = 8
_FEWEST_PASSES, _MOST_PASSES, _TIMING_SECONDS = 3, 20, 0.2


def _find(name: str, flag: str, trust_source: bool) -> ModuleType:
    """Import the source that a name carries, else a built-in model."""
    if isinstance(name, ModelFile) and name.source:
        return import_model(name, name.source, flag, trust_source)
    # In ganforge's own folder, the path `models_search/dcgan.py` is one more name of a built-in model.
    if name.endswith(".py") and Path(name).resolve().parent == HOME / MODELS and Path(name).stem in models():
        name = Path(name).stem
    if name in models():
        return importlib.import_module(f"{MODELS}.{name}")
    if name.startswith(CLASS_PREFIX):
        raise UserError(f"{flag} {name} was a class, which this cache lacks. Give it again, from Python.")
    if name.endswith(".py"):
        raise UserError(f"{flag} {name}: there is no such file.")
    local = [file.stem for file in Path(MODELS).glob("*.py") if file.stem not in built_in_modules()]
    raise UserError(
        f"{flag} {name} is not a model.{suggestion(name, [*models(), *local])} Give a path to a .py "
        f"file, the name of one in ./models_search/, or one of {', '.join(models())}."
    )


def _suspect_sizes(spec: Spec, role: str) -> list[str]:
    """Name the settings that are far above their defaults, and that this network might read."""
    others = ("d_", "df_") if role == "generator" else ("g_", "gf_", "latent_")
    values, defaults = spec.flat() | {"img_size": max(spec.data.size)}, Spec().flat()
    return [
        f"--{name} {spec.value(name)}"
        for name in ("img_size", *NETWORK_SETTINGS)
        if type(values[name]) is int
        and values[name] >= _SUSPECT * (defaults[name] or 64)
        and not name.startswith(others)
    ]


def check_size(build: Callable[[], nn.Module], spec: Spec, role: str) -> None:
    """Refuse a network that memory cannot hold, by building it on the meta device, which allocates none."""
    if torch.get_default_device().type == "meta" or not (suspects := _suspect_sizes(spec, role)):
        return
    try:
        with torch.device("meta"), torch.random.fork_rng([]):
            needed: float = sum(p.numel() * p.element_size() for p in build().parameters())
    except Exception as error:  # Not every network builds there. A real mistake shows in the real build.
        needed = math.inf if "overflow" in str(error).lower() else 0
    # Even sampling holds the weights twice.
    if needed and 2 * needed >= (memory := memory_bytes()):
        raise UserError(
            f"The {role} is too large: its weights take {needed / 2**30:,.1f} GiB, several copies are "
            f"needed, and this machine has {memory / 2**30:,.1f} GiB. Lower {' or '.join(suspects)}."
        )


def _build(spec: Spec, name: str, flag: str, class_name: str) -> nn.Module:
    name = with_source(name)
    module = _find(name, flag, spec.run.trust_source)
    if not callable(make := getattr(module, class_name, None)):
        raise UserError(f"{flag} {name} defines no {class_name}(args). Choose another {flag}.")
    # The engine augments. TransGAN-style files would do it a second time unless they read "None".
    args = Namespace(**vars(spec.args()) | {"diff_aug": "None"} | (spec.networks.model_options or {}))
    label, own = f"{flag} {name}", source_of(name)

    def build() -> Any:
        if not own:
            return make(args)
        with naming_the_shape(label, spec.data, (TypeError, ValueError, AssertionError)):
            return construct(make, args, spec.networks.model_options or {}, label)

    check_size(build, spec, class_name.lower())
    try:
        network = build()
    except AttributeError as error:
        if error.obj is not args:
            raise
        raise UserError(
            f"{flag} {name} reads args.{error.name}, which is not a setting. "
            f"Give it with --model_options '{{{error.name}: VALUE}}'."
        ) from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{class_name}(args) of {name} gave a {type(network).__name__}, not an nn.Module.")
    if not own and any(spec.networks.grow_steps or ()) and not isinstance(network, Growing):
        raise UserError(f"{flag} {name} cannot grow. Leave out --grow_steps, or use {flag} shared_gan.")
    fit_labels(network, spec.data.n_classes, label, bool(own))
    initialize(network, spec.networks.init_type, spec.networks.init_gain)
    if _takes_epoch(network):
        network.register_forward_pre_hook(_pass_epoch)
    if own and class_name == "Generator":
        fit_latents(network, spec.networks.latent_dim, label)
        fit_output(network, spec.networks, spec.data.shape, label)
    elif own:
        fit_input(network)
    return network


def _takes_epoch(network: nn.Module) -> bool:
    return list(inspect.signature(network.forward).parameters)[1:2] == ["epoch"]


def _pass_epoch(network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (inputs[0], int(min(_epoch(network), _LAST_EPOCH)))


def _epoch(network: nn.Module) -> float:
    return getattr(network, "training_epoch", math.inf)


def build_generator(spec: Spec) -> nn.Module:
    """An initialised generator at full size, for `n_classes` classes: N×latent_dim to N×C×H×W."""
    return _build(spec, spec.networks.gen_model, "--gen_model", "Generator")


def build_discriminator(spec: Spec) -> nn.Module:
    """An initialised discriminator at full size, for `n_classes` classes: N×C×H×W to N×1."""
    return _build(spec, spec.networks.dis_model, "--dis_model", "Discriminator")


def set_epoch(network: nn.Module, epoch: float) -> None:
    """Tell a growing network, or one with `forward(z, epoch)`, how far training is. `inf` is the end."""
    vars(network)["training_epoch"] = epoch


def measure(generator: nn.Module, latent_dim: int) -> tuple[int, int]:
    """Parameters, and multiply-accumulates per full-size image, of the architecture as defined."""
    epoch = _epoch(generator)
    try:
        set_epoch(generator, math.inf)
        return measure_call(generator, lambda: trial_run(generator, latent_dim))
    finally:
        set_epoch(generator, epoch)


def measure_call(network: nn.Module, run: Callable[[], torch.Tensor]) -> tuple[int, int]:
    """Return what `measure` does, for any network. `run` calls it, and returns a batch of its output."""
    from torch.utils.flop_counter import FlopCounterMode

    rewritten = [layer for layer in network.modules() if isinstance(layer, RewrittenConv) and layer.rewrite]
    try:
        for layer in rewritten:
            layer.rewrite = False
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            count = len(run())
    finally:
        for layer in rewritten:
            layer.rewrite = True
    return sum(weight.numel() for weight in network.parameters()), counter.get_total_flops() // (2 * count)


def latency_ms(generator: GeneratorInterface) -> float:
    """Time a generator in eval mode on one image."""
    inputs = generator.inputs(range(1), seed=0)
    with forked_rng(generator.device):
        return quickest_ms(lambda: generator(inputs).cpu())


@torch.no_grad()
def quickest_ms(run: Callable[[], object]) -> float:
    """Time several passes of a network. Other work only adds time, so the quickest counts."""
    passes: list[float] = []
    while len(passes) < _FEWEST_PASSES or (len(passes) < _MOST_PASSES and sum(passes) < _TIMING_SECONDS):
        started = time.perf_counter()
        run()
        passes.append(time.perf_counter() - started)
    return 1000 * min(passes)
