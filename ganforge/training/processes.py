"""Child processes that report how they ended, and never outlive their parent."""

import contextlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ganforge.errors import Diverged, Interrupted, Killed, ProcessFailed, UserError

_SECONDS_TO_EXIT = 5


class Child:
    """Runs `work(*arguments)` in a fresh interpreter, with `threads` threads for PyTorch."""

    def __init__(self, name: str, threads: int, work: Callable[..., Any], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.name = name
        self.pipe, far_end = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(far_end, name, threads, work, arguments))
        # The child inherits the mask, so a Ctrl-C during its imports waits until `_serve` can report it.
        # Starting the tracker, as `start` otherwise would, clears the mask.
        multiprocessing.resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        far_end.close()

    def outcome(self) -> Any:
        """What the work returned, or the exception that ended it. Waits until there is one."""
        try:
            return self.pipe.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode or 0
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            return Killed(f"{self.name} {how}.")

    def ask_to_stop(self, signal_number: int = signal.SIGTERM) -> None:
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, signal_number)

    def close(self, wait: bool) -> None:
        self._process.join(_SECONDS_TO_EXIT if wait else 0)
        self._process.kill()
        self._process.join()


def finished(children: Sequence[Child], timeout: float | None = None) -> list[Child]:
    """Those children that have an outcome, as soon as any has."""
    ready = multiprocessing.connection.wait([child.pipe for child in children], timeout)
    return [child for child in children if child.pipe in ready]


def _serve(pipe: Any, name: str, threads: int, work: Callable[..., Any], arguments: Sequence[Any]) -> None:
    import torch

    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        with contextlib.redirect_stdout(sys.stderr):
            outcome = work(*arguments)
    except (UserError, Diverged, Interrupted) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Interrupted("Stopped.", signal.SIGINT)
    except Exception:
        outcome = ProcessFailed(f"{name} failed:\n{traceback.format_exc()}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        pipe.send(outcome)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
