"""Diagrams of the built-in networks, drawn from their settings alone."""

import contextlib
import dataclasses
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from ganforge.config.settings import Settings
from ganforge.errors import UserError
from ganforge.leaderboard.diagram import Box, Diagram
from models_search import genotypes

Drawer = Callable[[Diagram, Settings], None]

_MOST_REPEATS = 12
_EDGES = (None, "identity", "conv 1×1", "conv 3×3", "conv 5×5", "dilated 3×3", "dilated 5×5")
_UPS = ("nearest ↑", "bilinear ↑", "deconv ↑")
_DOWNS = ("average ↓", "max ↓", "3×3 ↓", "5×5 ↓", "dil. 3×3 ↓", "dil. 5×5 ↓", "keep size")


def diagrams(architecture: Mapping[str, Any]) -> list[Diagram]:
    """The generator's and the discriminator's, where `architecture` names them; one box for other tasks."""
    if (task := architecture.get("task")) not in (None, "unconditional"):
        return [_plain("Networks", str(task), architecture)]
    roles = (("Generator", "gen_model", _GENERATORS), ("Discriminator", "dis_model", _DISCRIMINATORS))
    return [
        _draw(role, str(architecture[key]), drawers, architecture)
        for role, key, drawers in roles
        if architecture.get(key)
    ]


def _draw(role: str, model: str, drawers: Mapping[str, Drawer], architecture: Mapping[str, Any]) -> Diagram:
    known = {field.name for field in dataclasses.fields(Settings)}
    given = {key: value for key, value in architecture.items() if value is not None}
    # The settings come from a file. Those that describe no network get the plain box too.
    with contextlib.suppress(UserError, LookupError, TypeError, ValueError, ArithmeticError):
        diagram = Diagram(f"{role}: {model}")
        drawers[model](diagram, Settings(**{key: given[key] for key in given.keys() & known}))
        return diagram

    others = ("d_", "df_", "dis_") if role == "Generator" else ("g_", "gf_", "gen_", "arch", "latent_")
    return _plain(role, model, {key: value for key, value in given.items() if not key.startswith(others)})


def _plain(role: str, model: str, settings: Mapping[str, Any]) -> Diagram:
    listed = [f"{key} {value}" for key, value in settings.items() if value not in (None, model)]
    diagram = Diagram(f"{role}: {model}")
    diagram.then(*(line for text in (model, *listed[:24]) for line in textwrap.wrap(text, 42, max_lines=3)))
    return diagram


def _stem(diagram: Diagram, settings: Settings, note: str = "") -> Box:
    side = settings.bottom_width
    shape = f"{settings.latent_dim} → {side}×{side}×{settings.gf_dim}"
    return diagram.then("latent, linear", shape + note, style="end")


def _autogan_generator(diagram: Diagram, settings: Settings) -> None:
    cells = genotypes.autogan_cells(genotypes.AUTOGAN.get(settings.gen_model, settings.arch))
    before = _stem(diagram, settings)
    exported: list[Box] = []
    for number, cell in enumerate(cells, 1):
        activation = "ReLU" if cell.norm == "none" else f"{cell.norm} norm, ReLU"
        first, second = (
            f"{activation}, {conv}" if cell.pre_activation else f"{conv}, {activation}"
            for conv in (f"{cell.up} ↑, conv 3×3", "conv 3×3")
        )
        side = settings.bottom_width << number
        joined = diagram.then(f"cell {number}: up to {side}×{side}", first, style="resize")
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


def _autogan_discriminator(diagram: Diagram, settings: Settings) -> None:
    diagram.then("image", style="end")
    block, width = "ReLU, conv 3×3, ReLU, conv 3×3", f"{settings.df_dim} wide"
    diagram.then(f"residual block 1, {width}", "conv 3×3, ReLU, conv 3×3, pool ↓", style="resize")
    diagram.then(f"residual block 2, {width}", f"{block}, pool ↓", style="resize")
    diagram.then(f"residual block 3, {width}", block)
    diagram.then(f"residual block 4, {width}", block)
    diagram.then("score", "ReLU, sum over positions, linear", style="end")


def _conv_discriminator(diagram: Diagram, settings: Settings) -> None:
    residual = " + shortcut" if settings.d_block == "residual" else ""
    halve = "conv 4×4, stride 2 ↓" if settings.d_block == "strided" else "conv 3×3, pool ↓"
    side, stage = settings.img_size, 0
    diagram.then(f"image, {side}×{side}", style="end")
    while side >= 8 and side % 2 == 0:
        side, width, stage = side // 2, settings.df_dim << min(stage, 3), stage + 1
        diagram.then(f"stage {stage}: {side}×{side}×{width}", f"{halve}, LeakyReLU{residual}", style="resize")
    for number in range(1, min(settings.d_extra_blocks, _MOST_REPEATS) + 1):
        diagram.then(f"extra block {number} of {settings.d_extra_blocks}", f"conv 3×3, LeakyReLU{residual}")
    readout = "sum over positions" if settings.d_readout == "sum" else "flatten"
    diagram.then("score", f"{readout}, linear", style="end")


