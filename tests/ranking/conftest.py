"""Result files to rank."""

import itertools
import os
from pathlib import Path

import pytest

from ganforge.protocol import OFFICIAL_WEIGHTS, Protocol
from ganforge.storage.results import Result


@pytest.fixture
def record():
    """`record(name, fid, ...)` writes one run's result under `logs`, each later than the last."""
    numbers = itertools.count(1)

    def write(name, fid, seed=0, generated=50_000, **fields):
        number = next(numbers)
        protocol = Protocol("inception", OFFICIAL_WEIGHTS["inception"], 299, "tf", "abc", 50_000, generated)
        fields = {"protocol": protocol.to_dict(), "scores": {"fid": fid}, "design": name, **fields}
        path = Path("logs", f"run{number}", "result.json")
        Result(name=name, seed=seed, finished_at=number, **fields).write(path)
        # As after a copy, the files' dates are in another order than the runs.
        os.utime(path, (1000 - number % 1000,) * 2)
        return path

    return write
