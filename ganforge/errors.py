"""The failures that ganforge reports in one message, without a traceback."""

import contextlib
import difflib
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType


class UserError(Exception):
    """A mistake in the settings or the input. The message names the cause and the fix."""


class NotStored(UserError):
    """The work is done, but its files could not be written. `result` is what the command would return."""

    def __init__(self, message: str, result: object = None, text: str = "") -> None:
        super().__init__(message)
        self.result, self.text = result, text


class Diverged(Exception):
    """A loss, a weight or a generated image stopped being finite."""


class ProcessFailed(Exception):
    """A child process was killed, or hit a bug. The message holds its traceback."""


class Killed(ProcessFailed):
    """A child process ended without a word."""


class Interrupted(Exception):
    """A signal stopped the work, after it was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return str(self.args[0])


@contextlib.contextmanager
def os_errors(action: str, advice: str = "") -> Iterator[None]:
    """Turn an `OSError` into a `UserError` that reads "Cannot ACTION: its reason. ADVICE"."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot {action}: {error.strerror or error}. {advice}".rstrip()) from error


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


def import_extra(module: str, extra: str, wanted_for: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{wanted_for} needs {module}, which did not import ({error}). "
            f'In a ganforge checkout, run: pip install ".[{extra}]"'
        ) from error
