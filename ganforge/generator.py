"""Makes a generator's inputs and runs it. Training, scoring, measuring, sampling and export all use this."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_LATENTS_PER_SEED = 64
_LATENTS_PER_MEAN = 4096


def latents(indices: range, latent_dim: int, seed: int) -> torch.Tensor:
    """Draw normal N×latent_dim. Latent i depends on `seed` and i alone, however they are batched."""
    if not indices:
        return torch.empty(0, latent_dim)
    blocks, rows = np.divmod(np.asarray(indices), _LATENTS_PER_SEED)
    needed, places = np.unique(blocks, return_inverse=True)
    shape = (_LATENTS_PER_SEED, latent_dim)
    noise = [np.random.default_rng([seed, block]).standard_normal(shape, np.float32) for block in needed]
    return torch.from_numpy(np.stack(noise)[places, rows])


def weights_digest(network: nn.Module) -> str:
    """Name a network by its parameters and buffers."""
    found = hashlib.sha256()
    for each in (*network.parameters(), *network.buffers()):
        found.update(each.detach().float().cpu().numpy().tobytes())
    return found.hexdigest()[:16]


class GeneratorInput(NamedTuple):
    """Holds N×latent_dim latents, N class numbers if there are classes, and N×... noise for each layer."""

    latent: Tensor
    label: Tensor | None = None
    noise: tuple[Tensor, ...] = ()
    # For style mixing: N more latents, and N×layers booleans that say which layers take their styles.
    mixing: tuple[Tensor, ...] = ()

    def map(self, change: Callable[[Tensor], Tensor]) -> "GeneratorInput":
        label = None if self.label is None else change(self.label)
        noise, mixing = (tuple(map(change, parts)) for parts in (self.noise, self.mixing))
        return GeneratorInput(change(self.latent), label, noise, mixing)


class GeneratorInterface:
    """Wraps a generator network, which always takes latents.

    One with `num_labels` is also given `label=`, and one with `noise_shapes` is given `noise=`. One with
    `num_styles` has a method `styles(z)`, which gives N×num_styles×width, and may be given `styles=` to
    use in place of its latents' own.
    """

    def __init__(self, network: nn.Module, latent_dim: int, device: torch.device | str = "cpu") -> None:
        self.network, self.latent_dim, self.device = network, latent_dim, torch.device(device)
        self.num_labels: int = getattr(network, "num_labels", 0)
        self.noise_shapes: list[tuple[int, ...]] = list(getattr(network, "noise_shapes", ()))
        self.num_styles: int = getattr(network, "num_styles", 0)
        self._mean_styles: dict[int, Tensor] = {}

    def inputs(
        self, indices: range, seed: int, classes: Sequence[int] | np.ndarray | None = None
    ) -> GeneratorInput:
        """Return the inputs with these numbers. Each depends on `seed` and its number alone.

        A conditional generator's take the class numbers in `classes` in turn, or else all of its own.
        """
        label, turns = None, range(self.num_labels) if classes is None else classes
        if self.num_labels:
            label = torch.tensor([turns[index % len(turns)] for index in indices], dtype=torch.long)
        streams = [np.random.default_rng([seed, index, 1]) for index in indices if self.noise_shapes]
        noise = tuple(
            torch.from_numpy(np.stack([stream.standard_normal(shape, np.float32) for stream in streams]))
            for shape in self.noise_shapes
        )
        return GeneratorInput(latents(indices, self.latent_dim, seed), label, noise).map(
            lambda t: t.to(self.device)
        )

    def random_inputs(self, randn: Callable[..., Tensor], count: int, label: Tensor | None) -> GeneratorInput:
        """Return a training batch's inputs, drawn by `randn(count, *shape)`."""
        latent = randn(count, self.latent_dim)
        return GeneratorInput(latent, label, tuple(randn(count, *shape) for shape in self.noise_shapes))

    def mixed(self, inputs: GeneratorInput, other: Tensor, coins: Tensor, share: float) -> GeneratorInput:
        """Make a `share` of the inputs switch to the `other` latents, at a random layer after the first.

        `coins` is N×2, uniform in [0, 1).
        """
        first = 1 + (coins[:, :1] * (self.num_styles - 1)).floor()
        switched = torch.arange(self.num_styles, device=coins.device) >= first
        return inputs._replace(mixing=(other, switched & (coins[:, 1:] < share)))

    def styles(self, inputs: GeneratorInput) -> Tensor:
        """Return each layer's style, N×num_styles×width, after any mixing."""
        network: Any = self.network
        styles = network.styles(inputs.latent, **self._label(inputs))
        if not inputs.mixing:
            return styles
        other, switched = inputs.mixing
        return torch.where(switched[..., None], network.styles(other, **self._label(inputs)), styles)

    def mean_styles(self, label: Tensor | None) -> Tensor:
        """Return the mean style of each class in `label`, N×num_styles×width; without classes, 1×...

        The means are kept, so this is for a generator whose weights no longer change.
        """
        numbers = [0] if label is None else label.tolist()
        for number in set(numbers) - self._mean_styles.keys():
            z = latents(range(_LATENTS_PER_MEAN), self.latent_dim, seed=0).to(self.device)
            with torch.no_grad():
                styles = self.styles(GeneratorInput(z, torch.full((len(z),), number, device=self.device)))
            self._mean_styles[number] = styles.mean(0)
        return torch.stack([self._mean_styles[number] for number in numbers])

    def truncated(self, inputs: GeneratorInput, psi: float) -> Tensor:
        """Return images nearer the typical one: `psi` 1 changes nothing, and 0 gives that image itself.

        Styles move towards their class's mean. A generator without styles has its latents scaled.
        """
        if psi == 1 or not self.num_styles:
            return self(inputs._replace(latent=psi * inputs.latent))
        return self(inputs, self.mean_styles(inputs.label).lerp(self.styles(inputs), psi))

    def _label(self, inputs: GeneratorInput) -> dict[str, Any]:
        return {"label": inputs.label} if self.num_labels else {}

    def __call__(self, inputs: GeneratorInput, styles: Tensor | None = None) -> Tensor:
        """Return N×C×H×W images in about [-1, 1]."""
        more = self._label(inputs)
        if styles is not None or inputs.mixing:
            more["styles"] = self.styles(inputs) if styles is None else styles
        if self.noise_shapes:
            more["noise"] = inputs.noise
        return self.network(inputs.latent, **more)
