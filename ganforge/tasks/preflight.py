"""Refuses what a run cannot do as asked, before it begins."""

from collections.abc import Mapping
from typing import Any

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.profiles import profile_names
from ganforge.config.resolve import explicit
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.seeds import seeded
from ganforge.storage.design import design, without_effect
from ganforge.tasks.registry import task_class
from ganforge.training.deepspeed_config import deepspeed_config
from ganforge.training.devices import pick_device
from ganforge.training.trackers import tracker_library
from models_search.layers.spectral import fold_spectral_norm
from models_search.registry import build_generator, latency_ms

# In the order in which they are measured.
LIMITS = {
    "max_params": "parameters",
    "max_macs": "multiply-accumulates an image",
    "max_latency": "ms of latency",
}
# Each design is timed once, or one that was just chosen to fit might be refused a moment later.
_LATENCIES: dict[str, float] = {}


def latency_of(spec: Spec) -> float:
    """Time an untrained generator on one image, in milliseconds. `spec` has its classes."""
    if spec.run.task != DEFAULT_TASK:
        raise UserError(f"--task {spec.run.task} takes no --max_latency. Give --max_macs.")
    device = pick_device(spec.machine)
    if (key := design(spec, classes=spec.data.n_classes, device=str(device))) not in _LATENCIES:
        with seeded(device, "latency"):
            network = build_generator(spec).to(device).eval()
        fold_spectral_norm(network)
        _LATENCIES[key] = latency_ms(GeneratorInterface(network, spec.networks.latent_dim, device))
    return _LATENCIES[key]


def over_limits(spec: Spec) -> str:
    """Say how the generator exceeds the `LIMITS`, if it does. `spec` has its classes."""
    if not any(spec.value(name) for name in LIMITS):
        return ""
    sizes = (*task_class(spec).measure(spec), latency_of(spec) if spec.value("max_latency") else 0)
    return ", and ".join(
        f"{round(size, 3):,} {unit}, which is over --{name} {limit:,.12g}"
        for (name, unit), size in zip(LIMITS.items(), sizes, strict=True)
        if (limit := spec.value(name)) and size > limit
    )


def check_recipe(flags: Mapping[str, Any], spec: Spec) -> None:
    """Refuse classes that the optimiser cannot learn, and a `--share_fakes` that the batches rule out."""
    is_new = not (spec.run.load_path or spec.run.init_from)
    if is_new and spec.optimizer.optimizer == "madam" and spec.data.has_classes:
        raise UserError(
            "--optimizer madam cannot move a weight from zero, where the classes' weights start, so it would "
            "learn no classes. Choose another optimiser."
        )
    steps = spec.steps
    if not spec.objective.share_fakes or steps.equal_batches or spec.run.task != DEFAULT_TASK:
        return
    # A recipe that comes with ganforge shares fakes where it can, and so demands nothing.
    typed = flags if flags.get("config") in ("auto", *profile_names()) else explicit(flags)
    if typed.get("share_fakes"):
        raise UserError(
            "--share_fakes gives the generator the discriminator's last batch of fakes, so it needs "
            f"--gen_batch_size {steps.dis_batch_size} and --g_accumulated_times 1. "
            "Give those, or leave out --share_fakes."
        )


def check_run(flags: Mapping[str, Any], spec: Spec) -> None:
    """Check a training command, and name those of its flags that have no effect."""
    if ignored := without_effect(flags, spec):
        log.info(f"No effect here: {', '.join(f'--{name}' for name in ignored)}.")
    spec.run.budget_seconds  # noqa: B018 (reading it refuses a mistake)
    if spec.machine.backend == "deepspeed":
        deepspeed_config(spec)
    if spec.run.tracker:
        tracker_library(spec.run.tracker)
    check_recipe(flags, spec)
    if spec.run.task == DEFAULT_TASK and spec.data.has_classes and any(spec.value(name) for name in LIMITS):
        spec = spec.replace(n_classes=len(open_dataset(spec.data).classes))
    if excess := over_limits(spec):
        raise UserError(
            f"The generator has {excess}. Raise the limit, lower --gf_dim, or let --config auto or "
            "ganforge search choose a new generator within it."
        )
