"""Checks a GPU with one command: the GPU tests, a search, a resume, and training and scoring speed.

python -m benchmarks.gpu_check --out gpu_check.json [--only PART ...] [--device cpu --small]

It runs offline on the embedded data, in under eight minutes. Each part has its own process and time limit,
and the JSON file is written again as each ends.
"""

import argparse
import dataclasses
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ganforge.files import write_json

# Each stage's parts and their limits in seconds. A stage's parts run side by side, so a timed one is alone.
STAGES = [
    {"machine": 45},
    dict.fromkeys(["tests", "model_tests", "compile_tests", "search", "resume"], 210),
    {"train_autogan": 45},
    {"train_transgan": 45},
    {"inception": 60},
    {"train_autogan_compiled": 120},
]
TOTAL_SECONDS = 465
_TAIL = 12_000
_WEIGHTS_NOTE = "The extractors' weights are random: speeds are real, but no score measures image quality."


@dataclasses.dataclass(frozen=True)
class Setup:
    """Tells a part where to run and to write, and whether to shrink its work."""

    device: str
    small: bool
    scratch: Path


def _serve(name: str, setup: Setup) -> None:
    """Run one part in this process, with its output and its figures in files."""
    with (setup.scratch / f"{name}.log").open("wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    os.environ |= {"HF_HUB_OFFLINE": "1", "GANFORGE_CACHE": str(setup.scratch / "cache")}
    from benchmarks import gpu_parts

    write_json(setup.scratch / f"{name}.json", getattr(gpu_parts, name)(setup))


def _context(device: str) -> Any:
    """Return the way to start parts. Forking saves each the imports, but CUDA does not survive it."""
    if device != "cpu" or sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["torch", "torchvision", "optuna", "pytest", "scipy.stats", "ganforge.tasks.launch"]
    )
    return context


def _outcome(name: str, setup: Setup, exit_code: int | None) -> dict[str, Any]:
    figures, log = (setup.scratch / f"{name}.{kind}" for kind in ("json", "log"))
    result = json.loads(figures.read_text()) if figures.is_file() else None
    if result is not None and not result.get("failed"):
        return {"status": "ok", "result": result}
    tail = log.read_text(errors="replace")[-_TAIL:] if log.is_file() else ""
    return {"status": "timed out" if exit_code is None else "failed", "result": result, "output": tail}


def check(
    stages: Sequence[dict[str, int]], device: str, small: bool, out: Path, seconds: float = TOTAL_SECONDS
) -> dict[str, Any]:
    """Run the stages in turn, within `seconds` in all. Return the report, which is also in `out`."""
    parts: dict[str, Any] = {name: {"status": "not run"} for stage in stages for name in stage}
    report = {"format_version": 1, "device": device, "small": small, "note": _WEIGHTS_NOTE, "parts": parts}
    write_json(out, report)
    began, context = time.monotonic(), _context(device)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        setup = Setup(device, small, Path(scratch))
        for stage in stages:
            if (started := time.monotonic()) >= began + seconds:
                break
            running = {name: context.Process(target=_serve, args=(name, setup)) for name in stage}
            for process in running.values():
                process.start()
            while running:
                multiprocessing.connection.wait([process.sentinel for process in running.values()], 0.2)
                now = time.monotonic()
                for name, process in list(running.items()):
                    if process.is_alive() and now < min(started + stage[name], began + seconds):
                        continue
                    parts[name] = _outcome(name, setup, process.exitcode) | {"seconds": now - started}
                    process.kill()
                    running.pop(name).join()
                    report["seconds"] = now - began
                    write_json(out, report)
                    print(f"{name}: {parts[name]['status']} after {now - started:.0f} s", flush=True)
    return report


def main() -> int:
    names = [name for stage in STAGES for name in stage]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu_check.json", help="the JSON file to write")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="shrink every part, to check the check itself")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="PART", help=str(names))
    flags = parser.parse_args()
    stages = [{name: stage[name] for name in stage if name in flags.only} for stage in STAGES]
    report = check([stage for stage in stages if stage], flags.device, flags.small, flags.out)
    return int(any(part["status"] != "ok" for part in report["parts"].values()))


if __name__ == "__main__":
    sys.exit(main())
