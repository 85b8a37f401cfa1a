"""Reads a process's place in its job from the variables that `srun` and `mpirun` set."""

import os
import re
import zlib
from typing import NamedTuple

# Those of Open MPI, then of MPICH and Intel MPI: the rank, the size, and the same on this node.
_MPI = (
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
# Slurm gives numbers from here up to steps that `srun` did not start, such as the shell of `salloc`.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# Below the ports that Linux hands to outgoing connections.
_PORTS = range(20_000, 30_000)


class Launch(NamedTuple):
    """Describes one of several copies of a command. `host` is the first copy's, if the launcher says."""

    rank: int
    size: int
    local_rank: int
    on_one_node: bool
    one_to_a_node: bool
    host: str | None

    @property
    def url(self) -> str | None:
        """Return where the copies meet. Each start of a job has its own port, since jobs share nodes."""
        names = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID", "PMIX_NAMESPACE")
        job = [os.environ.get(name) for name in names]
        port = os.environ.get("MASTER_PORT") or _PORTS[zlib.crc32(repr(job).encode()) % len(_PORTS)]
        host = os.environ.get("MASTER_ADDR") or ("127.0.0.1" if self.on_one_node else self.host)
        return host and f"tcp://{host}:{port}"


def find_launch() -> Launch | None:
    """Return this process's place, if a launcher started several copies of the command."""
    # Inside a Slurm job, `mpirun`'s copies also inherit Slurm's variables, which describe its daemons.
    launch = _by_mpirun() or _by_srun()
    return launch if launch and launch.size > 1 else None


def _by_mpirun() -> Launch | None:
    for names in _MPI:
        if os.environ.keys() >= set(names):
            rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
            return Launch(rank, size, local_rank, local_size == size, local_size == 1, None)
    return None


def _by_srun() -> Launch | None:
    def variable(*names: str, default: str = "") -> str:
        return next(filter(None, (os.environ.get(f"SLURM_{name}") for name in names)), default)

    rank, step = int(variable("PROCID", default="-1")), variable("STEP_ID", "STEPID")
    # A batch script is task 0 of its job, but belongs to no step.
    in_script = rank == 0 and variable("JOB_ID") and not (step or variable("STEP_NUM_TASKS"))
    in_shell = variable("PTY_PORT") or int(step or 0) >= _FIRST_SPECIAL_STEP
    if rank < 0 or in_script or in_shell:
        return None
    size = int(variable("STEP_NUM_TASKS", "NTASKS", default="1"))
    nodes = int(variable("STEP_NUM_NODES", "NNODES", default="1"))
    # The first name in a list such as gpu[07-09,12],big3 is gpu07.
    hosts = re.sub(r"\[(\d+)[^]]*]", r"\1", variable("STEP_NODELIST", "JOB_NODELIST", "NODELIST"))
    local_rank = int(variable("LOCALID", default=str(rank)))
    return Launch(rank, size, local_rank, nodes == 1, nodes == size, hosts.split(",")[0] or None)
