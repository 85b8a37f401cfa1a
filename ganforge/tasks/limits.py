"""A generator's cost, and whether `--max_params`, `--max_macs` and `--max_latency` allow it."""

import math
from typing import NamedTuple

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.seeds import seeded
from ganforge.storage.design import design
from ganforge.tasks.registry import task_class
from ganforge.training.devices import pick_device
from models_search.layers.spectral import fold_spectral_norm
from models_search.registry import build_generator, latency_ms

# In the order of `GeneratorCost`.
LIMITS = {
    "max_params": "parameters",
    "max_macs": "multiply-accumulates an image",
    "max_latency": "ms of latency",
}
# A timing is never the same twice, so a design is chosen only if it is this many times too quick.
_LATENCY_MARGIN = 1.1
# Each design is timed once, or one that was just chosen to fit might be refused a moment later.
_LATENCIES: dict[str, float] = {}


class GeneratorCost(NamedTuple):
    """Holds a generator's parameters, multiply-accumulates and latency, or their limits."""

    params: float = math.inf
    macs: float = math.inf
    latency_ms: float = math.inf

    def is_within(self, limits: "GeneratorCost") -> bool:
        return all(own <= limit for own, limit in zip(self, limits, strict=True))


def limits_of(spec: Spec, choosing: bool = False) -> GeneratorCost:
    """Return the limits that the settings give. Those for `choosing` a design leave some time to spare."""
    limits = GeneratorCost(*(spec.value(name) or math.inf for name in LIMITS))
    if spec.value("max_latency") and spec.run.task != DEFAULT_TASK:
        raise UserError(f"--task {spec.run.task} takes no --max_latency. Give --max_macs.")
    return limits._replace(latency_ms=limits.latency_ms / _LATENCY_MARGIN) if choosing else limits


def describe_limits(spec: Spec) -> str:
    return " and ".join(f"--{name} {limit:,.12g}" for name in LIMITS if (limit := spec.value(name)))


def latency_of(spec: Spec) -> float:
    """Time an untrained generator on one image, in milliseconds. `spec` has its classes."""
    device = pick_device(spec.machine)
    if (key := design(spec, classes=spec.data.n_classes, device=str(device))) not in _LATENCIES:
        with seeded(device, "latency"):
            network = build_generator(spec).to(device).eval()
        fold_spectral_norm(network)
        _LATENCIES[key] = latency_ms(GeneratorInterface(network, spec.networks.latent_dim, device))
    return _LATENCIES[key]


def over_limits(spec: Spec, choosing: bool = True) -> str:
    """Say how the generator exceeds its limits, if it does. `spec` has its classes."""
    if (limits := limits_of(spec, choosing)) == GeneratorCost():
        return ""
    cost = (*task_class(spec).measure(spec), latency_of(spec) if limits.latency_ms < math.inf else 0)
    return ", and ".join(
        f"{round(size, 3):,} {unit}, which is {'over' if size > spec.value(name) else 'too near'} "
        f"--{name} {spec.value(name):,.12g}"
        for (name, unit), size, limit in zip(LIMITS.items(), cost, limits, strict=True)
        if size > limit
    )
