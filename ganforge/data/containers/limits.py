"""Guards that every file of many images shares: how far it may expand, and what damage is called."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ganforge.errors import UserError

MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20


def check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > ALWAYS_ALLOWED_BYTES and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise UserError(
            f"{path} would expand to {unpacked / 2**20:,.0f} MiB or more, over the limit of {MAX_EXPANSION} "
            "times its own size. If you trust it, unpack it and name what comes out."
        )


@contextlib.contextmanager
def reading(path: Path, kind: str, advice: str = "Copy or download it again.") -> Iterator[None]:
    """Turn any exception into a `UserError`. Libraries raise nearly every kind on a damaged file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"{path} is damaged or incomplete, or is not {kind} ({reason}). {advice}") from error
