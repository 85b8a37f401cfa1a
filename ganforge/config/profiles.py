"""`--config`: a profile that ships with ganforge, or a user's YAML file."""

from pathlib import Path
from typing import Any

from ganforge.config.values import coerce
from ganforge.config.yaml_text import parse_settings
from ganforge.errors import UserError, suggestion
from ganforge.files import expanded, read_text

_FOLDER = Path(__file__).parent.parent / "profiles"


def profile_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def read_config(name_or_path: str) -> dict[str, Any]:
    profiles = profile_names()
    path = _FOLDER / f"{name_or_path}.yaml" if name_or_path in profiles else expanded(name_or_path)
    if not path.exists():
        raise UserError(
            f"--config {name_or_path} is neither a file nor a profile ({', '.join(profiles)})."
            + suggestion(name_or_path, profiles)
        )
    return coerce(parse_settings(read_text(path), name_or_path), name_or_path)
