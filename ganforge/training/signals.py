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
    """A signal handler that remembers the signal. While `nothing_unsaved`, it stops at once."""

    def __init__(self, message: str) -> None:
        self.signal_number = 0
        self.nothing_unsaved = False
        self._message = message

    def __call__(self, number: int, _frame: Any) -> None:
        self.signal_number = number
        if self.nothing_unsaved:
            raise self.error(number)

    def error(self, number: int) -> Interrupted:
        return Interrupted(self._message, number)
