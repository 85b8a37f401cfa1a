"""Reads a setting that is a comma list of words."""

from collections.abc import Collection

from ganforge.errors import UserError, suggestion


def listed(text: str | None, flag: str = "", known: Collection[str] = ()) -> list[str]:
    """Split a comma list. With `known`, refuse any other word."""
    words = [word for part in (text or "").split(",") if (word := part.strip().lower()) not in ("", "none")]
    for word in (word for word in words if known and word not in known):
        raise UserError(f"{flag} has no {word!r}: choose from {', '.join(known)}.{suggestion(word, known)}")
    return words
