"""Prints `time_to_quality`'s records as Markdown tables, and plots them."""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.time_to_quality import JUDGES, PUBLISHED, SIZES, Score, read_records, step_seconds

# For each contender and its seconds of training, its runs: one for each seed.
Runs = dict[str, dict[int, list[Score]]]


def read_runs(data: str) -> Runs:
    found: Runs = defaultdict(lambda: defaultdict(list))
    for run in read_records():
        if isinstance(run, Score) and run.data == data:
            seconds = run.steps * step_seconds(data, run.contender, run.seconds)
            found[run.contender][round(seconds)].append(run)
    return dict(found)


def _mean(runs: list[Score], judge: str) -> float:
    return statistics.mean(run.scores[judge] for run in runs)


def _score_at(budgets: dict[int, list[Score]], seconds: int) -> float:
    times = sorted(budgets)
    return float(np.interp(seconds, times, [_mean(budgets[each], "dinov2@56") for each in times]))


def best_widths(runs: Runs) -> Runs:
    """Keep each published recipe's best width under DINOv2, at the longest time that all three have."""
    kept = [contender for contender in runs if contender.split()[0] not in PUBLISHED]
    for name, (_, widths) in PUBLISHED.items():
        contenders = [f"{name} {width}" for width in widths]
        if missing := [each for each in contenders if each not in runs]:
            if missing != contenders:
                print(f"{name} is left out until these have run: {', '.join(missing)}.")
            continue
        shared = min(max(runs[each]) for each in contenders)
        kept.append(min((_score_at(runs[each], shared), each) for each in contenders)[1])
    return {contender: runs[contender] for contender in sorted(kept)}


def _cell(runs: list[Score], judge: str) -> str:
    digits = 2 if judge == "pixels" else 0
    spread = f" ± {statistics.stdev(run.scores[judge] for run in runs):,.{digits}f}" if len(runs) > 1 else ""
    flattered = runs[0].contender.endswith("auto") and judge.startswith("resnet")
    return f"{_mean(runs, judge):,.{digits}f}{spread}" + "\\*" * flattered


def table(runs: Runs) -> str:
    """List each published recipe's longest budget, and all of the others' budgets."""
    lines = [["contender", "seconds", "steps", "seeds", *JUDGES], ["---", *["--:"] * (3 + len(JUDGES))]]
    for contender, budgets in runs.items():
        for seconds in [max(budgets)] if contender.split()[0] in PUBLISHED else sorted(budgets):
            seeds = budgets[seconds]
            cells = [_cell(seeds, judge) for judge in JUDGES]
            lines.append([contender, str(seconds), f"{seeds[0].steps:,}", str(len(seeds)), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(sets: dict[str, Runs], path: Path) -> None:
    figure = Figure(figsize=(11, 2.6 * len(sets)), layout="constrained")
    families = sorted({contender.split()[0] for runs in sets.values() for contender in runs})
    legend = {}
    for row, (data, runs) in zip(figure.subplots(len(sets), 3, squeeze=False), sets.items(), strict=True):
        for axes, judge in zip(row, JUDGES, strict=True):
            for contender, budgets in runs.items():
                family, seconds = contender.split()[0], sorted(budgets)
                means = [_mean(budgets[each], judge) for each in seconds]
                (legend[family],) = axes.plot(seconds, means, "o-", color=f"C{families.index(family)}")
            note = " (flatters auto)" if judge.startswith("resnet") else ""
            axes.set(title=f"{data}: FD-{judge}{note}", xlabel="seconds of training")
            axes.set(yscale="log") if judge == "pixels" else axes.set_ylim(bottom=0)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/time_to_quality.png"))
    sets = {data: best_widths(runs) for data in SIZES if (runs := read_runs(data))}
    for data, runs in sets.items():
        print(f"{data}\n\n{table(runs)}\n")
    plot({data: runs for data, runs in sets.items() if len(runs) > 1}, parser.parse_args().out)


if __name__ == "__main__":
    main()
