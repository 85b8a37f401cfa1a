"""Starts and supervises child processes: a run's ranks, or a search's workers. None outlives its parent."""

import contextlib
import functools
import gc
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ganforge import clock
from ganforge.console import log
from ganforge.errors import Diverged, Interrupted, Killed, ProcessFailed, UserError
from ganforge.training.signals import handling_signals

_SECONDS_TO_EXIT = 5
_POLL_SECONDS = 1.0
_Process = multiprocessing.get_context("spawn").Process


def _has_posix_signals() -> bool:
    return hasattr(signal, "pthread_sigmask")


@contextlib.contextmanager
def _holding_back_ctrl_c() -> Iterator[None]:
    """Block SIGINT. A child inherits that, so a Ctrl-C during its imports waits for `_serve` to report it."""
    if not _has_posix_signals():
        yield
        return
    # Starting the tracker, as `Process.start` otherwise would, clears the mask.
    multiprocessing.resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Child:
    """Runs `work(*arguments)` in a fresh interpreter, with `threads` threads for PyTorch."""

    def __init__(self, name: str, threads: int, work: Callable[..., Any], *arguments: Any) -> None:
        self.name = name
        self.pipe, far_end = multiprocessing.Pipe(duplex=False)
        # Unpickling imports PyTorch, which takes seconds, so the child first starts its clock.
        job, readings = pickle.dumps(functools.partial(work, *arguments)), (clock.now(), clock.suspended())
        self._process = _Process(target=_serve, args=(far_end, name, threads, job, readings))
        with _holding_back_ctrl_c():
            self._process.start()
        far_end.close()

    def outcome(self) -> Any:
        """What the work returned, or the exception that ended it. Waits until there is one."""
        try:
            return self.pipe.recv()
        except (EOFError, BrokenPipeError):
            self._process.join()
            code = self._process.exitcode or 0
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            return Killed(f"{self.name} {how}.")

    def ask_to_stop(self, signal_number: int = signal.SIGTERM) -> None:
        # On Windows `os.kill` would end the child unsaved, and the console gives it the Ctrl-C anyway.
        if _has_posix_signals() and self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, signal_number)

    def close(self, wait: bool) -> None:
        self._process.join(_SECONDS_TO_EXIT if wait else 0)
        self._process.kill()
        self._process.join()


def supervise(
    name: str,
    jobs: Mapping[int, Callable[[], Any]],
    restarts: int = 0,
    on_poll: Callable[[], None] = lambda: None,
) -> dict[int, Any]:
    """Run each numbered job, which must pickle, in a child with its share of the threads. Return the results.

    A child that is killed is started again, `restarts` times in all. Any other failure ends them all, and
    is raised. A signal is passed on, and the children get the time that they need to save.
    """
    import torch

    threads = max(torch.get_num_threads() // len(jobs), 1)
    running: dict[int, Child] = {}
    results: dict[int, Any] = {}
    errors: list[Exception] = []
    signals: list[int] = []

    def start(number: int) -> None:
        running[number] = Child(f"{name} {number}", threads, jobs[number])

    def pass_on(signal_number: int, _frame: Any) -> None:
        signals.append(signal_number)
        for child in running.values():
            child.ask_to_stop()

    try:
        for number in jobs:
            start(number)
        with handling_signals(pass_on):
            while running:
                ready = multiprocessing.connection.wait([c.pipe for c in running.values()], _POLL_SECONDS)
                # After a failure, the others get one more poll in which to report its real cause.
                if errors and not ready and not all(isinstance(error, Interrupted) for error in errors):
                    break
                for number in [number for number, child in running.items() if child.pipe in ready]:
                    outcome = running[number].outcome()
                    running.pop(number).close(wait=True)
                    if not isinstance(outcome, Exception):
                        results[number] = outcome
                    elif isinstance(outcome, Killed | Interrupted) and signals:
                        message = "Stopped." if isinstance(outcome, Killed) else str(outcome)
                        errors.append(Interrupted(message, signals[0]))
                    elif isinstance(outcome, Killed | Interrupted) and restarts:
                        log.warning(f"{name} {number} ended early, and another takes its place: {outcome}")
                        restarts -= 1
                        start(number)
                    else:
                        errors.append(outcome)
                # An error from a poll would kill children that are saving.
                if running and not (signals or errors):
                    on_poll()
    finally:
        for child in running.values():
            child.close(wait=False)
    if errors:
        raise min(errors, key=_distance_from_cause)
    return results


def _distance_from_cause(error: Exception) -> int:
    """Rank an error. One rank's failure reaches the others as a broken connection, which says nothing."""
    if isinstance(error, UserError | Diverged | Interrupted):
        return 0
    return 2 if isinstance(error, ProcessFailed) and "gloo" in str(error).lower() else 1


def _serve(pipe: Any, name: str, threads: int, job: bytes, readings: tuple[float, float]) -> None:
    clock.continue_from(*readings)
    import torch

    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    try:
        work = pickle.loads(job)
        if _has_posix_signals():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        with contextlib.redirect_stdout(sys.stderr):
            outcome = work()
    except (UserError, Diverged, Interrupted) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Interrupted("Stopped.", signal.SIGINT)
    except Exception:
        outcome = ProcessFailed(f"{name} failed:\n{traceback.format_exc()}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        pipe.send(outcome)
    # Or the interpreter would spend a second of its exit collecting PyTorch's modules.
    gc.freeze()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
