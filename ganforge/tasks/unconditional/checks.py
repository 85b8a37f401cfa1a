"""Refuses networks and batches that the recipe cannot train, before the first step."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.metrics.isolation import isolated
from ganforge.world import World
from models_search.adapters.calls import inspecting, naming_the_shape


def check_styles(generator: GeneratorInterface, spec: Spec) -> None:
    """Check that the generator has styles, if the recipe uses them."""
    name = spec.networks.gen_model
    fixes = ["take path_length out of --regularizers"] * ("path_length" in spec.objective.penalties())
    if spec.objective.style_mixing or "style_mixing" in (spec.steps.schedule or {}):
        fixes.append("set --style_mixing 0")
    if fixes and not generator.num_styles:
        raise UserError(
            f"--gen_model {name} has no per-layer styles. Choose one that has, or {' and '.join(fixes)}."
        )


def _score_two(discriminator: nn.Module, spec: Spec) -> Any:
    """Return the discriminator's output for two blank images."""
    with inspecting(discriminator) as device:
        images = torch.zeros(2, *spec.data.shape, device=device)
        label = {"label": images.new_zeros(2, dtype=torch.long)} if spec.data.n_classes else {}
        return discriminator(images, **label)


def check_shapes(generator: GeneratorInterface, discriminator: nn.Module, spec: Spec) -> None:
    """Check that the generator draws images like the data's, and that the discriminator takes them."""
    data, networks = spec.data, spec.networks
    with naming_the_shape(f"--gen_model {networks.gen_model}", data), torch.no_grad():
        generator.network.eval()
        channels, *size = generator(generator.inputs(range(2), seed=0)).shape[1:]
    if (channels, *size) != data.shape:
        raise UserError(
            f"--gen_model {networks.gen_model} makes images of shape {(channels, *size)}, but the data has "
            f"--channels {data.channels} and --img_size {data.img_size}."
        )
    if not data.is_opaque_square:
        with naming_the_shape(f"--dis_model {networks.dis_model}", data):
            _score_two(discriminator, spec)


def check_scores(discriminator: nn.Module, spec: Spec) -> None:
    """Check that the discriminator gives several values for each image, if the loss compares vectors."""
    loss = spec.objective.loss
    if spec.objective.loss_traits.outputs == 1:
        return
    found = _score_two(discriminator, spec)
    if any(output[0].numel() == 1 for output in ([found] if isinstance(found, Tensor) else found)):
        raise UserError(
            f"--loss {loss} needs several outputs for each image, and --dis_model "
            f"{spec.networks.dis_model} gives one. Choose one that takes --d_outputs, and set that above 1."
        )


def _normalizes_single_values(
    network: nn.Module, run_two: Callable[[], object], device: torch.device
) -> bool:
    """Say whether a batch norm sees one value for each image and channel, which has no variance alone."""
    seen: list[bool] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: seen.append(given[0][:, 0].numel() <= 2))
        for layer in network.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
    ]
    if hooks:
        with isolated(device):
            run_two()
    for hook in hooks:
        hook.remove()
    return any(seen)


def check_batches(
    generator: GeneratorInterface, discriminator: nn.Module, sizes: dict[str, int], spec: Spec, world: World
) -> None:
    """Refuse one image to a process where something compares a batch's images. `sizes` is by setting."""
    objective, reasons = spec.objective, {}
    if "mode_seeking" in objective.penalties():
        reasons["gen_batch_size"] = "Mode seeking, as in --loss wgangp-mode, compares a batch's halves"
    if objective.loss_traits.outputs > 1:
        reasons |= dict.fromkeys(sizes, f"--loss {objective.loss} compares the images within a batch")
    trials = {
        "gen_model": (generator.network, lambda: generator(generator.inputs(range(2), seed=0))),
        "dis_model": (discriminator, lambda: _score_two(discriminator, spec)),
    }
    if min(sizes.values()) < 2 and not (spec.machine.sync_bn and world.size > 1):
        for flag, (network, run_two) in trials.items():
            if _normalizes_single_values(network, run_two, world.device):
                reasons |= dict.fromkeys(
                    sizes, f"--{flag} {spec.value(flag)} has batch norm over single values"
                )
    for setting, reason in reasons.items():
        if sizes[setting] < 2:
            least = math.ceil(2 * world.size / (spec.machine.batch_nodes or 1))
            raise UserError(f"{reason}. Raise --{setting} to at least {least}.")
