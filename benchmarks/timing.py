"""What the benchmarks share: alternating timings, peak memory, and the machine's own peak rates.

A *side* is a picklable function (at module level, or a `functools.partial` of one) that sets up and
returns the work to be timed.
"""

import argparse
import dataclasses
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.nn.functional as F

Work = Callable[[], object]
Side = Callable[[], Work]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Median seconds of each side, and the median, lowest and highest of the rounds' peer/ours."""

    ours: float
    peer: float
    ratio: float
    lowest: float
    highest: float

    def __str__(self) -> str:
        return f"{self.ratio:.2f}× (rounds from {self.lowest:.2f} to {self.highest:.2f})"


def parser(description: str | None, rounds: int = 5) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--device", type=torch.device, default="cpu", help="cpu, cuda or cuda:N")
    flags.add_argument("--rounds", type=int, default=rounds, help="timings of each side")
    return flags


def seconds(work: Work, device: torch.device) -> float:
    """Wall time of one call, including whatever it queued on a GPU."""
    _wait_for(device)
    start = time.perf_counter()
    work()
    _wait_for(device)
    return time.perf_counter() - start


def compare(ours: Work, peer: Work, device: torch.device, rounds: int = 5) -> Comparison:
    """Warm both up, then time them in turn, so that a drifting machine slows both alike."""
    ours()
    peer()
    pairs = [(seconds(ours, device), seconds(peer, device)) for _ in range(rounds)]
    ratios = [theirs / mine for mine, theirs in pairs]
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    return Comparison(mine, theirs, statistics.median(ratios), min(ratios), max(ratios))


class Apart:
    """A side in a process of its own, so that it shares no allocator with the other. Call it to work."""

    def __init__(self, side: Side, device: torch.device) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, context, initializer=_set_up, initargs=(side,))
        self._device = device

    def __call__(self) -> None:
        self._pool.submit(_work_once, self._device).result()

    def close(self) -> float:
        """End the process. Returns its peak MiB: resident, or on the GPU."""
        with self._pool:
            return self._pool.submit(_peak_so_far, self._device).result()


def peak_memory(side: Side, device: torch.device) -> float:
    """Peak MiB of a fresh process that sets `side` up and runs it once."""
    apart = Apart(side, device)
    apart()
    return apart.close()


def conv_peak(device: torch.device) -> float:
    """GFLOP/s of a large fp32 3×3 convolution, at best."""
    x = torch.randn(16, 256, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(256, 256, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    return _best_rate(lambda: F.conv2d(x, weight, padding=1), 2 * x.numel() * 256 * 9, device)


def matmul_peak(device: torch.device) -> float:
    """GFLOP/s of a large fp32 matrix product, at best."""
    x = torch.randn(2048, 2048, device=device)
    return _best_rate(lambda: x @ x, 2 * 2048**3, device)


def machine(device: torch.device) -> str:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def _best_rate(work: Work, flops: int, device: torch.device) -> float:
    return flops / min(seconds(work, device) for _ in range(8)) / 1e9


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


_work_of_this_process: list[Work] = []


def _set_up(side: Side) -> None:
    _work_of_this_process.append(side())


def _work_once(device: torch.device) -> None:
    _work_of_this_process[0]()
    _wait_for(device)


def _peak_so_far(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 2**20
    if sys.platform == "linux":
        # Linux's ru_maxrss starts from the parent's size; VmHWM is this process's alone.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
