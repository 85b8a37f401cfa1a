"""What a reader should know before trusting a table: unequal compute, unlike designs, judges at odds."""

import dataclasses
import itertools
import json
from collections import Counter, defaultdict
from typing import Any

from ganforge.config.option import without
from ganforge.ranking.cells import COMPUTE
from ganforge.ranking.table import Row, Table
from ganforge.ranking.verdict import MOST_PAIRED_ROWS, beaten, sentences
from ganforge.storage.results import SCORE_SIGNS

_TOLERANCE = 1.1
_MOST_NAMED_PAIRS = 5


def findings(table: Table) -> list[str]:
    """Return the sentences under a table: its cautions, then each row's verdict against the next."""
    return [*cautions(table), *sentences(table)]


def cautions(table: Table) -> list[str]:
    """A judge's table has none, since they stand under the table of the same runs."""
    if table.only_judged:
        return []
    judged = (_on_judge(table, judge) for judge in table.judges)
    return list(filter(None, [_on_unread(table.unread), compute_warning(table), *judged]))


def _on_unread(files: int) -> str | None:
    if not files:
        return None
    return (
        f"Warning: {files} result file{'s' * (files > 1)} could not be read, so rows or seeds may be missing."
    )


def compute_warning(table: Table) -> str | None:
    """Warn where rows differ in compute by more than a tenth.

    Equal FLOPs or equal time is equal compute. Where FLOPs were not counted, every measure must be equal.
    """
    equal, unequal, extremes = [], [], []
    for measure in COMPUTE:
        known = [(amount, row.name) for row in table.rows if (amount := row.cost(measure.attribute))]
        if len(known) < 2:
            continue
        (least, poorest), (most, richest) = min(known), max(known)
        if most > _TOLERANCE * least:
            unequal.append(measure.heading)
            extremes.append(f"{richest} had {most / least:,.2f} times the {measure.heading} of {poorest}")
        elif len(known) == sum(any(row.cost(each.attribute) for each in COMPUTE) for row in table.rows):
            equal.append(measure.heading)
    if not unequal or "FLOPs" in equal or ("time" in equal and "FLOPs" in unequal):
        return None
    same = f" They are equal in {' and '.join(equal)}." if equal else ""
    return f"Warning: the rows differ in compute by more than a tenth: {'; '.join(extremes)}.{same}"


def _on_judge(table: Table, judge: Table) -> str | None:
    """Name the pairs of rows that a judge puts in the other order, first those where it is sure."""
    metric = table.metrics[0]
    places = {row.design: place for place, row in enumerate(judge.rows) if row.values(metric)}
    rows = [row for row in table.rows[:MOST_PAIRED_ROWS] if row.design in places and row.values(metric)]
    pairs = list(itertools.combinations((row for row in rows if not row.disqualified), 2))
    if not pairs:
        return None

    def score(row: Row) -> float:
        return SCORE_SIGNS[metric] * (judge.rows[places[row.design]].mean(metric) or 0)

    label, own = judge.protocol.label(metric), table.protocol.label(metric)
    if not (swapped := [(upper, lower) for upper, lower in pairs if score(lower) < score(upper)]):
        return f"{label} agrees with {own} on the order."
    beats = beaten(dataclasses.replace(judge, has_verdicts=table.has_verdicts))
    sure = [places[upper.design] in beats[places[lower.design]] for upper, lower in swapped]
    named = [
        f"{lower.name} ahead of {upper.name}" + " (by more than seed noise)" * is_sure
        for is_sure, (upper, lower) in sorted(zip(sure, swapped, strict=True), key=lambda each: not each[0])
    ]
    rest = len(named) - _MOST_NAMED_PAIRS
    return (
        f"{label} disagrees with {own} on {len(swapped)} of {len(pairs)} pair{'s' * (len(pairs) > 1)}. "
        f"It puts {'; '.join(named[:_MOST_NAMED_PAIRS])}{f'; and {rest} more' * (rest > 0)}."
    )


def design_differences(table: Table) -> list[tuple[str, str]]:
    """List, as (who, settings), the usual value of each setting that differs, then each row's departures."""
    rows = [] if table.only_judged else [row for row in table.rows if row.best.recipe]
    # `lr_decay` only repeats `lr_policy`.
    designs = {row.name: without(row.best.architecture | row.best.recipe, "lr_decay") for row in rows}
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for design in designs.values():
        for name, value in design.items():
            values[name][_spelled(value)] += 1
    # A row that lacks a recipe's setting has it off. One that lacks a network's has other networks.
    of_recipes = {name for row in rows for name in row.best.recipe}
    differ = [
        name
        for name, counts in sorted(values.items())
        if len(counts) > 1 or (name in of_recipes and counts.total() < len(rows) and "false" not in counts)
    ]
    commonest = {name: values[name].most_common(1)[0] for name in differ}
    usual = {name: value for name, (value, count) in commonest.items() if count > len(rows) / 2}
    found = [("most rows", usual)]
    for who, design in designs.items():
        own = {name: _spelled(design[name]) for name in differ if name in design}
        own |= {name: "unset" for name in usual if name in of_recipes and name not in design}
        found.append((who, {name: value for name, value in own.items() if value != usual.get(name)}))
    return [
        (who, ", ".join(f"{name} {value}" for name, value in sorted(settings.items())))
        for who, settings in found
        if settings
    ]


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value, sort_keys=True)
