"""Scores that others have published. They are shown apart and never ranked with ours."""

from collections.abc import Sequence
from typing import NamedTuple

from ganforge.ranking.cells import Column
from ganforge.ranking.table import Table

TITLE = "Published figures (quoted, not reproduced)"
CAVEAT = (
    "Inception scores from each source's own protocol and full training. "
    "They cannot be compared with the measured tables."
)


class _DataSet(NamedTuple):
    title: str
    images: int
    side: int


_DATA_SETS = {"cifar10": _DataSet("CIFAR-10", 50_000, 32), "stl10": _DataSet("STL-10", 105_000, 48)}

# model, CIFAR-10 IS and FID, STL-10 IS and FID, source
_FIGURES = (
    ("MMD-AdversarialNAS", 9.62, 5.83, 11.60, 12.91, "MMD-AdversarialNAS README (six seeds: 6.11 ± 0.51)"),
    ("TransGAN", 9.02, 9.26, 10.43, 18.28, "MMD-AdversarialNAS README"),
    ("EAGAN", 8.81, 9.91, 10.44, 22.18, "the EAGAN paper's abstract"),
    ("AdversarialNAS", 8.74, 10.87, 9.63, 26.98, "MMD-AdversarialNAS README; the paper's abstract"),
    ("AutoGAN", 8.55, 12.42, 9.16, 31.01, "VITA-Group/AutoGAN README"),
    ("SNGAN, 50k real and 50k generated", 7.97, 16.77, 8.04, 39.56, "kwotsin/mimicry README"),
    ("SNGAN, 10k real and 5k generated", 8.22, 21.7, 9.10, 40.1, "VITA-Group/AutoGAN README"),
    ("WGAN-GP", 7.33, 22.29, 8.55, 43.01, "kwotsin/mimicry README"),
)


def columns(tables: Sequence[Table]) -> list[Column]:
    """Return the figures for the data sets that the tables are about, or nothing if there are none."""
    models, *scores, sources = map(list, zip(*_FIGURES, strict=True))
    figures = [
        Column(f"{known.title} {metric}", [f"{value:g}" for value in values], values, sign)
        for place, (name, known) in enumerate(_DATA_SETS.items())
        if any(_is_about(table, name) for table in tables)
        for (metric, sign), values in zip((("IS", -1), ("FID", 1)), scores[2 * place :], strict=False)
    ]
    return [Column("model", models), *figures, Column("source", sources)] if figures else []


def _is_about(table: Table, name: str) -> bool:
    """Say whether a row trained on that whole data set, in colour, at the size that papers use."""
    known = _DATA_SETS[name]
    # Upstream's statistics do not say how many images they came from, and the Inception Score uses none.
    return getattr(table.protocol, "num_reference", None) in (known.images, None, 0) and any(
        row.best.dataset == name
        and tuple(map(row.best.architecture.get, ("img_size", "channels"))) == (known.side, 3)
        for row in table.rows
    )
