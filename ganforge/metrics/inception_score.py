"""The Inception Score (Salimans et al., 2016), from running sums."""

import numpy as np
import torch

from ganforge.world import World

_SPLITS = 10
# torch-fidelity's, so that both put each image in the same split.
_SHUFFLE_SEED = 2020


class InceptionScore:
    """Accumulates exp(H(mean p) - mean H(p)) in each of ten random splits of `count` images."""

    def __init__(self, count: int, classes: int) -> None:
        splits = min(_SPLITS, count)
        self._sizes = torch.diff(torch.arange(splits + 1) * count // splits)
        self._split_of = torch.empty(count, dtype=torch.long)
        order = torch.from_numpy(np.random.RandomState(_SHUFFLE_SEED).permutation(count))
        self._split_of[order] = torch.repeat_interleave(self._sizes)
        self._probabilities = torch.zeros(splits, classes, dtype=torch.float64)
        self._entropies = torch.zeros(splits, dtype=torch.float64)

    def add(self, indices: range, logits: torch.Tensor) -> None:
        probabilities = logits.cpu().double().softmax(dim=1)
        splits = self._split_of[indices.start : indices.stop]
        self._probabilities.index_add_(0, splits, probabilities)
        self._entropies.index_add_(0, splits, _entropy(probabilities))

    def result(self, world: World) -> dict[str, float]:
        marginals = world.sum(self._probabilities) / self._sizes[:, None]
        scores = (_entropy(marginals) - world.sum(self._entropies) / self._sizes).exp()
        return {"is": float(scores.mean()), "is_std": float(scores.std(correction=0))}


def _entropy(probabilities: torch.Tensor) -> torch.Tensor:
    return torch.special.entr(probabilities).sum(dim=1)
