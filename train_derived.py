"""Train one architecture: the same as `ganforge train`."""

import importlib.metadata
import os
import sys
from pathlib import Path


def _move_to_project_environment() -> None:
    """Where ganforge is not installed, start again in the `.venv` that `scripts/setup.sh` made."""
    environment = Path(__file__).resolve().parent / ".venv"
    python = environment / "bin" / "python"
    elsewhere = [path for path in sys.path if Path(path).resolve() != environment.parent]
    installed = any(importlib.metadata.distributions(name="ganforge", path=elsewhere))
    if not installed and python.exists() and Path(sys.prefix).resolve() != environment.resolve():
        os.execv(python, [str(python), *sys.argv])


if __name__ == "__main__":
    _move_to_project_environment()
    try:
        from ganforge.cli.main import main
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Run `bash scripts/setup.sh` first.")
    sys.exit(main(["train", *sys.argv[1:]]))
