"""Refuses what a run cannot do as asked, before it begins."""

from collections.abc import Mapping
from typing import Any

import torch

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.profiles import profile_names
from ganforge.config.resolve import explicit
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.storage.design import without_effect
from ganforge.tasks.limits import LIMITS, over_limits
from ganforge.tasks.unconditional.checks import check_shapes
from ganforge.training.deepspeed_config import deepspeed_config
from ganforge.training.trackers import tracker_library
from models_search.registry import build_discriminator, build_generator

# Nearly every network takes squares whose side is a multiple of this.
_USUAL_FACTOR = 8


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


def check_images(spec: Spec) -> None:
    """Refuse networks that cannot take unusual images, before the images are read and scored."""
    data = spec.data
    if spec.run.task != DEFAULT_TASK or (data.is_opaque_square and data.size.divides_by(_USUAL_FACTOR)):
        return
    spec = _with_classes(spec)
    with torch.random.fork_rng(devices=[]):
        generator = GeneratorInterface(build_generator(spec), spec.networks.latent_dim)
        check_shapes(generator, build_discriminator(spec), spec)


def _with_classes(spec: Spec) -> Spec:
    return spec.replace(n_classes=len(open_dataset(spec.data).classes)) if spec.data.has_classes else spec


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
    check_images(spec)
    if spec.run.task == DEFAULT_TASK and any(spec.value(name) for name in LIMITS):
        spec = _with_classes(spec)
    if excess := over_limits(spec, choosing=False):
        raise UserError(
            f"The generator has {excess}. Raise the limit, lower --gf_dim, or let --config auto or "
            "ganforge search choose a new generator within it."
        )
