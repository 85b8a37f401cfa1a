"""Times the sections of a run, for its result and for `--profile`."""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

import torch

from ganforge import clock


def _event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


class SectionTimer:
    """Counts seconds by section. A GPU's sections are timed by its own events, so that none waits for it.

    With `synchronize` each section does wait, and so cannot overlap the next.
    """

    def __init__(self, device: torch.device, synchronize: bool = False) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._calls: Counter[str] = Counter()
        self._on_gpu, self._synchronize = device.type == "cuda", synchronize
        self._on_mps = device.type == "mps"
        self._queued: deque[tuple[str, torch.cuda.Event, torch.cuda.Event]] = deque()
        self._started = clock.now()

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        if self._on_gpu:
            start, suspended = _event(), clock.suspended()
            yield
            # The GPU's own clock runs on while this process is suspended.
            self.seconds[name] -= clock.suspended() - suspended
            self._queued.append((name, start, _event()))
            self._collect(wait=self._synchronize)
        else:
            started = clock.now()
            yield
            if self._on_mps:
                torch.mps.synchronize()
            self.seconds[name] += clock.now() - started
        self._calls[name] += 1

    def keep_up(self, unfinished: int) -> None:
        """Wait until the GPU has no more than so many sections left to do."""
        if len(self._queued) > unfinished:
            self._queued[-1 - unfinished][2].synchronize()

    def _collect(self, wait: bool) -> None:
        """Add up the sections that the GPU has finished."""
        if wait and self._queued:
            self._queued[-1][2].synchronize()
        while self._queued and self._queued[0][2].query():
            name, start, end = self._queued.popleft()
            self.seconds[name] += start.elapsed_time(end) / 1000

    def total(self, prefix: str) -> float:
        """Return the seconds of the sections whose names begin so. This waits for a GPU."""
        self._collect(wait=True)
        return sum(seconds for name, seconds in self.seconds.items() if name.startswith(prefix))

    def to_csv(self) -> str:
        self._collect(wait=True)
        elapsed = clock.now() - self._started
        rows = sorted({**self.seconds, "other": elapsed - self.total("")}.items(), key=lambda row: -row[1])
        lines = [
            f"{name},{self._calls[name]},{seconds:.4f},{seconds / elapsed:.4f}" for name, seconds in rows
        ]
        return "\n".join(["section,calls,seconds,share", *lines, ""])
