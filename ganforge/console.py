"""Messages and progress bars. Both go to stderr, so stdout carries results alone."""

import contextlib
import datetime
import logging
import sys
from collections.abc import Iterator

import rich.progress
from rich.console import Console

from ganforge import clock

log = logging.getLogger("ganforge")
# A run's text log is complete however little the terminal shows.
log.setLevel(logging.INFO)

_SECONDS_BETWEEN_LINES = 15.0
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # A run whose terminal has been closed must live to save its work.
        with contextlib.suppress(OSError):
            _console.print(prefix + record.getMessage())


_handler = _Handler(logging.WARNING)


def show_messages(level: int = logging.INFO) -> None:
    """Print ganforge's messages from `level` up. Above INFO, progress is hidden too."""
    _handler.setLevel(level)
    log.addHandler(_handler)


def message_level() -> int:
    return _handler.level


@contextlib.contextmanager
def quiet(warnings_too: bool = False) -> Iterator[None]:
    """Hide messages and new progress bars for the duration."""
    before = _handler.level
    _handler.setLevel(max(before, logging.ERROR if warnings_too else logging.WARNING))
    try:
        yield
    finally:
        _handler.setLevel(before)


class Bar:
    """Progress through `total` units of work: a live bar on a terminal, an occasional line elsewhere."""

    def __init__(self, label: str, total: float, done: float, live: rich.progress.Progress | None) -> None:
        self.label, self.total, self.done = label, total, done
        self._live = live
        self._task = live.add_task(label, total=total, completed=round(done), left="") if live else None
        self._done_at_start, self._shown = done, message_level() <= logging.INFO
        self._started = self._printed = clock.now()

    def advance(self, amount: float = 1) -> None:
        self.update(self.done + amount)

    def update(self, done: float, total: float | None = None) -> None:
        self.done, self.total = done, total or self.total
        now = clock.now()
        left = self._time_left(now)
        if self._live and self._task is not None:
            self._live.update(self._task, completed=done, total=self.total, left=left)
        elif now - self._printed > _SECONDS_BETWEEN_LINES and self._shown:
            self._printed = now
            share = min(done / max(self.total, 1e-9), 1)
            _console.print(f"[{'#' * round(20 * share):<20}] {share:4.0%} {self.label}, {left}")

    def _time_left(self, now: float) -> str:
        gained = self.done - self._done_at_start
        if gained <= 0:
            return "estimating the time left"
        seconds = (now - self._started) * max(self.total - self.done, 0) / gained
        return f"{datetime.timedelta(seconds=round(seconds))} left"


_open_displays: list[rich.progress.Progress] = []


@contextlib.contextmanager
def progress(label: str, total: float, done: float = 0) -> Iterator[Bar]:
    """A progress bar with the time remaining. Bars nest: an inner one shows below the outer."""
    if not (sys.stderr.isatty() and message_level() <= logging.INFO):
        yield Bar(label, total, done, None)
        return
    with contextlib.ExitStack() as stack:
        if not _open_displays:
            display = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(),
                rich.progress.TaskProgressColumn(),
                rich.progress.TextColumn("{task.fields[left]}"),
                console=_console,
                transient=True,
                redirect_stdout=False,
                refresh_per_second=2,
            )
            _open_displays.append(stack.enter_context(display))
            stack.callback(_open_displays.clear)
        live = _open_displays[0]
        bar = Bar(label, total, done, live)
        stack.callback(live.remove_task, live.task_ids[-1])
        yield bar
