"""Describes R3GAN."""

from argparse import Namespace

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.option import Values
from ganforge.diagram import Diagram
from ganforge.size import Size
from models_search.families.stages import taper_reads, tapered_stages

_BLOCKS = "2 × residual (1×1, grouped 3×3, 1×1)"


def _generator(diagram: Diagram, args: Namespace) -> None:
    (size, width), *later = tapered_stages(args, args.gf_dim, "r3gan")
    diagram.then("latent, linear", f"{args.latent_dim} → scales of a learned tensor", style="end")
    diagram.then(f"{size}×{width}", _BLOCKS)
    for size, width in later:
        diagram.then(f"bilinear ↑ {size}×{width}", _BLOCKS, style="resize")
    diagram.then("image", "conv 1×1", style="end")


def _discriminator(diagram: Diagram, args: Namespace) -> None:
    (size, width), *later = reversed(tapered_stages(args, args.df_dim, "r3gan"))
    diagram.then("image", "conv 1×1", style="end")
    diagram.then(f"{size}×{width}", _BLOCKS)
    for size, width in later:
        diagram.then(f"bilinear ↓ {size}×{width}", _BLOCKS, style="resize")
    diagram.then("score", f"depthwise {size}, linear", style="end")


def _recipe(chosen: Values) -> Values:
    """Return where the paper's schedules start. Its γ, for 32 and 64 px, is scaled by area to other sizes."""
    side = Size.of(chosen["img_size"]).pixels ** 0.5
    gamma = 0.05 * (side / 32) ** 2 if side <= 32 else 2 * (side / 64) ** 2
    return {"loss": "r3gan", "r1_gamma": gamma, "latent_dim": 64, "flip": True, "ema_warmup": 0.05}


_GENERATOR = Network(lambda args: ["gf_dim", *taper_reads(args)], _generator)
_DISCRIMINATOR = Network(lambda args: ["df_dim", "d_outputs", *taper_reads(args)], _discriminator)
FAMILY = Family({"r3gan": Model(_GENERATOR, _DISCRIMINATOR, _recipe)})
