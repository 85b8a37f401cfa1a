"""Describes R3GAN."""

from argparse import Namespace

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.option import Values
from ganforge.diagram import Diagram
from models_search.families.stages import taper_reads, tapered_stages

_BLOCKS = "2 × residual (1×1, grouped 3×3, 1×1)"


def _generator(diagram: Diagram, args: Namespace) -> None:
    (side, width), *later = tapered_stages(args, args.gf_dim, "r3gan")
    diagram.then("latent, linear", f"{args.latent_dim} → scales of a learned tensor", style="end")
    diagram.then(f"{side}×{side}×{width}", _BLOCKS)
    for side, width in later:
        diagram.then(f"bilinear ↑ {side}×{side}×{width}", _BLOCKS, style="resize")
    diagram.then("image", "conv 1×1", style="end")


def _discriminator(diagram: Diagram, args: Namespace) -> None:
    (side, width), *later = reversed(tapered_stages(args, args.df_dim, "r3gan"))
    diagram.then("image", "conv 1×1", style="end")
    diagram.then(f"{side}×{side}×{width}", _BLOCKS)
    for side, width in later:
        diagram.then(f"bilinear ↓ {side}×{side}×{width}", _BLOCKS, style="resize")
    diagram.then("score", f"depthwise {side}×{side}, linear", style="end")


def _recipe(chosen: Values) -> Values:
    """Return where the paper's schedules start. Its γ, for 32 and 64 px, is scaled by area to other sizes."""
    size = chosen["img_size"]
    gamma = 0.05 * (size / 32) ** 2 if size <= 32 else 2 * (size / 64) ** 2
    return {"loss": "r3gan", "r1_gamma": gamma, "latent_dim": 64, "flip": True, "ema_warmup": 0.05}


_GENERATOR = Network(lambda args: ["gf_dim", *taper_reads(args)], _generator)
_DISCRIMINATOR = Network(lambda args: ["df_dim", "d_outputs", *taper_reads(args)], _discriminator)
FAMILY = Family({"r3gan": Model(_GENERATOR, _DISCRIMINATOR, _recipe)})
