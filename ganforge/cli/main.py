"""`ganforge`: runs a command, prints its result, and turns failures into exit codes."""

import contextlib
import importlib
import io
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

from ganforge import clock
from ganforge.cli.commands import COMMANDS
from ganforge.cli.parser import parse
from ganforge.console import show_messages
from ganforge.errors import Diverged, Interrupted, NotStored, ProcessFailed, UserError, suggestion

# 128 plus SIGPIPE, which Windows lacks.
_BROKEN_PIPE = 141


def _overview() -> str:
    listed = "\n".join(f"  {name:<13}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: ganforge COMMAND [flags]\n\n"
        "Find a GAN architecture for your images, train it, and rank it honestly against others.\n\n"
        f"commands:\n{listed}\n\n`ganforge COMMAND --help` explains a command's flags."
    )


def _module(name: str) -> Any:
    """Import a command by name, so that `--help` imports neither PyTorch nor Optuna."""
    return importlib.import_module(f"ganforge.{name}")


def _run(command: str, flags: dict[str, Any], options: dict[str, Any]) -> tuple[Any, str]:
    """The command's result as a JSON value, and as text for people."""
    started = clock.now()  # Before PyTorch is imported, which --time_budget also covers.
    match command:
        case "search":
            outcome = _module("search.command").search(flags, may_spawn=True, started=started, **options)
            return outcome.summary, outcome.summary.get("plan") or outcome.text
        case "shrink":
            outcome = _module("search.shrink.command").shrink(flags, started=started, **options)
            return outcome.summary, outcome.text
        case "compare":
            return _module("search.compare.command").compare(flags, started=started, **options)
        case "train":
            summary = _module("tasks.launch").train(flags, started=started, **options)
            if "plan" in summary:
                return summary, summary["plan"]
            return summary, f"Step {summary['step']:,}: {summary['run_dir']}"
        case "eval":
            module = _module("commands.evaluate")
            report = module.evaluate(flags, **options)
            return report, module.describe(report)
        case "sample" | "project" | "export":
            return getattr(_module(f"commands.{command}"), command)(flags, **options)
        case "status":
            module = _module("commands.status")
            entries = module.status(**options)
            return [entry.to_json() for entry in entries], module.describe(entries)
        case "leaderboard":
            tables = _module("commands.leaderboard").leaderboard(**options)
            return _module("ranking.output").to_json(tables), _module("ranking.text").to_text(tables)
    return None, getattr(_module(f"commands.{command}"), command)(flags, **options)


def _dispatch(words: Sequence[str]) -> None:
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview())
    elif words[0] == "--version":
        print(importlib.import_module("importlib.metadata").version("ganforge"))
    elif words[0] not in COMMANDS:
        raise UserError(
            f"There is no command {words[0]!r}.{suggestion(words[0], COMMANDS)} See `ganforge --help`."
        )
    else:
        show_messages()
        invocation = parse(words[0], words[1:])
        as_json = invocation.options.pop("json", False)
        try:
            # Libraries and users' model files print; stdout is for the result alone.
            with contextlib.redirect_stdout(sys.stderr):
                value, text = _run(words[0], invocation.flags, invocation.options)
        except NotStored as failure:
            _show(failure.result, failure.text, as_json)
            raise
        _show(value, text, as_json)


def _show(value: Any, text: str, as_json: bool) -> None:
    # torchrun starts the command once per rank, all on one stdout.
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(json.dumps(value) if as_json else text, flush=True)


def main(words: Sequence[str] | None = None) -> int:
    # OpenMP's threads spin while they wait, which on a busy machine makes a step several times slower.
    # This costs an idle one nothing, and must come before PyTorch is imported.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name or a ± that the terminal's encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:] if words is None else words)
    except (UserError, Diverged, ProcessFailed) as error:
        # A message may quote a line of the user's, and that line may be a database's URL.
        print("error:", re.sub(r"(://[^:/\s]*:)\S+@", r"\1***@", str(error)), file=sys.stderr)
        return {UserError: 2, Diverged: 3}.get(type(error), 1)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
