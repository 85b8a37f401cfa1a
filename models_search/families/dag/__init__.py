"""Describes AdversarialNAS's and EAGAN's cells: small graphs with an operation on each edge."""

from argparse import Namespace
from collections.abc import Sequence

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS, GENERATOR_SETTINGS
from ganforge.config.option import Values
from ganforge.config.space import Space, Tokens, Trial, baseline_recipe, width
from ganforge.diagram import Box, Diagram, latent_box
from ganforge.errors import UserError
from ganforge.size import Size

ADVERSARIAL_NAS_G = (1, 1, 1, 0, 3, 3, 1, 1, 1, 0, 1, 3, 3, 3, 0, 1, 0, 3, 3, 0, 3)
EAGAN_G = (1, 1, 1, 0, 2, 3, 1, 1, 1, 0, 1, 3, 0, 5, 0, 1, 0, 3, 0, 0, 3)
EAGAN_D = (3, 0, 3, 0, 2, 0, 0, 1, 0, 3, 0, 1, -1, -1, 3, 0, 3, 0, 1, -1, -1)

_EDGE = {"none": 0, "identity": 1, "conv1": 2, "conv3": 3, "dilated3": 5, "conv5": 4, "dilated5": 6}
_UP = {"nearest": 0, "bilinear": 1, "deconv": 2}
_DOWN = {"average": 0, "max": 1, "conv3": 2, "dilated3": 4, "conv5": 3, "dilated5": 5}
_EDGES = {f"c{edge}": _EDGE for edge in range(5)}
_IDENTITY = _EDGE["identity"]

_GENERATOR = Tokens("g", *[{"up0": _UP, "up1": _UP} | _EDGES] * 3)
_KEEP = {"keep": -1}
_ANY_DISCRIMINATOR = Tokens("d", *[_EDGES | {"down0": _DOWN | _KEEP, "down1": _DOWN | _KEEP}] * 3)
# In a search the first cell always halves. A later one keeps its size if its first branch says so.
_HALVING = _EDGES | {"down0": _DOWN, "down1": _DOWN}
_DISCRIMINATOR = Tokens("d", _HALVING, *[_HALVING | {"down0": _DOWN | _KEEP}] * 2)


def _rows(tokens: Sequence[int]) -> list[list[int]]:
    return [list(tokens[start : start + 7]) for start in (0, 7, 14)]


def dag_generator_rows(arch: Sequence[int] | None) -> list[list[int]]:
    """Check a DAG generator's 21 integers, and cut them into rows of `up0 up1 c0..c4`."""
    rows = _rows(_GENERATOR.checked(arch, "--arch", "dag_gan"))
    for number, row in enumerate(rows, 1):
        for node, edges, names in (("n2", row[2:4], "c0 or c1"), ("output", row[4:], "c2, c3 or c4")):
            if not any(edges):
                raise UserError(f"--arch leaves cell {number}'s {node} with no input. Set {names} above 0.")
    return rows


def dag_discriminator_rows(arch: Sequence[int] | None) -> list[list[int]]:
    """Check a DAG discriminator's 21 integers, and cut them into rows of `c0..c4 down0 down1`."""
    rows = _rows(_ANY_DISCRIMINATOR.checked(arch, "--dis_arch", "dag_gan"))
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


