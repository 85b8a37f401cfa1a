"""Tells a user's model file from a built-in model."""

from pathlib import Path

from ganforge.config.catalog import models
from ganforge.files import expanded


def users_file(name: str) -> Path | None:
    """Return the file that a model's name means: a path, or else `./models_search/NAME.py`."""
    path = expanded(name) if name.endswith(".py") else Path("models_search", f"{name}.py")
    if not path.is_file():
        return None
    # In a ganforge checkout, that folder holds the built-in models.
    in_checkout = path.resolve().parent == Path(__file__).resolve().parents[2] / "models_search"
    return None if in_checkout and path.stem in models() else path
