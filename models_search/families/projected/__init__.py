"""Describes the projected discriminator: small heads on a frozen, pretrained network (Sauer et al. 2021)."""

from argparse import Namespace
from dataclasses import dataclass

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.option import Group, names, option
from ganforge.diagram import Diagram
from ganforge.errors import UserError

BACKBONE = "resnet18"
# The channels that each of its layers gives, from the stem on, and the stride that it has by then.
LAYERS = ((64, 4), (64, 4), (128, 8), (256, 16), (512, 32))


@dataclass(frozen=True)
class ProjectedSettings(Group):
    """The projected discriminator, whose heads are --df_dim wide"""

    role = "networks"
    backbone_layers: tuple[int, ...] = option((0, 1, 2), "ResNet-18's layers that get a head: 0 (stem) to 4")
    backbone_blocks: int = option(1, "residual blocks that run in each layer, of its two", least=1, most=2)
    backbone_size: int | None = option(
        None, "shorter side of the backbone's input (default: the image's)", least=8
    )
    backbone_weights: str | None = option(None, "ResNet-18's weights, in place of the download", path=True)
    pixel_dim: int = option(8, "width of the branch that reads the pixels; 0 leaves it out", least=0)


def head_layers(args: Namespace) -> list[int]:
    if not set(args.backbone_layers) <= set(range(len(LAYERS))):
        raise UserError(f"--backbone_layers takes numbers from 0 to {len(LAYERS) - 1}.")
    return sorted(set(args.backbone_layers))


def _draw(diagram: Diagram, args: Namespace) -> None:
    image = diagram.then("image", style="end")
    for layer in head_layers(args):
        name = f"layer {layer}" if layer else "stem"
        diagram.then(f"frozen ResNet-18, up to its {name}", f"a head, {args.df_dim} wide", style="resize")
    scores = diagram.then("maps of scores", *["also from the pixels"] * bool(args.pixel_dim), style="end")
    if args.pixel_dim:
        diagram.bypass(image, scores, lane=1, style="shortcut")


_READS = ("df_dim", "d_spectral_norm", *names(ProjectedSettings))
_NETWORK = Network(_READS, _draw, backbone=lambda args: BACKBONE)
FAMILY = Family({"projected": Model(discriminator=_NETWORK)}, options=(ProjectedSettings,))
