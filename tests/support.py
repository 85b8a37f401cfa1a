"""Helpers that tests import."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def require(present, reason):
    """Skip where something that a test needs is absent, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
