"""Train one architecture: the same as `ganforge train`."""

import importlib.metadata
import os
import signal
import subprocess
import sys
from pathlib import Path


def _move_to_project_environment() -> None:
    """Where ganforge is not installed, start again in the `.venv` that `scripts/setup.sh` made."""
    environment = Path(__file__).resolve().parent / ".venv"
    python = environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    elsewhere = [path for path in sys.path if Path(path).resolve() != environment.parent]
    installed = any(importlib.metadata.distributions(name="ganforge", path=elsewhere))
    if not installed and python.exists() and Path(sys.prefix).resolve() != environment.resolve():
        if sys.platform == "win32":
            # There `execv` returns to the prompt at once. The console gives Ctrl-C to the child too.
            child = subprocess.Popen([python, *sys.argv])
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            sys.exit(child.wait())
        os.execv(python, [str(python), *sys.argv])


if __name__ == "__main__":
    _move_to_project_environment()
    try:
        from ganforge.cli.main import main
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Run `bash scripts/setup.sh` first, or `pip install -e .`")
    sys.exit(main(["train", *sys.argv[1:]]))
