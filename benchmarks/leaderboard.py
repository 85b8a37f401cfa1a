"""How a leaderboard's time grows with the number of results.

    python -m benchmarks.leaderboard

Each result is a row of its own, and has one judge. The time is this process's CPU time.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from benchmarks import timing
from ganforge.protocol import NO_WEIGHTS, OFFICIAL_WEIGHTS, Protocol
from ganforge.ranking.gathering import gather
from ganforge.ranking.page import to_html
from ganforge.ranking.records import to_json
from ganforge.ranking.table import Table
from ganforge.ranking.text import to_text
from ganforge.storage.results import Judgement, Result

COUNTS = (100, 1000, 4000)
FORMATS: dict[str, Callable[[Sequence[Table]], object]] = {"text": to_text, "json": to_json, "html": to_html}


def write_results(folder: Path, count: int) -> None:
    own = Protocol("resnet18", OFFICIAL_WEIGHTS["resnet18"], 64, "bilinear", "abc", 1000, 1000).to_dict()
    pixels = Protocol("pixels", NO_WEIGHTS, 8, "area", "abc", 1000, 1000).to_dict()
    for number in range(count):
        name, judges = f"run{number}", {"pixels": Judgement(pixels, {"fid": number % 97})}
        result = Result(
            own, {"fid": number}, name=name, design=name, seed=0, params=number + 1, judges=judges
        )
        result.write(folder / name / "result.json")


def seconds(render: Callable[[Sequence[Table]], object], folder: Path) -> float:
    start = time.process_time()
    render(gather([folder]))
    return time.process_time() - start


def main() -> None:
    rounds = timing.parser(__doc__, rounds=3).parse_args().rounds
    print(timing.machine(torch.device("cpu")))
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            write_results(Path(folder), count)
            best = {
                name: min(seconds(render, Path(folder)) for _ in range(rounds))
                for name, render in FORMATS.items()
            }
        print(f"{count:5,} results: " + ", ".join(f"{name} {time:.2f} s" for name, time in best.items()))


if __name__ == "__main__":
    main()
