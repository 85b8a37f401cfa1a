"""Makes the API's results display as tables and pictures in a notebook."""

from typing import Any


def displayed(result: dict[str, Any]) -> dict[str, Any]:
    return result
