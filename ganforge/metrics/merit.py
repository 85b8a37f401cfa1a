"""Joins the scores of several extractors into the one by which a choice is made."""

import statistics
from collections.abc import Mapping


def merit(scores: Mapping[str, float]) -> float:
    """Return one score for all the extractors: the geometric mean of their Fréchet distances."""
    distances = [value for name, value in scores.items() if name.rpartition("/")[2] == "fid"]
    return distances[0] if len(distances) == 1 else statistics.geometric_mean(max(d, 1e-9) for d in distances)
