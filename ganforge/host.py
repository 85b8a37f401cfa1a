"""Asks the operating system what it offers, in ways that work on each."""

import contextlib
import ctypes
import errno
import math
import os
import sys
import tempfile
from pathlib import Path


def memory_bytes() -> float:
    """Return the machine's memory, or its container's limit. It is infinite where neither is known."""
    found = [math.inf]
    if sys.platform == "win32":
        kibibytes = ctypes.c_ulonglong()
        if ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kibibytes)):
            found.append(kibibytes.value * 1024)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        found.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(found)


def lacks_locks(folder: Path) -> bool:
    """Say whether a folder's file system lacks `flock`, as some clusters' do."""
    try:
        import fcntl

        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except ImportError:  # Windows has locks of its own.
        return False
    except OSError as error:
        return error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return False
