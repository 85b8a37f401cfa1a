"""Published genotypes, and the checks that any genotype must pass. Nothing here imports torch."""

from collections.abc import Sequence
from typing import NamedTuple

from ganforge.errors import UserError

AUTOGAN: dict[str, tuple[int, ...]] = {
    "autogan_cifar10_a": (1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 3),
    "autogan_cifar10_b": (1, 0, 1, 1, 1, 0, 1, 1, 1, 1, 0, 1, 1, 3),
    "autogan_cifar10_c": (1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 3),
}
ADVERSARIAL_NAS_G = (1, 1, 1, 0, 3, 3, 1, 1, 1, 0, 1, 3, 3, 3, 0, 1, 0, 3, 3, 0, 3)
EAGAN_G = (1, 1, 1, 0, 2, 3, 1, 1, 1, 0, 1, 3, 0, 5, 0, 1, 0, 3, 0, 0, 3)
EAGAN_D = (3, 0, 3, 0, 2, 0, 0, 1, 0, 3, 0, 1, -1, -1, 3, 0, 3, 0, 1, -1, -1)

# Each position of a genotype, with the values that it takes.
Tokens = Sequence[tuple[str, range]]
_CELL = (("conv", range(2)), ("norm", range(3)), ("up", range(3)), ("shortcut", range(2)))
_EDGES = tuple((f"c{edge}", range(7)) for edge in range(5))


def _per_cell(*cells: Tokens) -> Tokens:
    return [(f"cell {n}'s {name}", values) for n, cell in enumerate(cells, 1) for name, values in cell]


_AUTOGAN_TOKENS = _per_cell(_CELL, [*_CELL, ("skip", range(2))], [*_CELL, ("skip", range(4))])
_DAG_G_TOKENS = _per_cell(*[[("up0", range(3)), ("up1", range(3)), *_EDGES]] * 3)
_DAG_D_TOKENS = _per_cell(*[[*_EDGES, ("down0", range(-1, 6)), ("down1", range(-1, 6))]] * 3)


class CellSpec(NamedTuple):
    """One AutoGAN cell. `skips` lists the earlier cells that feed it, counted from 0."""

    pre_activation: bool
    norm: str
    up: str
    shortcut: bool
    skips: tuple[int, ...]


def _checked(arch: Sequence[int] | None, tokens: Tokens, flag: str, model: str) -> tuple[int, ...]:
    if arch is None or len(arch) != len(tokens):
        given = "none was given" if arch is None else f"it has {len(arch)}"
        raise UserError(
            f"{model} needs {flag} with {len(tokens)} integers, or a genotype file, and {given}. "
            "A fixed model, such as --gen_model autogan_cifar10_a, needs no genotype."
        )
    for position, (value, (name, values)) in enumerate(zip(arch, tokens, strict=True), 1):
        if value not in values:
            raise UserError(
                f"{flag} has {value!r} at position {position}, {name}, "
                f"which takes {values[0]} to {values[-1]}."
            )
    return tuple(int(value) for value in arch)


def autogan_cells(arch: Sequence[int] | None) -> list[CellSpec]:
    """Check AutoGAN's 14 integers, and decode them."""
    arch = _checked(arch, _AUTOGAN_TOKENS, "--arch", "shared_gan")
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


def dag_generator_rows(arch: Sequence[int] | None) -> list[tuple[int, ...]]:
    """Check a DAG generator's 21 integers, and cut them into rows of `up0 up1 c0..c4`."""
    arch = _checked(arch, _DAG_G_TOKENS, "--arch", "dag_gan")
    rows = [arch[:7], arch[7:14], arch[14:]]
    for number, row in enumerate(rows, 1):
        for node, edges, names in (("n2", row[2:4], "c0 or c1"), ("output", row[4:], "c2, c3 or c4")):
            if not any(edges):
                raise UserError(f"--arch leaves cell {number}'s {node} with no input. Set {names} above 0.")
    return rows


def dag_discriminator_rows(arch: Sequence[int] | None) -> list[tuple[int, ...]]:
    """Check a DAG discriminator's 21 integers, and cut them into rows of `c0..c4 down0 down1`."""
    arch = _checked(arch, _DAG_D_TOKENS, "--dis_arch", "dag_gan")
    rows = [arch[:7], arch[7:14], arch[14:]]
    for number, (c0, c1, c2, c3, c4, down0, down1) in enumerate(rows, 1):
        if not (c1 or c4 or (c0 and (c2 or c3))):
            raise UserError(
                f"--dis_arch has no path through cell {number}. Set c1, c4, or c0 with c2 or c3, above 0."
            )
        if (down0 == -1) != (down1 == -1):
            raise UserError(
                f"--dis_arch halves only one branch of cell {number}. "
                "Set both down0 and down1 to -1, or neither."
            )
    return rows
