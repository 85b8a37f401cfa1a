"""Precision and recall (Kynkäänniemi et al. 2019), and density and coverage (Naeem et al. 2020).

All four ask which images lie in balls around others, a block of distances at a time.
"""

from collections.abc import Iterator

import torch

from ganforge.console import Bar, progress
from ganforge.metrics.neighbours import count_repeats

# The neighbour that a ball reaches, as in each paper, by the metric's name in `--metrics`.
NEIGHBOURS = {"pr": 3, "dc": 5}

_BLOCK = 2048
# Noisy repeats are looked for among so many neighbours. Exact ones are nearer than this share of the spread.
_SEARCHED, _IDENTICAL = 128, 2e-3
# Fewer groups of like images than this are the set's classes, and only exact repeats are dropped from it.
_FEWEST_KINDS = 20


def distinct(features: torch.Tensor) -> torch.Tensor:
    """Return the numbers of the rows of N×D features that repeat no earlier row, exactly or with noise.

    A ball around a repeated image would reach only its own repeats, and hold nothing else.
    """
    features = features - features.mean(dim=0)
    identical = _IDENTICAL * features.square().sum(dim=1).mean().sqrt()
    numbers = torch.arange(len(features), device=features.device)
    kept, unlike = [], []
    for rows in numbers.split(_BLOCK // 8):
        distances = torch.cdist(features[rows], features).clamp_(min=identical)
        nearest = distances.topk(min(_SEARCHED, len(features)), largest=False).values
        reach = nearest.gather(1, (count_repeats(nearest)[:, None] - 1).clamp(min=0))
        to_earlier = distances.masked_fill_(numbers >= rows[:, None], torch.inf).amin(dim=1)
        kept.append(rows[to_earlier > reach[:, 0]])
        unlike.append(rows[to_earlier > identical])
    return torch.cat(kept if sum(map(len, kept)) >= _FEWEST_KINDS else unlike).cpu()


def precision_recall(generated: torch.Tensor, reference: torch.Tensor) -> dict[str, float]:
    """The share of each N×D set that lies within the other's balls, which reach the third neighbour."""
    pairs = len(generated) ** 2 + len(reference) ** 2 + len(generated) * len(reference)
    precise = generated.new_zeros(len(generated), dtype=torch.bool)
    recalled = reference.new_zeros(len(reference), dtype=torch.bool)
    with progress("precision and recall", pairs) as bar:
        generated_radii, reference_radii = (
            _radii(each, NEIGHBOURS["pr"], bar) for each in (generated, reference)
        )
        for rows, columns, distances in _blocks(generated, reference, bar):
            precise[rows] |= (distances <= reference_radii[columns]).any(dim=1)
            recalled[columns] |= (distances <= generated_radii[rows, None]).any(dim=0)
    return {"precision": int(precise.sum()) / len(precise), "recall": int(recalled.sum()) / len(recalled)}


def density_coverage(generated: torch.Tensor, reference: torch.Tensor) -> dict[str, float]:
    """Return how many real balls a generated image lies in, over 5, and the share of balls with any."""
    inside, neighbours = reference.new_zeros(len(reference), dtype=torch.long), NEIGHBOURS["dc"]
    with progress("density and coverage", len(reference) * (len(reference) + len(generated))) as bar:
        radii = _radii(reference, neighbours, bar)
        for _, columns, distances in _blocks(generated, reference, bar):
            inside[columns] += (distances < radii[columns]).sum(dim=0)
    density = int(inside.sum()) / (neighbours * len(generated))
    return {"density": density, "coverage": int(inside.count_nonzero()) / len(reference)}


def _radii(features: torch.Tensor, neighbours: int, bar: Bar) -> torch.Tensor:
    kept = neighbours + 1  # Each point is its own nearest.
    nearest = features.new_full((len(features), kept), torch.inf)
    for rows, _, distances in _blocks(features, features, bar):
        closest = distances.topk(min(kept, distances.shape[1]), largest=False).values
        nearest[rows] = torch.cat([nearest[rows], closest], dim=1).topk(kept, largest=False).values
    return nearest[:, -1]


def _blocks(a: torch.Tensor, b: torch.Tensor, bar: Bar) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    for row in range(0, len(a), _BLOCK):
        for column in range(0, len(b), _BLOCK):
            rows, columns = slice(row, row + _BLOCK), slice(column, column + _BLOCK)
            distances = torch.cdist(a[rows], b[columns])
            yield rows, columns, distances
            bar.advance(distances.numel())
