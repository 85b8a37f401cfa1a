"""Turning SIGTERM and Ctrl-C into a request to stop, so that the work can be saved first."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ganforge.errors import Interrupted


@contextlib.contextmanager
def handling_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    # Python delivers signals to the main thread alone.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


class StopRequest:
    """A signal handler that remembers the signal. While nothing is unsaved, it stops at once."""

    def __init__(self, message: str) -> None:
        self.signal_number = 0
        self._nothing_unsaved = False
        self._message = message

    def __call__(self, number: int, _frame: Any) -> None:
        self.signal_number = number
        self.set_saved(self._nothing_unsaved)

    def set_saved(self, nothing_unsaved: bool) -> None:
        self._nothing_unsaved = nothing_unsaved
        if nothing_unsaved and self.signal_number:
            # A second signal must not break into the cleaning up.
            self._nothing_unsaved = False
            raise self.error(self.signal_number)

    def error(self, number: int) -> Interrupted:
        return Interrupted(self._message, number)
