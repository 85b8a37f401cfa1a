"""Checks a GPU with one command: the GPU tests, a search, a resume, and training and scoring speed.

python -m benchmarks.gpu_check --out gpu_check.json [--only PART ...] [--seconds N] [--device cpu --small]

It runs offline on the embedded data, in under eight minutes. Each part has its own process, and all start at
once. A part that is timed first warms up, and then waits until it can have the machine to itself. The JSON
file is written again as each part ends, with its `status` (ok, failed, timed out or not finished) and its
`result`. A part that is not ok also has the end of its `output`. The exit status is 0 if all are ok.

The extractors get random weights, so the speeds are real and the scores mean nothing. Use --only if the GPU's
memory cannot hold all parts at once.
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
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ganforge.files import write_json

PARTS = (
    *("machine", "tests", "model_tests", "compile_tests", "compile_transformer", "search", "resume"),
    *("train_autogan", "train_transgan", "inception", "train_autogan_compiled"),
)
TOTAL_SECONDS = 465
# The share of the time in which the parts run side by side. The timings get the rest.
_SHARED = 0.85
_TAIL = 12_000
_WEIGHTS_NOTE = "The extractors' weights are random: speeds are real, but no score measures image quality."


@dataclasses.dataclass(frozen=True)
class Setup:
    """Tells a part where to run and to write, and whether to shrink its work."""

    device: str
    small: bool
    scratch: Path
    pipe: Any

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

    def __init__(self, name: str, device: str, small: bool, scratch: Path, cut_off_at: float) -> None:
        self.name, self._log = name, scratch / f"{name}.log"
        self.pipe, far_end = multiprocessing.Pipe()
        setup = Setup(device, small, scratch, far_end)
        self._process = _context(device).Process(target=_serve, args=(name, setup, cut_off_at))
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


def _in_turn(parts: Sequence[_Part], cut_off_at: float, deadline: float) -> Iterator[_Part]:
    yield from _as_they_end(parts, cut_off_at)
    for part in [part for part in parts if part.is_waiting]:
        part.take_turn()
        yield from _as_they_end([part], deadline)


def check(
    names: Sequence[str], device: str, small: bool, out: Path, seconds: float = TOTAL_SECONDS
) -> dict[str, Any]:
    """Run the named parts, within `seconds` in all. Return the report, which is also in `out`."""
    found: dict[str, Any] = {name: {"status": "not finished"} for name in names}
    report = {"format_version": 1, "device": device, "small": small, "note": _WEIGHTS_NOTE, "parts": found}
    write_json(out, report)
    began = time.time()
    cut_off_at = began + _SHARED * seconds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.ExitStack() as stack:
        parts = [_Part(name, device, small, Path(scratch), cut_off_at) for name in found]
        for part in parts:
            stack.callback(part.end)
        for part in _in_turn(parts, cut_off_at, began + seconds):
            report["seconds"] = spent = time.time() - began
            found[part.name] = part.end() | {"ended_after_seconds": spent}
            write_json(out, report)
            print(f"{part.name}: {found[part.name]['status']} after {spent:.0f} s", flush=True)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu_check.json", help="the JSON file to write")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="shrink every part, to check the check itself")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=str(PARTS))
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="the limit on the whole check")
    flags = parser.parse_args()
    report = check(flags.only, flags.device, flags.small, flags.out, flags.seconds)
    return int(any(part["status"] != "ok" for part in report["parts"].values()))


if __name__ == "__main__":
    sys.exit(main())
