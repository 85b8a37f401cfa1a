"""TransGAN's self-attention (Jiang et al. 2021), with a learned bias for each relative position."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

_CACHED_SCORES = 2**18
_FUSED_WIDTH_STEP = 8


def small_normal(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.normal_(torch.empty(shape), std=0.02))


def position_bias(table: Tensor, side: int) -> Tensor:
    """A (2·side−1)²×heads table, by query-minus-key offset, as 1×heads×side²×side².

    Each query's row is a window of the table, so sliding one needs no index and no scatter in backward.
    """
    grid = table.t().unflatten(1, (2 * side - 1, 2 * side - 1)).flip(1, 2)
    rows = grid.unfold(2, side, 1).flip(2).contiguous()
    windows = rows.unfold(1, side, 1).flip(1).transpose(3, 4)
    return windows.reshape(1, -1, side**2, side**2).contiguous()


def attend_padded(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Attend with heads of a width that a GPU's fused kernels take. The zeros added change no score."""
    width = query.shape[-1]
    if missing := -width % _FUSED_WIDTH_STEP:
        query, key, value = (F.pad(each, (0, missing)) for each in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, bias, scale=width**-0.5)[..., :width]


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Softmax attention over N×heads×tokens×width, with `bias` added to the scaled scores."""
    # A gradient penalty has turned all fused kernels off, and they must stay so.
    if query.is_cuda and (torch.compiler.is_compiling() or torch.backends.cuda.mem_efficient_sdp_enabled()):
        # cuDNN's kernel is reported to give NaN gradients with a bias and 64 tokens (pytorch#196678).
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return attend_padded(query, key, value, bias)
    if bias is None or not bias.requires_grad or not query.is_cpu or torch.compiler.is_compiling():
        return F.scaled_dot_product_attention(query, key, value, bias)
    # The CPU's fused kernel gives no gradient for a bias. PyTorch's fallback is bound by memory, so
    # this takes a few images at a time, whose scores stay in the cache.
    images = max(1, _CACHED_SCORES * torch.get_num_threads() // bias.numel())
    scaled = query * query.shape[-1] ** -0.5
    parts = zip(scaled.split(images), key.transpose(2, 3).split(images), value.split(images), strict=True)
    return torch.cat([(q @ k).add_(bias).softmax(-1) @ v for q, k, v in parts])


def _swap_tiles(x: Tensor, shape: tuple[int, int, int, int], tokens: int) -> Tensor:
    return x.reshape(-1, *shape, x.shape[-1]).transpose(2, 3).reshape(-1, tokens, x.shape[-1])


class Attention(nn.Module):
    """Attention within `window`×`window` tiles of a square grid of tokens.

    With `window` None, the tokens have no positions. `noisy` adds a learned amount of noise to each.
    """

    def __init__(self, width: int, heads: int, window: int | None, noisy: bool) -> None:
        super().__init__()
        self.heads, self.window, self.noisy = heads, window, noisy
        if noisy:
            self.noise_strength_1 = nn.Parameter(torch.zeros(()))
        if window:
            self.relative_position_bias_table = small_normal((2 * window - 1) ** 2, heads)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)

    def _mix(self, x: Tensor, bias: Tensor | None, queries: int | None = None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        return self.proj(attend(query[:, :, :queries], key, value, bias).transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, queries: int | None = None) -> Tensor:
        """N×tokens×width to the same. Without positions, `queries` keeps only that many leading tokens."""
        if self.noisy:
            x = x + torch.randn_like(x[..., :1]) * self.noise_strength_1
        if self.window is None:
            return self._mix(x, None, queries)
        side, tokens = self.window, x.shape[1]
        across = math.isqrt(tokens) // side
        tiles = _swap_tiles(x, (across, side, across, side), side**2)
        mixed = self._mix(tiles, position_bias(self.relative_position_bias_table, side))
        return _swap_tiles(mixed, (across, across, side, side), tokens)
