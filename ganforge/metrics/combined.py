"""Joins the scores of several extractors into the one by which a choice is made."""

import math
import statistics
from collections.abc import Mapping

# The score of a cut, which is too brief a trial to have a Fréchet distance.
PERCEPTUAL = "perceptual"


def combined_fid(scores: Mapping[str, float]) -> float:
    """Return the geometric mean of all the extractors' Fréchet distances.

    Without any, it is a cut's perceptual distance, or else infinite.
    """
    distances = [value for name, value in scores.items() if name.rpartition("/")[2] == "fid"]
    distances = distances or [scores.get(PERCEPTUAL, math.inf)]
    return distances[0] if len(distances) == 1 else statistics.geometric_mean(max(d, 1e-9) for d in distances)
