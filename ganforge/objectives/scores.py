"""Holds all of a discriminator's outputs in one tensor, so that a loss costs the same for any number."""

import dataclasses
import functools
from collections.abc import Sequence

import torch
from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Scores:
    """Holds float32 `values` with a row for each image. Each output has `widths` columns of them in turn."""

    values: Tensor
    widths: tuple[int, ...]

    @staticmethod
    def of(found: Tensor | Sequence[Tensor]) -> "Scores":
        """Join what a discriminator returned."""
        outputs = [each.reshape(len(each), -1) for each in ([found] if isinstance(found, Tensor) else found)]
        values = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        return Scores(values.float(), tuple(output.shape[1] for output in outputs))

    def outputs(self) -> Sequence[Tensor]:
        return self.values.split(list(self.widths), 1) if len(self.widths) > 1 else [self.values]

    def split(self, sizes: list[int]) -> list["Scores"]:
        """Return the scores of batches of these sizes."""
        parts = self.values.split(sizes) if len(sizes) > 1 else [self.values]
        return [Scores(part, self.widths) for part in parts]

    def weighted(self, terms: Tensor) -> Tensor:
        """Scale `terms`, one for each score, so that the outputs count equally in their plain mean."""
        return terms if len(set(self.widths)) == 1 else terms * _weights(self.widths, terms.device)

    def mean(self, terms: Tensor) -> Tensor:
        """Return the mean over the outputs of each one's mean term."""
        return self.weighted(terms).mean()


@functools.cache
def _weights(widths: tuple[int, ...], device: torch.device) -> Tensor:
    usual = sum(widths) / len(widths)
    return torch.cat([torch.full((width,), usual / width, device=device) for width in widths])
