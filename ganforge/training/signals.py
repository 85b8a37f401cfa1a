"""Turns a signal that would end the process into a request to stop, so that the work can be saved first."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ganforge.errors import Interrupted

# A scheduler's warning that the time is nearly up, and a closed terminal. Windows has none of them.
_LIKE_SIGTERM = ("SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGHUP")


@contextlib.contextmanager
def handling_signals(handler: Callable[[int, Any], None], ctrl_c: bool = True) -> Iterator[None]:
    """Call `handler` with SIGTERM, which stands for all that ask for an end, or with SIGINT if `ctrl_c`."""

    def handle(number: int, frame: Any) -> None:
        handler(number if number == signal.SIGINT else signal.SIGTERM, frame)

    others = [getattr(signal, name) for name in _LIKE_SIGTERM if hasattr(signal, name)]
    # One that `nohup` ignores, or that the user's own program handles, is left alone.
    numbers = [signal.SIGTERM, *(n for n in others if signal.getsignal(n) == signal.SIG_DFL)]
    numbers += [signal.SIGINT] if ctrl_c else []
    # Python delivers signals to the main thread alone.
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if is_main}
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

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a signal break into this work."""
        try:
            self.set_saved(True)
            yield
        finally:
            self.set_saved(False)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Within `at_once`, make a signal wait for this work."""
        self.set_saved(False)
        yield
        self.set_saved(True)

    def error(self, number: int) -> Interrupted:
        return Interrupted(self._message, number)
