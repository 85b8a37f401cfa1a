"""Refuses networks and batches that the recipe cannot train, before the first step."""

import torch
from torch import Tensor, nn

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.objectives.losses import LOSSES
from ganforge.world import World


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


@torch.no_grad()
def check_scores(discriminator: nn.Module, spec: Spec, device: torch.device) -> None:
    """Check that the discriminator gives several values for each image, if the loss compares vectors."""
    loss, data = spec.objective.loss, spec.data
    if LOSSES[loss].outputs == 1:
        return
    found = discriminator.eval()(torch.zeros(2, data.channels, data.img_size, data.img_size, device=device))
    discriminator.train()
    if any(output[0].numel() == 1 for output in ([found] if isinstance(found, Tensor) else found)):
        raise UserError(
            f"--loss {loss} needs several outputs for each image, and --dis_model "
            f"{spec.networks.dis_model} gives one. Choose one that takes --d_outputs, and set that above 1."
        )


def check_batches(networks: dict[str, nn.Module], sizes: dict[str, int], spec: Spec, world: World) -> None:
    """Refuse one image to a process where something compares a batch's images. `sizes` is by setting."""
    objective, reasons = spec.objective, {}
    if "mode_seeking" in objective.penalties():
        reasons["gen_batch_size"] = "Mode seeking, as in --loss wgangp-mode, compares a batch's halves"
    if LOSSES[objective.loss].outputs > 1:
        reasons |= dict.fromkeys(sizes, f"--loss {objective.loss} compares the images within a batch")
    for name, network in networks.items():
        has_batch_norm = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in network.modules())
        if has_batch_norm and not (spec.machine.sync_bn and world.size > 1):
            reasons |= dict.fromkeys(sizes, f"--{name}_model {spec.value(f'{name}_model')} has batch norm")
    for setting, reason in reasons.items():
        if sizes[setting] < 2:
            raise UserError(f"{reason}. Raise --{setting} to at least {2 * world.local_size}.")
