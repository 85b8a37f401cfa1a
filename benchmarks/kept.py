"""Keeps a long benchmark's measurements as they end, so that it can continue, or run in several processes."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Kept:
    """Holds one problem's measurements, in a file whose lines are `[problem, key, value]`."""

    path: Path
    problem: str

    def found(self) -> dict[str, Any]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        return {key: value for problem, key, value in map(json.loads, lines) if problem == self.problem}

    def __call__(self, key: str, measure: Callable[[], Any]) -> Any:
        """Return the measurement of that name, after making it if the file lacks it."""
        if key not in self.found():
            print(line := json.dumps([self.problem, key, measure()]), flush=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
        return self.found()[key]

    def repeats(self) -> list[dict[str, Any]]:
        """Return each repeat's measurements by their arm, from keys such as `0 search`."""
        rows: dict[str, dict[str, Any]] = {}
        for key, value in self.found().items():
            repeat, _, arm = key.partition(" ")
            if arm:
                rows.setdefault(repeat, {})[arm] = value
        return list(rows.values())
