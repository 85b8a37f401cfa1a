"""The layers by which networks take a class. Each has one row of weights for each class.

A network has them only where `args.n_classes` is above 0, so without classes it is exactly as published.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from models_search.layers.modulation import ModulatedNorm


def _zeros(n_classes: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.zeros(n_classes, width), freeze=False)


def class_centres(n_classes: int, latent_dim: int) -> nn.Embedding | None:
    """Return a learned centre for each class's latents.

    All start at zero. Given centres that start apart, a generator learns one picture for each class
    and ignores its latent.
    """
    return _zeros(n_classes, latent_dim) if n_classes else None


def centres_unless_normed(norms: Iterable[str], n_classes: int, latent_dim: int) -> nn.Embedding | None:
    """Return `class_centres` for a generator with these kinds of norm, unless every stage has one.

    One that has takes its class by `condition_norms` alone, as SNGAN does.
    """
    return class_centres(n_classes, latent_dim) if "none" in norms else None


def centred(z: Tensor, centres: nn.Module | None, label: Tensor | None) -> Tensor:
    """Move N×latent_dim latents to their classes' centres, if there are classes."""
    return z if centres is None else z + centres(label)


def condition_norms(network: nn.Module, n_classes: int) -> None:
    """Give each norm a scale and a shift for each class (de Vries et al. 2017), which `through` applies."""
    for layer in list(network.modules()) if n_classes else ():
        if isinstance(layer, _BatchNorm | nn.GroupNorm | ModulatedNorm):
            width = layer.num_channels if isinstance(layer, nn.GroupNorm) else layer.num_features
            layer.by_class = _zeros(n_classes, 2 * width)


def through(layer: nn.Module, x: Tensor, label: Tensor | None, style: Tensor | None = None) -> Tensor:
    """Pass N×C×H×W through a layer, and then through its classes' scales and shifts, if it has any."""
    x = layer(x, style) if isinstance(layer, ModulatedNorm) else layer(x)
    if (by_class := getattr(layer, "by_class", None)) is None:
        return x
    scale, shift = by_class(label).to(x.dtype)[:, :, None, None].chunk(2, 1)
    return torch.addcmul(shift, x, 1 + scale)


class ClassProjection(nn.Linear):
    """Scores N×width features by each image's own class (Miyato and Koyama 2018).

    As a linear layer it gets spectral norm wherever the rest of its network does.
    """

    def __init__(self, width: int, n_classes: int) -> None:
        super().__init__(width, n_classes, bias=False)

    def forward(self, features: Tensor, label: Tensor) -> Tensor:  # type: ignore[override]
        return (features * self.weight[label]).sum(1, keepdim=True)


def projection(n_classes: int, width: int) -> ClassProjection | None:
    return ClassProjection(width, n_classes) if n_classes else None


def projected(scores: Tensor, by_class: nn.Module | None, features: Tensor, label: Tensor | None) -> Tensor:
    """Add the projection of N×width features to all of an image's scores, if there are classes."""
    if by_class is None:
        return scores
    return scores + by_class(features, label).view(-1, *[1] * (scores.dim() - 1))


def dotted(outputs: Tensor, embedding: Tensor) -> Tensor:
    """Turn N×(k·width) outputs into N×k scores, by their dot products with N×width class embeddings."""
    return (outputs.unflatten(1, (-1, embedding.shape[1])) * embedding[:, None]).sum(2)


def class_tables(network: nn.Module, n_classes: int) -> set[str]:
    """Name the entries of a network's state dict that have a row for each class."""
    return {
        f"{prefix}.{name}"
        for prefix, layer in network.named_modules()
        if isinstance(layer, ClassProjection)
        or (isinstance(layer, nn.Embedding) and layer.num_embeddings == n_classes)
        for name, tensor in layer.state_dict().items()
        if len(tensor) == n_classes and name != "weight_v"
    }
