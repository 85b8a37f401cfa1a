"""AutoGAN's cells (Gong et al. 2019). Attribute names are the keys of its checkpoints."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from models_search.families.autogan import CellSpec
from models_search.layers import Conv1x1Pool, Conv3x3Pool, UpConv1x1, UpConv3x3
from models_search.layers.conditioning import through
from models_search.layers.cutting import Channels, chain


def _deconv(width: int) -> nn.Module:
    return nn.ConvTranspose2d(width, width, 2, stride=2)


def _conv3x3(inputs: int, outputs: int, up: str | None) -> nn.Module:
    if up in ("nearest", "bilinear"):
        return UpConv3x3(inputs, outputs, up)
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _conv1x1(inputs: int, outputs: int, up: str, scale: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 1) if up == "deconv" else UpConv1x1(inputs, outputs, up, scale)


def _norm(width: int, kind: str) -> nn.Module:
    if kind == "instance":
        # One group per channel is instance norm, and unlike InstanceNorm2d it keeps channels last.
        return nn.GroupNorm(width, width, affine=False)
    return nn.BatchNorm2d(width) if kind == "batch" else nn.Identity()


class Block(nn.Module):
    """A 3×3 convolution with its norm and ReLU before or after it. `up` doubles the side first."""

    def __init__(self, inputs: int, outputs: int, spec: CellSpec, up: str | None) -> None:
        super().__init__()
        self.pre_activation = spec.pre_activation
        self.deconv = _deconv(inputs) if up == "deconv" else nn.Identity()
        self.conv = _conv3x3(inputs, outputs, up)
        self.bn = _norm(inputs if spec.pre_activation else outputs, spec.norm)

    def forward(self, x: Tensor, label: Tensor | None = None) -> Tensor:
        if self.pre_activation:
            return self.conv(self.deconv(F.relu(through(self.bn, x, label))))
        return F.relu_(through(self.bn, self.conv(self.deconv(x)), label))


class Cell(nn.Module):
    """Cell `index`, from 0, with only the branches that `spec` uses. It doubles the side.

    `widths` are the whole generator's: its first layer's, then each cell's in its middle and at its end.
    """

    def __init__(self, widths: Sequence[int], spec: CellSpec, index: int) -> None:
        super().__init__()
        self.spec = spec
        inputs, middle, outputs = widths[2 * index : 2 * index + 3]
        skips = widths[1::2]
        self.add_blocks(inputs, middle, outputs)
        transposed = spec.up == "deconv"
        if spec.shortcut:
            self.deconv_sc = _deconv(inputs) if transposed else nn.Identity()
            self.c_sc = _conv1x1(inputs, outputs, spec.up, 2)
        if transposed and index - 1 in spec.skips:
            self.skip_deconvx2 = _deconv(skips[index - 1])
        if transposed and index - 2 in spec.skips:
            self.skip_deconvx4 = nn.Sequential(_deconv(skips[index - 2]), _deconv(skips[index - 2]))
        self.skip_in_ops = nn.ModuleDict(
            {str(at): _conv1x1(skips[at], middle, spec.up, 2 ** (index - at)) for at in spec.skips}
        )

    def _block_name(self, number: int) -> str:
        return f"{'pre' if self.spec.pre_activation else 'post'}_conv{number}"

    def add_blocks(self, inputs: int, middle: int, outputs: int) -> None:
        self.add_module(self._block_name(1), Block(inputs, middle, self.spec, self.spec.up))
        self.add_module(self._block_name(2), Block(middle, outputs, self.spec, None))

    def block(self, number: int, x: Tensor, label: Tensor | None) -> Tensor:
        return getattr(self, self._block_name(number))(x, label)

    def block_layers(self, number: int) -> tuple[nn.Module, list[nn.Module]]:
        """Return a block's norm, and its convolutions in their order."""
        block = getattr(self, self._block_name(number))
        return block.bn, [block.deconv, block.conv]

    def connect(self, groups: Sequence[Channels], index: int) -> list[Channels]:
        """Enter its layers in `groups`, of which each width has one. Return the groups inside its paths."""
        inputs, middle, outputs = groups[2 * index : 2 * index + 3]
        inner = []
        for number, source, target in ((1, inputs, middle), (2, middle, outputs)):
            norm, convolutions = self.block_layers(number)
            (source if self.spec.pre_activation else target).writers.append(norm)
            inner += chain(source, convolutions, target)
        if self.spec.shortcut:
            inner += chain(inputs, [self.deconv_sc, self.c_sc], outputs)
        for at in self.spec.skips:
            doublings: list[nn.Module] = []
            if self.spec.up == "deconv":
                doublings = [self.skip_deconvx2] if at == index - 1 else list(self.skip_deconvx4)
            inner += chain(groups[2 * at + 1], [*doublings, self.skip_in_ops[str(at)]], middle)
        return inner

    def forward(
        self, x: Tensor, skips: Sequence[Tensor], label: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The output and this cell's own skip, given the skips of all earlier cells."""
        middle = self.block(1, x, label)
        for source in self.spec.skips:
            skip = skips[source]
            if self.spec.up == "deconv":
                skip = self.skip_deconvx2(skip) if source == len(skips) - 1 else self.skip_deconvx4(skip)
            # Adding into a tensor that no backward needs saves allocating a full-size one.
            middle = self.skip_in_ops[str(source)](skip).add_(middle)
        out = self.block(2, middle, label)
        if self.spec.shortcut:
            out = self.c_sc(self.deconv_sc(x)).add_(out)
        return out, middle


class FixedCell(Cell):
    """A pre-activation cell under the flat names of the published models' checkpoints."""

    def add_blocks(self, inputs: int, middle: int, outputs: int) -> None:
        self.c1, self.c2 = _conv3x3(inputs, middle, self.spec.up), _conv3x3(middle, outputs, None)
        self.n1, self.n2 = _norm(inputs, self.spec.norm), _norm(middle, self.spec.norm)

    def block_layers(self, number: int) -> tuple[nn.Module, list[nn.Module]]:
        return (self.n1, [self.c1]) if number == 1 else (self.n2, [self.c2])

    def block(self, number: int, x: Tensor, label: Tensor | None) -> Tensor:
        conv, norm = (self.c1, self.n1) if number == 1 else (self.c2, self.n2)
        return conv(F.relu(through(norm, x, label)))


class DisBlock(nn.Module):
    """A residual discriminator block. The `first` one takes images, so it skips the leading ReLU."""

    def __init__(self, inputs: int, outputs: int, halve: bool, first: bool = False) -> None:
        super().__init__()
        self.first = first
        self.c1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.c2 = Conv3x3Pool(outputs, outputs) if halve else nn.Conv2d(outputs, outputs, 3, padding=1)
        self.c_sc = Conv1x1Pool(inputs, outputs) if halve else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.c2(F.relu_(self.c1(x if self.first else F.relu(x)))).add_(self.c_sc(x))
