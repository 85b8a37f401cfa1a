"""TransGAN's block. Attribute names are the keys of its checkpoints."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.errors import UserError
from models_search.families.transgan.attention import Attention


@dataclass(frozen=True)
class BlockStyle:
    """What all the blocks of one network have in common."""

    heads: int
    mlp_ratio: int
    norm: str
    activation: str
    dropout: float
    noisy: bool = False
    residual_scale: float = 1.0


def attention_window(side: int, window_above: int, window: int, flag: str) -> int:
    """The side of the tiles that a stage of `side`×`side` tokens attends within."""
    if side <= max(window_above, window):
        return side
    if side % window:
        raise UserError(
            f"{flag} {window} does not tile a stage {side} tokens wide. Choose a divisor of {side}."
        )
    return window


class TokenNorm(nn.Module):
    """Normalises N×tokens×width. `ln`, `pn` and `none` treat each token by itself."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.norm = {"ln": nn.LayerNorm, "bn": nn.BatchNorm1d, "in": nn.InstanceNorm1d}.get(
            kind, nn.Identity
        )(width)

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "pn":
            return x * (x.square().mean(-1, keepdim=True) + 1e-8).rsqrt()
        if self.kind in ("bn", "in"):
            return self.norm(x.transpose(1, 2)).transpose(1, 2)
        return self.norm(x)


class Mlp(nn.Module):
    def __init__(self, width: int, ratio: int, activation: str) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, ratio * width)
        self.act = nn.GELU() if activation == "gelu" else nn.LeakyReLU(0.2)
        self.fc2 = nn.Linear(ratio * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


class TransformerBlock(nn.Module):
    """Pre-norm attention, then a pre-norm MLP, each added to its input."""

    def __init__(self, width: int, window: int | None, style: BlockStyle) -> None:
        super().__init__()
        self.style = style
        self.norm1 = TokenNorm(style.norm, width)
        self.attn = Attention(width, style.heads, window, style.noisy)
        self.norm2 = TokenNorm(style.norm, width)
        self.mlp = Mlp(width, style.mlp_ratio, style.activation)

    def _add(self, x: Tensor, branch: Tensor) -> Tensor:
        x = x + F.dropout(branch, self.style.dropout, self.training)
        return x if self.style.residual_scale == 1 else x * self.style.residual_scale

    def forward(self, x: Tensor, queries: int | None = None) -> Tensor:
        """N×tokens×width to the same, or to the first `queries` tokens alone."""
        x = self._add(x[:, :queries], self.attn(self.norm1(x), queries))
        return self._add(x, self.mlp(self.norm2(x)))


def blocks(depth: int, width: int, window: int, style: BlockStyle) -> nn.Sequential:
    return nn.Sequential(*(TransformerBlock(width, window, style) for _ in range(depth)))
