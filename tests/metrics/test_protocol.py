import dataclasses
import json

import pytest

from ganforge.errors import UserError
from ganforge.files import validated
from ganforge.protocol import OFFICIAL_WEIGHTS, Protocol

STANDARD = Protocol("inception", OFFICIAL_WEIGHTS["inception"], 299, "tensorflow-bilinear", "abc", 100, 50000)


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({}, ["FID", "IS", "KID"]),
        ({"extractor_size": 107}, ["FD-inception@107", "IS-inception@107", "KD-inception@107"]),
        ({"weights": "0123456789"}, [f"{name}-inception-01234567@299" for name in ("FD", "IS", "KD")]),
    ],
)
def test_only_the_standard_network_gets_the_standard_names(change, labels):
    protocol = dataclasses.replace(STANDARD, **change)
    assert [protocol.label(metric) for metric in ("fid", "is", "kid")] == labels


def test_a_protocol_survives_json():
    foreign = dataclasses.replace(STANDARD, num_reference=None, verified=False)
    assert validated(json.loads(json.dumps(foreign.to_dict())), Protocol, "it") == foreign
    assert "unverified" in foreign.describe()


@pytest.mark.parametrize("stored", [[], {}, STANDARD.to_dict() | {"extractor_size": "299"}])
def test_a_damaged_protocol_is_refused(stored):
    with pytest.raises(UserError, match="protocol"):
        validated(stored, Protocol, "The protocol")
