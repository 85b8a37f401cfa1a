"""Checks a GPU with one command: speed and memory first, then the GPU tests, a search and a resume.

python -m benchmarks.gpu_check --out gpu_check.json [--only PART ...] [--cifar10 FOLDER]

It runs offline on the embedded data, in stages, and each part has its own process. The timings come within
three minutes: their parts warm up together, and then each has the machine to itself. The other parts then
get five minutes, all at once. As each part ends, a line is printed and the JSON file is written again, with
its `status` (ok, failed, timed out or not finished) and its `result`. A part that is not ok also has the end
of its `output`. The exit status is 0 if all are ok.

The extractors get random weights, so the speeds are real and the scores mean nothing. Use --only if the GPU's
memory cannot hold a stage's parts at once. `--device cpu --small` checks the check itself.

`--cifar10` adds the FID on 50,000 images after eight minutes of `--config auto`, and after as long of
StyleGAN2-ADA's recipe. It downloads the real weights, and CIFAR-10 if FOLDER lacks it.
"""

import argparse
import contextlib
import dataclasses
import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ganforge.files import write_json

_TIMINGS = ("machine", "train_auto", "train_autogan", "train_transgan", "inception")
_CHECKS = ("graph_tests", "tests", "model_tests", "compile_tests", "compile_transformer", "search", "resume")
_CIFAR10 = ("cifar10_auto", "cifar10_stylegan2_ada")
PARTS = _TIMINGS + _CHECKS
# The parts that start together, and the seconds that they have.
STAGES: dict[tuple[str, ...], float] = {_TIMINGS: 180, _CHECKS: 300} | {(name,): 1500 for name in _CIFAR10}
# The share of the timings' stage in which they may warm up.
_SHARED = 0.7
_TAIL = 12_000
_WEIGHTS_NOTE = "The extractors' weights are random, except on CIFAR-10. No other score measures quality."


@dataclasses.dataclass(frozen=True)
class Setup:
    """Tells a part where to run and to write, and whether to shrink its work."""

    device: str
    small: bool
    scratch: Path
    cifar10: Path | None = None
    pipe: Any = None

    def wait_until_alone(self) -> None:
        """Return once every other part has ended or is waiting too."""
        faulthandler.cancel_dump_traceback_later()
        self.pipe.send(None)
        self.pipe.recv()


def _serve(name: str, setup: Setup, cut_off_at: float) -> None:
    """Run one part in this process, with its output in a file, and send back its figures."""
    log = (setup.scratch / f"{name}.log").open("ab")
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    # The output of a part that runs out of time then ends with where it was.
    faulthandler.dump_traceback_later(max(cut_off_at - time.time() - 1, 1), file=log)
    if name not in _CIFAR10:
        os.environ |= dict.fromkeys(("GANFORGE_CACHE", "HF_HUB_CACHE"), str(setup.scratch / "cache"))
        os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    from benchmarks import gpu_parts

    setup.pipe.send(getattr(gpu_parts, name)(setup))


def _context(device: str) -> Any:
    """Return the way to start parts. Forking saves each the imports, but CUDA does not survive it."""
    if device != "cpu" or sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["ganforge.cli.main", "ganforge.tasks.launch", "ganforge.search.command", "pytest"]
    )
    return context


class _Part:
    """Runs a part in a process, and holds what it has reported so far."""

    def __init__(self, name: str, setup: Setup, cut_off_at: float) -> None:
        self.name, self._log = name, setup.scratch / f"{name}.log"
        self.pipe, far_end = multiprocessing.Pipe()
        setup = dataclasses.replace(setup, pipe=far_end)
        self._process = _context(setup.device).Process(target=_serve, args=(name, setup, cut_off_at))
        self._process.start()
        far_end.close()
        self._status, self._result = "timed out", None
        self.is_waiting = False

    def listen(self) -> None:
        try:
            self._result = self.pipe.recv()
        except (EOFError, OSError):
            self._status = "failed"
            return
        if self._result is None:
            self.is_waiting = True
        else:
            self._status = "failed" if self._result.get("failed") else "ok"

    def take_turn(self) -> None:
        self.is_waiting = False
        with contextlib.suppress(OSError):
            self.pipe.send(None)

    def end(self) -> dict[str, Any]:
        self._process.kill()
        self._process.join()
        outcome = {"status": self._status, "result": self._result}
        if self._status != "ok" and self._log.is_file():
            outcome["output"] = self._log.read_text(errors="replace")[-_TAIL:]
        return outcome


def _as_they_end(parts: Sequence[_Part], deadline: float) -> Iterator[_Part]:
    """Yield each part that ends or runs out of time, but none that is waiting for its turn."""
    busy: dict[Any, _Part] = {part.pipe: part for part in parts}
    while busy and (ready := multiprocessing.connection.wait(list(busy), deadline - time.time())):
        for part in map(busy.pop, ready):
            part.listen()
            if not part.is_waiting:
                yield part
    yield from busy.values()


def _stage(names: Sequence[str], setup: Setup, seconds: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """Start these parts together, and yield each one's outcome as it ends."""
    began = time.time()
    cut_off_at = began + seconds * (_SHARED if set(names) & set(_TIMINGS) else 1)
    with contextlib.ExitStack() as stack:
        parts = [_Part(name, setup, cut_off_at) for name in names]
        for part in parts:
            stack.callback(part.end)
        yield from ((part.name, part.end()) for part in _as_they_end(parts, cut_off_at))
        for part in [part for part in parts if part.is_waiting]:
            part.take_turn()
            yield from ((each.name, each.end()) for each in _as_they_end([part], began + seconds))


def check(
    stages: Mapping[tuple[str, ...], float], device: str, small: bool, out: Path, cifar10: Path | None = None
) -> dict[str, Any]:
    """Run each stage's parts, within its seconds. Return the report, which is also in `out`."""
    found: dict[str, Any] = {name: {"status": "not finished"} for names in stages for name in names}
    report = {"format_version": 1, "device": device, "small": small, "note": _WEIGHTS_NOTE, "parts": found}
    write_json(out, report)
    began = time.time()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for names, seconds in stages.items():
            for name, outcome in _stage(names, Setup(device, small, Path(scratch), cifar10), seconds):
                report["seconds"] = spent = time.time() - began
                found[name] = outcome | {"ended_after_seconds": spent}
                write_json(out, report)
                summary = (outcome["result"] or {}).get("summary", "")
                print(f"{name}: {outcome['status']} after {spent:.0f} s. {summary}", flush=True)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu_check.json", help="the JSON file to write")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="shrink every part, to check the check itself")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, metavar="PART", help=str(PARTS))
    parser.add_argument("--cifar10", type=Path, metavar="FOLDER", help="also train on CIFAR-10, kept here")
    parser.add_argument("--patience", type=float, default=1, help="multiplies each stage's time limit")
    flags = parser.parse_args()
    wanted = {*flags.only, *(_CIFAR10 if flags.cifar10 else ())}
    stages = {
        chosen: flags.patience * seconds
        for names, seconds in STAGES.items()
        if (chosen := tuple(name for name in names if name in wanted))
    }
    report = check(stages, flags.device, flags.small, flags.out, flags.cifar10)
    return int(any(part["status"] != "ok" for part in report["parts"].values()))


if __name__ == "__main__":
    sys.exit(main())
