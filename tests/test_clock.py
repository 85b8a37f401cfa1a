"""The budgets' clock, in real processes that are really suspended."""

import json
import signal
import subprocess
import sys
import time

import pytest

from tests.support import ROOT

# It prints what its clock says of the time in which it waited for a line, or held Python's lock.
PROGRAM = """
import json, sys, time
from ganforge import clock

before, wall = clock.now(), time.perf_counter()
print(flush=True)
eval(sys.stdin.readline())
print(json.dumps([clock.now() - before, time.perf_counter() - wall, time.process_time()]))
"""


def readings(then, suspend=0):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=ROOT, **pipes) as process:
        process.stdout.readline()
        if suspend:
            process.send_signal(signal.SIGSTOP)
            time.sleep(suspend)
            process.send_signal(signal.SIGCONT)
        return json.loads(process.communicate(then + "\n")[0])


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_a_suspension_is_left_out():
    counted, wall, _ = readings("None", suspend=2)
    assert 0 <= counted <= wall - 1.8


def test_waiting_is_counted():
    counted, _, _ = readings("time.sleep(2)")
    assert counted > 1


def test_a_long_call_that_holds_the_interpreters_lock_is_counted():
    counted, _, cpu = readings("sum(range(6 * 10**7))")
    assert counted > 0.6 * cpu
