"""Which charts a table and a search get."""

import math

from ganforge.leaderboard.cells import count, score
from ganforge.leaderboard.charts import Chart, Dot, Line, front, stairs
from ganforge.leaderboard.search_report import SearchReport, TrialSummary
from ganforge.leaderboard.table import Table
from ganforge.storage.results import SCORE_SIGNS

_COLOURS = 10
_MOST_CURVE_POINTS = 200


def colour(place: int) -> str:
    """The CSS class of the row at `place`, counted from 0. Rows past the palette are grey."""
    return f"c{place}" if place < _COLOURS else "rest"


def table_charts(table: Table) -> list[Chart]:
    return list(filter(None, (_curves(table), _against_size(table))))


def search_charts(search: SearchReport) -> list[Chart]:
    return list(filter(None, (_history(search), _against_macs(search))))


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
            params,
            mean,
            colour(place),
            f"{row.name}: {score(row, metric)}, {count(params)} parameters",
            label=str(place + 1),
            spread=row.spread(metric) or 0,
        )
        for place, row in enumerate(table.rows)
        if (params := row.best.params) and not row.disqualified and (mean := row.mean(metric)) is not None
    ]
    best = front([(dot.x, sign * dot.y) for dot in dots])
    line = Line(stairs([(x, sign * y) for x, y in best]), "front")
    legend = [("front", "Pareto front; numbers are ranks")]
    return Chart(f"{label} against size", "generator parameters", label, dots, [line], legend, log_x=True)


def _history(search: SearchReport) -> Chart:
    dots = [_trial_dot(search, trial, trial.number, value) for trial, value in _scored(search)]
    best = front([(dot.x, dot.y) for dot in dots if dot.style == "complete"])
    if best:
        best.append((max(dot.x for dot in dots), best[-1][1]))
    legend = [*_state_legend(dots), ("front", "best so far")]
    return Chart("History", "trial", search.score_label, dots, [Line(stairs(best), "front")], legend)


def _against_macs(search: SearchReport) -> Chart:
    sized = [
        (trial, _trial_dot(search, trial, trial.macs, value))
        for trial, value in _scored(search)
        if trial.macs
    ]
    dots = [dot for _, dot in sized]
    line = Line(
        stairs(sorted((dot.x, dot.y) for trial, dot in sized if trial.number in search.front)), "front"
    )
    legend = [*_state_legend(dots), ("front", "Pareto front")]
    return Chart("Score against cost", "generator MACs", search.score_label, dots, [line], legend, log_x=True)


def _scored(search: SearchReport) -> list[tuple[TrialSummary, float]]:
    """Return the trials that have a finite score, with that score."""
    return [(t, t.score) for t in search.trials if t.score is not None and math.isfinite(t.score)]


def _trial_dot(search: SearchReport, trial: TrialSummary, x: float, value: float) -> Dot:
    tip = f"trial {trial.number}, {trial.state}: {value:.2f} at step {trial.step}"
    style = "complete" if trial.state == "complete" else "stopped"
    return Dot(x, value, style, tip, label=str(trial.number) * (trial.number in search.front))


def _state_legend(dots: list[Dot]) -> list[tuple[str, str]]:
    names = {"complete": "complete", "stopped": "stopped early, at its last rung"}
    return [(style, name) for style, name in names.items() if any(dot.style == style for dot in dots)]
