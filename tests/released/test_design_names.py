"""Format 2's design names never change, or a new seed would not join the row of those that users have."""

import json

import pytest

from ganforge.storage.design import design
from tests.released.record_design_names import HERE, resolved, trained, unpack

RELEASED = json.loads((HERE / "design_names.json").read_text())


def test_settings_name_the_design_that_they_did():
    unpack()
    assert {line: design(resolved(line)) for line in RELEASED["settings"]} == RELEASED["settings"]


@pytest.mark.parametrize("line", RELEASED["runs"])
def test_a_run_has_the_name_that_it_had(line):
    unpack()
    assert trained(line) == RELEASED["runs"][line]
