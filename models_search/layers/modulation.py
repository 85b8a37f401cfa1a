"""A norm that lets the latent act on every stage of a generator."""

from torch import Tensor, nn
from torch.nn import functional as F

_EPSILON = 1e-6


class ModulatedNorm(nn.Linear):
    """Normalises each pixel's channels, and then scales and shifts them by the image's own style.

    These are ProGAN's pixel norm (Karras et al. 2018) and self-modulation (Chen et al. 2019). Together they
    let a young generator vary its colours from image to image. With batch norm, or with pixel norm alone, its
    first images all share one palette, which keeps changing.
    """

    def __init__(self, style_width: int, num_features: int) -> None:
        super().__init__(style_width, 2 * num_features)
        self.num_features = num_features
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:  # type: ignore[override]
        """Take N×C×H×W features and N×style_width styles."""
        scale, shift = super().forward(style)[:, None, None].chunk(2, 3)
        normed = F.rms_norm(x.permute(0, 2, 3, 1), (self.num_features,), eps=_EPSILON)
        return (normed.to(scale.dtype) * (1 + scale) + shift).permute(0, 3, 1, 2)
