import operator
import signal
import time

import pytest

from ganforge.errors import Interrupted, ProcessFailed
from ganforge.training.processes import Child
from ganforge.training.signals import handling_signals


def outcome_of(child):
    try:
        return child.outcome()
    finally:
        child.close(wait=False)


def test_a_childs_bug_comes_back_with_its_traceback():
    outcome = outcome_of(Child("Rank 1", 1, operator.truediv, 1, 0))
    assert isinstance(outcome, ProcessFailed)
    assert "Rank 1 failed" in str(outcome) and "ZeroDivisionError" in str(outcome)


@pytest.mark.usefixtures("fresh_interpreters")
def test_ctrl_c_while_a_child_is_starting_prints_no_traceback(capfd):
    # In a background job SIGINT is ignored, and a child would inherit that.
    with handling_signals(signal.default_int_handler):
        child = Child("Rank 1", 1, time.sleep, 60)
    child.ask_to_stop(signal.SIGINT)
    assert isinstance(outcome_of(child), Interrupted)
    assert "Traceback" not in capfd.readouterr().err
