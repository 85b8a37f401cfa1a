"""Describes AutoGAN's 373,248 generators, its three published ones, and SNGAN, which is one more."""

import statistics
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ganforge.config.descriptors import Family, Model, Network, Widths
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS, GENERATOR_SETTINGS
from ganforge.config.option import Values
from ganforge.config.space import Space, Tokens, Trial, baseline_recipe, choose, width
from ganforge.diagram import Box, Diagram, latent_box
from ganforge.size import Size
from models_search.families.stages import given_widths, with_widths

AUTOGAN: dict[str, tuple[int, ...]] = {
    "autogan_cifar10_a": (1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 3),
    "autogan_cifar10_b": (1, 0, 1, 1, 1, 0, 1, 1, 1, 1, 0, 1, 1, 3),
    "autogan_cifar10_c": (1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 3),
}
_CELL = {
    "conv": {"post": 0, "pre": 1},
    "norm": {"none": 0, "instance": 2, "batch": 1},
    "up": {"nearest": 1, "bilinear": 0, "deconv": 2},
    "shortcut": {"no": 0, "yes": 1},
}
_ARCH = Tokens(
    "cell",
    _CELL,
    _CELL | {"skip": {"none": 0, "cell1": 1}},
    _CELL | {"skip": {"none": 0, "cell2": 1, "cell1": 2, "both": 3}},
)


class CellSpec(NamedTuple):
    """One AutoGAN cell. `skips` lists the earlier cells that feed it, counted from 0."""

    pre_activation: bool
    norm: str
    up: str
    shortcut: bool
    skips: tuple[int, ...]


def autogan_cells(arch: Sequence[int] | None) -> list[CellSpec]:
    """Check AutoGAN's 14 integers, and decode them."""
    arch = _ARCH.checked(arch, "--arch", "shared_gan")
    return [
        CellSpec(
            pre_activation=conv == 1,
            norm=("none", "batch", "instance")[norm],
            up=("bilinear", "nearest", "deconv")[up],
            shortcut=shortcut == 1,
            # The highest bit is the earliest cell.
            skips=tuple(source for source in range(index) if mask >> (index - 1 - source) & 1),
        )
        for index, (conv, norm, up, shortcut, mask) in enumerate([(*arch[:4], 0), arch[4:9], arch[9:]])
    ]


class SpaceWithAutoGanBaseline(Space):
    """Gives a space AutoGAN-a as its baseline."""

    def baselines(self) -> dict[str, Values]:
        models = {"gen_model": "shared_gan", "dis_model": "shared_gan", "d_spectral_norm": True}
        return {"AutoGAN-a": models | baseline_recipe(self.settings) | {"arch": AUTOGAN["autogan_cifar10_a"]}}


class AutoGanSpace(SpaceWithAutoGanBaseline):
    """Searches AutoGAN's generators at several widths, against convolutional discriminators."""

    def generator(self, trial: Trial) -> Values:
        return {"gen_model": "shared_gan", "arch": _ARCH.suggest(trial)} | width(
            trial, "gf_dim", self.settings.g_widths
        )

    def discriminator(self, trial: Trial) -> Values:
        values = width(trial, "df_dim", self.settings.d_widths) | {"d_spectral_norm": True}
        block = choose(trial, "d_block", ("strided", "pooled", "residual", "autogan"))
        if block == "autogan":
            return values | {"dis_model": "shared_gan"}
        return values | {
            "dis_model": "conv_dis",
            "d_block": block,
            "d_extra_blocks": choose(trial, "d_extra_blocks", (0, 1)),
            "d_readout": choose(trial, "d_readout", ("flatten", "sum")),
        }

    def published(self) -> list[Values]:
        """AutoGAN's generators against the plainest discriminator. The baseline has AutoGAN's own."""
        plain: Values = {"d_block": "strided", "d_extra_blocks": 0, "d_readout": "flatten"}
        plain["df_dim"] = statistics.median_high(self.settings.d_widths)
        return [_ARCH.choices_of(genotype) | plain for genotype in AUTOGAN.values()]


def _autogan_generator(diagram: Diagram, args: Namespace) -> None:
    cells = autogan_cells(AUTOGAN.get(args.gen_model, args.arch))
    bottom = Size.of(args.img_size).over(8)
    before = latent_box(diagram, args, bottom, width=generator_widths(args)[0])
    exported: list[Box] = []
    for number, cell in enumerate(cells, 1):
        activation = "ReLU" if cell.norm == "none" else f"{cell.norm} norm, ReLU"
        first, second = (
            f"{activation}, {conv}" if cell.pre_activation else f"{conv}, {activation}"
            for conv in (f"{cell.up} ↑, conv 3×3", "conv 3×3")
        )
        joined = diagram.then(f"cell {number}: up to {bottom.times(2**number)}", first, style="resize")
        if cell.skips:
            joined = diagram.then("+", style="sum")
        for source in cell.skips:
            diagram.bypass(exported[source], joined, lane=number - 1 - source, style="skip")
        exported.append(joined)
        last = diagram.then(second)
        if cell.shortcut:
            last = diagram.then("+", style="sum")
            diagram.bypass(before, last, lane=-1, style="shortcut")
        before = last
    diagram.then("image", "batch norm, ReLU, conv 3×3, tanh", style="end")


def _autogan_discriminator(diagram: Diagram, args: Namespace) -> None:
    diagram.then("image", style="end")
    block, width = "ReLU, conv 3×3, ReLU, conv 3×3", f"{args.df_dim} wide"
    diagram.then(f"residual block 1, {width}", "conv 3×3, ReLU, conv 3×3, pool ↓", style="resize")
    diagram.then(f"residual block 2, {width}", f"{block}, pool ↓", style="resize")
    diagram.then(f"residual block 3, {width}", block)
    diagram.then(f"residual block 4, {width}", block)
    diagram.then("score", "ReLU, sum over positions, linear", style="end")


def generator_widths(args: Namespace) -> list[int]:
    """Return the first layer's width, and then each cell's in its middle and at its end."""
    return given_widths(args, [args.gf_dim] * 7)


def _generator(draw: Callable[[Diagram, Namespace], None] | None, *own: str) -> Network:
    reads = (*GENERATOR_SETTINGS, *_GROWTH, "bottom_width", *own)
    return Network(lambda args: with_widths(args, reads), draw, widths=Widths("gen_widths", generator_widths))


_GROWTH = ("grow_steps", "fade_in")
_DISCRIMINATOR = Network((*DISCRIMINATOR_SETTINGS, *_GROWTH), _autogan_discriminator)
_SNGAN_RECIPE = {"d_spectral_norm": True, "n_critic": 5, "init_type": "xavier_uniform"}

FAMILY = Family(
    models={
        "shared_gan": Model(_generator(_autogan_generator, "arch"), _DISCRIMINATOR, space="autogan"),
        **dict.fromkeys(AUTOGAN, Model(_generator(_autogan_generator), _DISCRIMINATOR)),
        "sngan": Model(_generator(None), _DISCRIMINATOR, _SNGAN_RECIPE),
    },
    spaces={"autogan": AutoGanSpace},
)
