"""Starting a job's ranks: in this process, as its children, or under torchrun, srun or mpirun."""

import contextlib
import dataclasses
import datetime
import functools
import logging
import os
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from ganforge.config.groups.training import MachineSettings
from ganforge.console import log, message_level, show_messages
from ganforge.errors import UserError
from ganforge.training.devices import gpu_count, pick_device
from ganforge.training.launchers import Launch, find_launch
from ganforge.training.processes import supervise
from ganforge.world import World

T = TypeVar("T")
_LOOPBACK = "tcp://127.0.0.1:29500"
# A dead rank closes its sockets, so only a slow one is ever waited for this long.
_PATIENCE = datetime.timedelta(days=7)


@dataclasses.dataclass(frozen=True)
class _Place:
    url: str
    rank: int
    size: int
    local_rank: int
    on_one_node: bool
    # Which of the GPUs that it sees is its own.
    slot: int
    # Whether `url` is a file's plain path. PyTorch does not decode a `file://` URL's spaces and accents.
    in_file: bool = False


def run_on_all_ranks(settings: MachineSettings, work: Callable[[World], T], dry_run: bool = False) -> T:
    """Call `work` on each of this node's ranks and return the first one's result. It must pickle.

    A `dry_run` does not wait for the other nodes that `--world-size` counts.
    """
    work = functools.partial(_rehearse, work) if dry_run else work
    if {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= os.environ.keys():
        rank, size, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        on_one_node = int(os.environ.get("LOCAL_WORLD_SIZE", size)) == size
        place = _Place("env://", rank, size, local_rank, on_one_node, local_rank)
        return _as_rank(settings, place, work, message_level())

    nodes, node, url = max(settings.world_size, 1), max(settings.rank, 0), settings.dist_url or _LOOPBACK
    if node >= nodes or (nodes > 1 and settings.rank < 0):
        raise UserError(f"--world-size {nodes} needs a --rank from 0 to {nodes - 1}: this node's number.")
    if settings.world_size < 1 and (launch := find_launch()):
        if not launch.one_to_a_node:
            return _as_launched_rank(settings, launch, work)
        nodes, node, url = launch.size, launch.rank, _meeting_place(settings, launch)
    elif dry_run:
        nodes, node = 1, 0
    local = settings.nproc or (max(gpu_count(settings), 1) if settings.multiprocessing_distributed else 1)
    device = pick_device(settings, local - 1)
    if nodes * local == 1:
        log.info("One process trains, so no distributed backend is needed.")
        return work(World(device))
    return run_in_children(settings, work, local, nodes, node, url)


def run_in_children(
    settings: MachineSettings,
    work: Callable[[World], T],
    local: int,
    nodes: int,
    node: int,
    url: str,
    on_poll: Callable[[], None] = lambda: None,
) -> T:
    """Start `local` ranks on this `node`, which meet any other nodes' at `url`. Return the first's result."""
    with tempfile.TemporaryDirectory() as scratch:
        # Ranks of one node meet in a file, so two jobs never fight over a port.
        url = str(Path(scratch, "store")) if (alone := nodes == 1) else url
        places = [
            _Place(url, node * local + slot, nodes * local, slot, alone, slot, alone) for slot in range(local)
        ]
        ranks = {p.rank: functools.partial(_as_rank, settings, p, work, message_level()) for p in places}
        return supervise("Rank", ranks, on_poll=on_poll)[places[0].rank]


def _rehearse(work: Callable[[World], T], world: World) -> T:
    return work(dataclasses.replace(world, dry_run=True))


def _meeting_place(settings: MachineSettings, launch: Launch) -> str:
    if url := settings.dist_url or launch.url:
        return url
    raise UserError(
        f"The launcher started {launch.size} processes on several nodes, and does not say where they meet. "
        "Give --dist-url tcp://HOST:PORT, with the first node's name and a free port."
    )


def _as_launched_rank(settings: MachineSettings, launch: Launch, work: Callable[[World], T]) -> T:
    # The command's result is printed only where this is 0, as under torchrun.
    os.environ["LOCAL_RANK"] = str(launch.local_rank)
    # With `srun --gpus-per-task=1`, each task sees its own GPU alone.
    slot = 0 if gpu_count(settings) == 1 else launch.local_rank
    url = _meeting_place(settings, launch)
    place = _Place(url, launch.rank, launch.size, launch.local_rank, launch.on_one_node, slot)
    return _as_rank(settings, place, work, message_level())


def _keep_to_loopback() -> None:
    """Make gloo use the loopback interface, since a laptop may not resolve its own host name."""
    with contextlib.suppress(AttributeError, OSError):
        for name in {"lo", "lo0"}.intersection(dict(socket.if_nameindex()).values()):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def ensure_process_group(device: torch.device) -> None:
    """Give a lone process a group of one, for a library that cannot do without."""
    if not dist.is_initialized():
        _keep_to_loopback()
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def _as_rank(settings: MachineSettings, place: _Place, work: Callable[[World], T], level: int) -> T:
    show_messages(level if place.rank == 0 else logging.ERROR)
    device = pick_device(settings, place.slot)
    backend = settings.dist_backend if device.type == "cuda" else "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if place.on_one_node:
        _keep_to_loopback()

    timeout = datetime.timedelta(seconds=settings.dist_timeout)
    try:
        store = dist.FileStore(place.url, place.size) if place.in_file else None
        if store:
            store.set_timeout(timeout)
        url = None if store else place.url
        dist.init_process_group(backend, url, timeout, place.size, place.rank, store)
    except (dist.DistError, ValueError, RuntimeError) as error:
        raise UserError(f"The ranks could not meet at {place.url}: {error}. Check --dist-url.") from error
    reason = "" if backend == settings.dist_backend else f", because {settings.dist_backend} needs GPUs"
    log.info(f"{place.size} ranks over {backend}{reason}.")
    world = World(device, place.rank, place.size, group=dist.new_group(backend="gloo", timeout=_PATIENCE))
    world = dataclasses.replace(world, nodes=sum(world.gather(place.local_rank == 0)))
    result = work(world)
    # No rank hangs up while another is still reading from it.
    world.gather(None)
    with contextlib.suppress(RuntimeError):
        dist.destroy_process_group()
    return result
