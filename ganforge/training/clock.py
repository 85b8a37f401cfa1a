"""Where the time went."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import torch


class Clock:
    """Seconds by section. On a GPU, sections are exact only with `synchronize`, which costs speed."""

    def __init__(self, device: torch.device, synchronize: bool = False) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._calls: Counter[str] = Counter()
        self._synchronize = synchronize and device.type == "cuda"
        self._started = time.perf_counter()

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if self._synchronize:
            torch.cuda.synchronize()
        self.seconds[name] += time.perf_counter() - started
        self._calls[name] += 1

    def total(self, prefix: str) -> float:
        return sum(seconds for name, seconds in self.seconds.items() if name.startswith(prefix))

    def to_csv(self) -> str:
        elapsed = time.perf_counter() - self._started
        rows = sorted({**self.seconds, "other": elapsed - self.total("")}.items(), key=lambda row: -row[1])
        lines = [
            f"{name},{self._calls[name]},{seconds:.4f},{seconds / elapsed:.4f}" for name, seconds in rows
        ]
        return "\n".join(["section,calls,seconds,share", *lines, ""])
