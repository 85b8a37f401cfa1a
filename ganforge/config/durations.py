"""Reads a length of time as people and Slurm write it."""

import re

from ganforge.errors import UserError

_UNITS = {"d|days?": 86400, "h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1}
_NUMBER = r"\d{1,9}(?:\.\d*)?|\.\d+"
# Each form has a group for the days, the hours, the minutes and the seconds.
_FORMS = (
    "".join(rf"(?:({_NUMBER})\s*(?:{unit})(?:,?\s+)?)?" for unit in _UNITS),
    rf"()()()({_NUMBER})",
    r"()(\d{1,9}):([0-5]\d):([0-5]\d)",
    r"(\d{1,9})-(\d\d?):([0-5]\d)(?::([0-5]\d))?",
)


def seconds_in(text: str, flag: str) -> float:
    """Return the seconds in `90`, `90min`, `1h 30m`, `11:30:00` or `1-12:00:00`."""
    typed = text.strip().lower()
    for form in _FORMS:
        parts = found.groups() if (found := re.fullmatch(form, typed)) else [""] * len(_UNITS)
        if seconds := sum(float(part or 0) * unit for part, unit in zip(parts, _UNITS.values(), strict=True)):
            return seconds
    advice = "give a time such as 90s, 10m, 11h30m, 1d or 11:30:00"
    if pair := re.fullmatch(r"(\d+):(\d\d)", typed):
        advice = f"that has two readings. Give {pair[1]}h{pair[2]}m or {pair[1]}m{pair[2]}s"
    raise UserError(f"{flag} cannot be {text!r}: {advice}.")
