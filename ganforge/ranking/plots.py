"""Which charts a table and a search get."""

import math

from ganforge.ranking.cells import count, score
from ganforge.ranking.charts import Chart, Dot, Line, front, stairs
from ganforge.ranking.search_report import FrontReport, SearchReport
from ganforge.ranking.table import Table
from ganforge.storage.results import SCORE_SIGNS

_COLOURS = 10
_MOST_CURVE_POINTS = 200


def colour(place: int) -> str:
    """The CSS class of the row at `place`, counted from 0. Rows past the palette are grey."""
    return f"c{place}" if place < _COLOURS else "rest"


def table_charts(table: Table) -> list[Chart]:
    return list(filter(None, (_curves(table), _against_size(table))))


def front_chart(report: FrontReport) -> Chart:
    dots = [
        Dot(model.macs, model.score, colour(place), model.description, label=str(place + 1))
        for place, model in enumerate(report.models)
    ]
    best = sorted((model.macs, model.score) for model in report.models if model.is_on_front)
    line, legend = Line(stairs(best), "front"), [("front", "Pareto front, within the limits")]
    # The score's name can be too long for an axis.
    title = f"The trained models, scored by {report.score_label}"
    return Chart(title, "generator MACs", "score", dots, [line], legend, log_x=True)


def _curves(table: Table) -> Chart:
    dots, lines, legend = [], [], []
    # One row's step may cost many of another's.
    counted = all(run.train_flops and run.train_steps for row in table.rows[:_COLOURS] for run in row.runs)
    for place, row in enumerate(table.rows[:_COLOURS]):
        for run in (run for run in row.runs if run.curve):
            tip = f"{row.name}, seed {run.seed}"
            stride = math.ceil(len(run.curve) / _MOST_CURVE_POINTS)
            unit = (run.train_flops or 0) / (run.train_steps or 1) if counted else 1
            lines.append(Line([(unit * x, y) for x, y in run.curve[::-stride]], colour(place), tip))
            step, last = run.curve[-1]
            dots.append(Dot(unit * step, last, colour(place), f"{tip}: {last:.2f} at step {step}"))
        if any(run.curve for run in row.runs):
            legend.append((colour(place), row.name))
    label = table.protocol.counted(table.metrics[0])
    x_label = "training FLOPs" if counted else "generator steps"
    return Chart("Validation, one line per seed", x_label, label, dots, lines, legend, log_x=counted)


def _against_size(table: Table) -> Chart:
    metric = table.metrics[0]
    label, sign = table.protocol.counted(metric), SCORE_SIGNS[metric]
    dots = [
        Dot(
            size,
            mean,
            colour(place),
            f"{row.name}: {score(row, metric)}, {count(size)} parameters",
            label=str(place + 1),
            spread=row.spread(metric) or 0,
        )
        for place, row in enumerate(table.rows)
        if (size := row.best.params) and not row.disqualified and (mean := row.mean(metric)) is not None
    ]
    best = front([(dot.x, sign * dot.y) for dot in dots])
    line = Line(stairs([(x, sign * y) for x, y in best]), "front")
    legend = [("front", "Pareto front; numbers are ranks")]
    return Chart(f"{label} against size", "generator parameters", label, dots, [line], legend, log_x=True)


def search_charts(search: SearchReport) -> list[Chart]:
    """Chart the trials' scores against their cost. Their history is in the table of trials."""
    dots = [
        Dot(
            trial.macs,
            trial.score,
            "complete" if trial.state == "complete" else "stopped",
            f"trial {trial.number}, {trial.state}: {trial.score:.2f} at step {trial.step}",
            label=str(trial.number) * (trial.number in search.front),
        )
        for trial in search.trials
        if trial.macs and trial.score is not None and math.isfinite(trial.score)
    ]
    line = Line(stairs(sorted((dot.x, dot.y) for dot in dots if dot.label)), "front")
    legend = [("complete", "complete"), ("stopped", "stopped early"), ("front", "Pareto front")]
    chart = Chart(
        "Score against cost", "generator MACs", search.score_label, dots, [line], legend, log_x=True
    )
    return [chart] if chart else []
