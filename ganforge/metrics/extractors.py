"""A feature network at a stated input size, loaded once in each process."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import torch
from PIL import ImageColor
from torch.nn import functional as F

from ganforge.alpha import flattened, has_alpha, premultiplied
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.metrics.convolutions import fastest_layout
from ganforge.metrics.inception import Inception
from ganforge.metrics.isolation import isolated
from ganforge.metrics.networks import DinoV2, FeatureNetwork, Pixels, ResNet18
from ganforge.metrics.weights import read_weights
from ganforge.protocol import NO_WEIGHTS

NETWORKS: dict[str, type[FeatureNetwork]] = {
    "inception": Inception,
    "resnet18": ResNet18,
    "dinov2": DinoV2,
    "pixels": Pixels,
}
MAX_SIZE = 1024

# Input pixels in one pass. A CPU is fastest while the activations stay in its cache.
_CPU_PIXELS = 4 * 299**2
_GPU_PIXELS = 64 * 299**2


@dataclasses.dataclass(frozen=True)
class Extractor:
    name: str
    weights: str
    size: int
    network: FeatureNetwork
    device: torch.device
    # The colour that it sees behind RGBA images, as #rrggbb. Without one it takes no such images.
    background: str | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that decides an image's features, under the protocol's names."""
        return {
            "extractor": self.name,
            "weights": self.weights,
            "extractor_size": self.size,
            "resize": self.network.resize,
        } | ({"background": self.background} if self.background else {})

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Float32 N×width features, on the device, of uint8 N×C×H×W images."""
        channels = (1, 3, 4) if self.background else (1, 3)
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] not in channels:
            raise UserError(
                "Only uint8 N×C×H×W images with 1 or 3 channels, or 4 under --channels 4, can be scored, "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )
        budget = _CPU_PIXELS if self.device.type == "cpu" else _GPU_PIXELS
        batch_size = max(1, budget // max(self.size**2, images.shape[2] * images.shape[3]))
        batches = images.to(self.device).split(batch_size)
        return torch.cat([self.network(self._as_seen(batch.float()), self.size) for batch in batches])

    def _as_seen(self, images: torch.Tensor) -> torch.Tensor:
        """Return RGB images in [0, 255]. Where there is a background, `Pixels` gets the alpha too."""
        if not self.background:
            return images.expand(-1, 3, -1, -1)
        if not has_alpha(images):
            images = F.pad(images.expand(-1, 3, -1, -1), (0, 0, 0, 0, 0, 1), value=255)
        colours = 127.5 * (flattened(premultiplied(images / 127.5 - 1), self.background) + 1)
        return torch.cat([colours, images[:, 3:]], dim=1) if self.name == "pixels" else colours


def input_size(name: str, asked: int | None, what: str = "an --extractor_size") -> int:
    """Return the side of an extractor's input. A refusal calls the size that was `asked` for `what`."""
    kind = NETWORKS[name]
    if asked is None or asked == kind.own_size:
        return kind.own_size
    if kind is Pixels:
        raise UserError(f"pixels always averages to 8×8, so it cannot take {what}. Leave out the {asked}.")
    if not kind.least_size <= asked <= MAX_SIZE or asked % kind.size_step:
        multiple = f" that is a multiple of {kind.size_step}" if kind.size_step > 1 else ""
        raise UserError(f"{name} needs {what} from {kind.least_size} to {MAX_SIZE}{multiple}, not {asked}.")
    return asked


def load_extractor(settings: ScoreSettings, device: torch.device, background: str | None = None) -> Extractor:
    """Load the extractor that `settings` name. RGBA images need a `background`."""
    background = background and "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(background))
    name = settings.feature_extractor
    size = input_size(name, settings.extractor_size)
    if name == "pixels":
        if settings.extractor_weights:
            raise UserError("pixels has no weights. Leave out --extractor_weights.")
        return Extractor(name, NO_WEIGHTS, size, Pixels(4 if background else 3), device, background)
    chosen = expanded(settings.extractor_weights).absolute() if settings.extractor_weights else None
    modified = chosen.stat().st_mtime_ns if chosen and chosen.exists() else None
    network, digest = _load_network(name, chosen, modified, device)
    return Extractor(name, digest, size, network, device, background)


@functools.lru_cache(maxsize=4)
def _load_network(
    name: str, chosen: Path | None, _modified: int | None, device: torch.device
) -> tuple[FeatureNetwork, str]:
    state, digest = read_weights(name, chosen)
    try:
        with isolated(device):
            network: Any = NETWORKS[name](state)
            return network.to(device, memory_format=fastest_layout(device)).eval(), digest
    except ValueError as error:
        raise UserError(
            f"{chosen or 'The download'} does not hold {name} weights: {error}. "
            "Check --extractor_weights against --feature_extractor."
        ) from error


def forget_extractors() -> None:
    """Let go of the networks that this process has loaded."""
    _load_network.cache_clear()
