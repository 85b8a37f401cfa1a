"""The calls into CUDA that record work as a graph."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch

from ganforge.training.devices import free_memory

_LARGE_SHARE_OF_MEMORY = 0.1


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the one stream that records. cuBLAS would keep a workspace for each further one."""
    return torch.cuda.Stream(device)


class CudaGraphs:
    """Records graphs that share their working memory, so each replay overwrites the others' results."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, _side_stream(device)
        self._pool, self._bytes = torch.cuda.graph_pool_handle(), 0

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Work on the stream that records, which must have done the same work before it can."""
        torch.cuda.synchronize(self._device)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.synchronize(self._device)

    def record(self, work: Callable[[], object]) -> Callable[[], None]:
        """Return what replays the kernels that `work` launches. Call this `aside`."""
        # This also collects the graphs of earlier runs, whose end would spoil a recording in progress.
        free_memory(self._device)
        graph, before = torch.cuda.CUDAGraph(), torch.cuda.memory_reserved(self._device)
        try:
            # Other threads, such as a tracker's, may go on using the GPU.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                work()
        except Exception:
            self._clean_up(graph)
            raise
        self._bytes += torch.cuda.memory_reserved(self._device) - before
        return graph.replay

    def _clean_up(self, failed: torch.cuda.CUDAGraph) -> None:
        """Older PyTorch leaves its allocator and its random generator as if they were still recording."""
        failed.reset()
        with contextlib.suppress(RuntimeError, AttributeError):
            torch._C._cuda_endAllocateToPool(self._stream.device_index, self._pool)
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self._stream, capture_error_mode="thread_local"):
            torch.zeros(1, device=self._device)

    def are_large(self) -> bool:
        total = torch.cuda.get_device_properties(self._device).total_memory
        return self._bytes > _LARGE_SHARE_OF_MEMORY * total
