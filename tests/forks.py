"""Real processes that start at once, as forks of a server that has imported PyTorch.

A fresh interpreter spends several seconds on its imports. Like one, a fork shares no memory with the test,
and takes its folder, environment, stdout and stderr.
"""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
from multiprocessing.connection import Connection

from ganforge.cli.main import main
from ganforge.tasks.unconditional import task
from ganforge.training import processes

_SERVER = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_SERVER.set_forkserver_preload(
    ["ganforge.cli.main", "ganforge.tasks.launch", "ganforge.search.command", "pytest"]
)


class Fork(_SERVER.Process):
    """Takes the place of `multiprocessing.Process`."""

    streams = ()

    def start(self):
        self.environment, self.calibration = dict(os.environ), task._CALIBRATION_IMAGES
        self.streams = self.streams or [Connection(os.dup(number), readable=False) for number in (1, 2)]
        super().start()
        for stream in self.streams:
            stream.close()

    def run(self):
        os.environ.clear()
        os.environ.update(self.environment)
        task._CALIBRATION_IMAGES = self.calibration
        for number, stream in enumerate(self.streams, 1):
            os.dup2(stream.fileno(), number)
            stream.close()
        # The old objects remember whether the server's streams could seek.
        sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
        super().run()


def _command(words, cwd, env, forks):
    if forks:
        processes._Process = Fork
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    sys.exit(main(words))


class Job:
    """Runs `ganforge WORDS...` in a process group of its own, with the methods of `subprocess.Popen`.

    `env` is added to the environment. The job's own ranks and workers are fresh interpreters, or with
    `forks` come from a server of its own, which is quicker if they start one after another.
    """

    def __init__(self, *words, cwd=".", env=(), forks=False):
        self._process = Fork(target=_command, args=(list(map(str, words)), cwd, dict(env), forks))
        readers, self._process.streams = zip(
            *(multiprocessing.Pipe(duplex=False) for _ in range(2)), strict=True
        )
        self._output = dict.fromkeys(readers, b"")
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate
        self.wait = self._process.join

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def communicate(self, timeout=None):
        """Return stdout and stderr, once every process that holds them is gone."""
        while readers := [reader for reader in self._output if not reader.closed]:
            if not (ready := multiprocessing.connection.wait(readers, timeout)):
                raise TimeoutError(self._output)
            for reader in ready:
                self._output[reader] += (more := os.read(reader.fileno(), 2**16))
                if not more:
                    reader.close()
        self.wait(timeout)
        return tuple(text.decode() for text in self._output.values())