class DagSpace(Space):
    """Searches both networks' cells. A node left without input gets an identity edge, so that all build."""

    def generator(self, trial: Trial) -> Values:
        rows = _rows(_GENERATOR.suggest(trial))
        for row in rows:
            if not any(row[2:4]):
                row[2] = _IDENTITY
            if not any(row[4:]):
                row[6] = _IDENTITY
        arch = [token for row in rows for token in row]
        return {"gen_model": "dag_gan", "arch": arch} | width(trial, "gf_dim", self.settings.g_widths)

    def discriminator(self, trial: Trial) -> Values:
        rows = _rows(_DISCRIMINATOR.suggest(trial))
        for row in rows:
            c0, c1, c2, c3, c4 = row[:5]
            if not (c1 or c4 or (c0 and (c2 or c3))):
                row[1] = _IDENTITY
            if row[5] == -1:
                row[6] = -1
        values = {"dis_model": "dag_gan", "dis_arch": [token for row in rows for token in row]}
        return values | {"d_spectral_norm": True} | width(trial, "df_dim", self.settings.d_widths)

    def published(self) -> list[Values]:
        any_second_branch = [
            0 if index % 7 == 6 and token == -1 else token for index, token in enumerate(EAGAN_D)
        ]
        discriminator = _DISCRIMINATOR.choices_of(any_second_branch)
        return [_GENERATOR.choices_of(genotype) | discriminator for genotype in (ADVERSARIAL_NAS_G, EAGAN_G)]

    def baselines(self) -> dict[str, Values]:
        models = {"gen_model": "dag_gan", "dis_model": "dag_gan", "d_spectral_norm": True}
        return {"EAGAN": models | baseline_recipe(self.settings) | {"arch": EAGAN_G, "dis_arch": EAGAN_D}}


_EDGE_LABELS = (None, "identity", "conv 1×1", "conv 3×3", "conv 5×5", "dilated 3×3", "dilated 5×5")
_UP_LABELS = ("nearest ↑", "bilinear ↑", "deconv ↑")
_DOWN_LABELS = ("average ↓", "max ↓", "3×3 ↓", "5×5 ↓", "dil. 3×3 ↓", "dil. 5×5 ↓", "keep size")


def _dag_generator(diagram: Diagram, args: Namespace) -> None:
    bottom = Size.of(args.img_size).over(8)
    latent_box(diagram, args, bottom, "; a third enters each cell")
    exported: list[Box] = []
    for number, (up0, up1, *edges) in enumerate(dag_generator_rows(args.arch), 1):
        c0, c1, c2, c3, c4 = (_EDGE_LABELS[edge] for edge in edges)
        x = diagram.then(f"cell {number}: up to {bottom.times(2**number)}", style="resize")
        n0, n1 = diagram.row(
            (-0.6, _UP_LABELS[up0], x if c0 or c2 else None), (0.6, _UP_LABELS[up1], x if c1 or c3 else None)
        )
        e2, e0, e1, e3 = diagram.row((-1.6, c2, n0), (-0.6, c0, n0), (0.6, c1, n1), (1.6, c3, n1))
        diagram.sums((0, [e0, e1]))
        n2 = diagram.boxes[-1]
        for source, earlier in enumerate(exported):
            diagram.bypass(earlier, n2, lane=number - 1 - source, style="skip")
        exported.append(n2)
        diagram.sums((0, [e2, e3, *diagram.row((0, c4, n2))]))
    diagram.then("image", "batch norm, ReLU, conv 3×3, tanh", style="end")


def _dag_discriminator(diagram: Diagram, args: Namespace) -> None:
    rows = dag_discriminator_rows(args.dis_arch or EAGAN_D)
    diagram.then("image", "conv 3×3", style="end")
    for number, (*edges, down0, down1) in enumerate(rows, 1):
        c0, c1, c2, c3, c4 = (_EDGE_LABELS[edge] for edge in edges)
        x = diagram.then(f"cell {number}, {args.df_dim} wide", style="resize")
        (n1,) = diagram.row((0, c0, x if c2 or c3 else None))
        e1, e2, e3, e4 = diagram.row((-1.6, c1, x), (-0.6, c2, n1), (0.6, c3, n1), (1.6, c4, x))
        n2, n3 = diagram.sums((-1.1, [e1, e2]), (1.1, [e3, e4]))
        diagram.sums((0, diagram.row((-1.1, _DOWN_LABELS[down0], n2), (1.1, _DOWN_LABELS[down1], n3))))
    diagram.then("score", "ReLU, sum over positions, linear", style="end")


_MODEL = Model(
    Network((*GENERATOR_SETTINGS, "bottom_width", "arch"), _dag_generator),
    Network((*DISCRIMINATOR_SETTINGS, "dis_arch"), _dag_discriminator),
    recipe={"d_spectral_norm": True, "n_critic": 5, "init_type": "xavier_uniform", "flip": True},
    space="dag",
)
FAMILY = Family({"dag_gan": _MODEL}, spaces={"dag": DagSpace})
