"""CycleGAN's networks (Zhu et al. 2017): a ResNet generator and a PatchGAN discriminator."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from models_search.families.cyclegan import CycleModelSettings, most_patch_layers
from models_search.layers import UpConv3x3, stage_widths
from models_search.layers.initialization import initialize
from models_search.layers.spectral import add_spectral_norm
from models_search.registry import check_size, measure_call

M = TypeVar("M", bound=nn.Module)
# The generator halves the side twice, and then still needs two pixels to reflect.
_SIDE_STEP, _LEAST_SIDE = 4, 8
# The input skip passes through the inverse of the final tanh, which is infinite at black and white.
_SKIP_RANGE = 0.95


def _instance_norm(width: int) -> nn.Module:
    """Return instance norm as one group per channel. `InstanceNorm2d` blows up a flat image's rounding."""
    return nn.GroupNorm(width, width, affine=False)


def _stage(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(convolution, _instance_norm(convolution.out_channels), nn.ReLU(inplace=True))


def _reflecting(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode="reflect")


def _doubling(inputs: int, outputs: int, upsampling: str) -> nn.Conv2d | nn.ConvTranspose2d:
    if upsampling == "transposed":
        return nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1)
    return UpConv3x3(inputs, outputs, upsampling)


class ResnetBlock(nn.Sequential):
    def __init__(self, width: int, dropout: float) -> None:
        first, second = _reflecting(width, width, 3), _reflecting(width, width, 3)
        super().__init__(_stage(first), nn.Dropout(dropout), second, _instance_norm(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Translator(nn.Module):
    """N×inputs×H×W to N×outputs×H×W, both in [-1, 1], for any H and W."""

    uses_all_parameters = True

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        blocks: int,
        upsampling: str = "transposed",
        dropout: float = 0.0,
        input_skip: bool = False,
    ) -> None:
        super().__init__()
        self.inputs, self.outputs, self.width = inputs, outputs, width
        widths = stage_widths(width, 3)
        self.stem = _stage(_reflecting(inputs, width, 7))
        self.reduce = nn.Sequential(*(_stage(nn.Conv2d(a, b, 3, 2, 1)) for a, b in pairwise(widths)))
        self.residual = nn.Sequential(*(ResnetBlock(widths[-1], dropout) for _ in range(blocks)))
        # Under the mode's name, so that weights trained with one mode are refused by another.
        doublings = (_stage(_doubling(a, b, upsampling)) for a, b in pairwise(widths[::-1]))
        self.enlarge = nn.ModuleDict({upsampling: nn.Sequential(*doublings)})
        self.head = _reflecting(width, outputs, 7)
        self.input_gain = nn.Parameter(torch.ones(())) if input_skip else None

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        below, right = (max(-side % _SIDE_STEP, _LEAST_SIDE - side) for side in (height, width))
        x = F.pad(images, (0, right, 0, below), "replicate") if below or right else images
        for part in (self.stem, self.reduce, self.residual, *self.enlarge.values(), self.head):
            x = part(x)
        x = x[:, :, :height, :width].float()
        if self.input_gain is not None:
            x = x + self.input_gain * (_SKIP_RANGE * images.float()).atanh()
        return x.tanh()


class PatchDiscriminator(nn.Module):
    """N×C×H×W to N×1×h×w: a score for each of many overlapping patches."""

    uses_all_parameters = True

    def __init__(self, channels: int, width: int, halvings: int) -> None:
        super().__init__()
        widths = stage_widths(width, halvings + 1)
        layers: list[nn.Module] = [nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
        for stage, (inputs, outputs) in enumerate(pairwise(widths), 1):
            convolution = nn.Conv2d(inputs, outputs, 4, stride=2 if stage < halvings else 1, padding=1)
            layers += [convolution, _instance_norm(outputs), nn.LeakyReLU(0.2, inplace=True)]
        self.patches = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, padding=1))

    def forward(self, images: Tensor) -> Tensor:
        return self.patches(images).float()


def domain_channels(spec: Spec) -> dict[str, int]:
    if (channels_b := spec[CycleModelSettings].channels_b) not in (None, 1, 3):
        raise UserError(f"--channels_b cannot be {channels_b}: use 1 or 3.")
    return {"A": spec.data.channels, "B": channels_b or spec.data.channels}


def build_translator(spec: Spec, source: str, target: str) -> Translator:
    """An initialised generator from one domain, "A" or "B", to the other."""
    channels, shared, own = domain_channels(spec), spec.networks, spec[CycleModelSettings]
    if own.input_skip and channels["A"] != channels["B"]:
        raise UserError("--input_skip adds the input to the output, so --channels_b must equal --channels.")
    shape = (shared.gf_dim, own.res_blocks, own.upsampling, shared.dropout, own.input_skip)
    return _build(lambda: Translator(channels[source], channels[target], *shape), spec, "generator")


def build_patch_discriminator(spec: Spec, domain: str) -> PatchDiscriminator:
    channels, halvings = domain_channels(spec)[domain], spec[CycleModelSettings].patch_layers
    if halvings > most_patch_layers(spec.data.size):
        raise UserError(
            f"--img_size {spec.data.img_size} is too small for --patch_layers {halvings}: "
            "after that many halvings the side must still be 3. Raise the one or lower the other."
        )
    return _build(lambda: PatchDiscriminator(channels, spec.networks.df_dim, halvings), spec, "discriminator")


def _build(make: Callable[[], M], spec: Spec, role: str) -> M:
    check_size(make, spec, role)
    network, settings = make(), spec.networks
    if settings.g_spectral_norm if role == "generator" else settings.d_spectral_norm:
        add_spectral_norm(network)
    initialize(network, settings.init_type, settings.init_gain)
    return network


def measure_translator(spec: Spec) -> tuple[int, int]:
    """The A-to-B generator's parameters, and its multiply-accumulates for one image of `img_size`."""
    with torch.device("meta"), torch.no_grad():
        network = build_translator(spec, "A", "B").eval()
        return measure_call(network, lambda: network(torch.empty(1, *spec.data.shape)))