def _dag_generator(diagram: Diagram, settings: Settings) -> None:
    _stem(diagram, settings, "; a third enters each cell")
    exported: list[Box] = []
    for number, (up0, up1, *edges) in enumerate(genotypes.dag_generator_rows(settings.arch), 1):
        c0, c1, c2, c3, c4 = (_EDGES[edge] for edge in edges)
        side = settings.bottom_width << number
        x = diagram.then(f"cell {number}: up to {side}×{side}", style="resize")
        n0, n1 = diagram.row(
            (-0.6, _UPS[up0], x if c0 or c2 else None), (0.6, _UPS[up1], x if c1 or c3 else None)
        )
        e2, e0, e1, e3 = diagram.row((-1.6, c2, n0), (-0.6, c0, n0), (0.6, c1, n1), (1.6, c3, n1))
        diagram.sums((0, [e0, e1]))
        n2 = diagram.boxes[-1]
        for source, earlier in enumerate(exported):
            diagram.bypass(earlier, n2, lane=number - 1 - source, style="skip")
        exported.append(n2)
        diagram.sums((0, [e2, e3, *diagram.row((0, c4, n2))]))
    diagram.then("image", "batch norm, ReLU, conv 3×3, tanh", style="end")


def _dag_discriminator(diagram: Diagram, settings: Settings) -> None:
    rows = genotypes.dag_discriminator_rows(settings.dis_arch or genotypes.EAGAN_D)
    diagram.then("image", "conv 3×3", style="end")
    for number, (*edges, down0, down1) in enumerate(rows, 1):
        c0, c1, c2, c3, c4 = (_EDGES[edge] for edge in edges)
        x = diagram.then(f"cell {number}, {settings.df_dim} wide", style="resize")
        (n1,) = diagram.row((0, c0, x if c2 or c3 else None))
        e1, e2, e3, e4 = diagram.row((-1.6, c1, x), (-0.6, c2, n1), (0.6, c3, n1), (1.6, c4, x))
        n2, n3 = diagram.sums((-1.1, [e1, e2]), (1.1, [e3, e4]))
        diagram.sums((0, diagram.row((-1.1, _DOWNS[down0], n2), (1.1, _DOWNS[down1], n3))))
    diagram.then("score", "ReLU, sum over positions, linear", style="end")


def _transformer_generator(diagram: Diagram, settings: Settings) -> None:
    _stem(diagram, settings)
    side, width = settings.bottom_width, settings.gf_dim
    for stage, depth in enumerate(str(settings.g_depth).split(",")[:_MOST_REPEATS]):
        if stage:
            side, width = side * 2, width // 4
            diagram.then("pixel shuffle ↑", style="resize")
        window = settings.g_window_size
        reach = f"{window}×{window} windows" if side > settings.window_above else "global"
        diagram.then(
            f"stage {stage + 1}: {side}×{side} tokens, {width} wide",
            f"{int(depth)} × (attention, MLP ×{settings.g_mlp})",
            f"{settings.g_heads} heads, {reach}, norm {settings.g_norm}",
        )
    diagram.then("image", "conv 1×1", style="end")


def _transformer_discriminator(diagram: Diagram, settings: Settings) -> None:
    patch, width = settings.patch_size, settings.df_dim
    blocks = f"{settings.d_depth} × (attention, MLP ×{settings.d_mlp})"
    detail = f"{settings.d_heads} heads, norm {settings.d_norm}"
    diagram.then("image", style="end")
    diagram.then(f"{patch}×{patch} patches, {width * 3 // 4} wide", blocks, detail)
    diagram.then("pool ↓", f"join {2 * patch}×{2 * patch} patches, {width // 4} wide", style="resize")
    diagram.then(f"{width} wide", blocks, detail)
    diagram.then("score", "class token, one block, linear", style="end")


_GENERATORS: dict[str, Drawer] = {
    **dict.fromkeys(("shared_gan", *genotypes.AUTOGAN), _autogan_generator),
    "dag_gan": _dag_generator,
    "ViT_custom_rp": _transformer_generator,
}
_DISCRIMINATORS: dict[str, Drawer] = {
    **dict.fromkeys(("shared_gan", *genotypes.AUTOGAN), _autogan_discriminator),
    "conv_dis": _conv_discriminator,
    "dag_gan": _dag_discriminator,
    "ViT_custom_scale2_rp_noise": _transformer_discriminator,
}
