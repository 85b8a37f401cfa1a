"""The peer: the work of `auto`, AutoGAN and TransGAN, in the plain PyTorch that one would write first.

It has ganforge's weights, and a test shows that it computes the same scores and gradients. It uses contiguous
tensors, builds and detaches the generator's graph, passes real and generated images separately, and takes the
discriminator's weight gradients in the generator's step. Its attention is explicit, with the position bias
gathered on each call. It borrows ganforge's augmentation and Muon.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import spectral_norm

from ganforge.config.spec import Spec
from ganforge.metrics.weights import read_weights
from ganforge.objectives.augment import Augmentation, mirror
from ganforge.training.muon import Muon
from models_search.families.transgan.attention import Attention
from models_search.layers import RewrittenConv


class _Cell(nn.Module):
    def __init__(self, width: int, mode: str, shortcut: bool, skips: int) -> None:
        super().__init__()
        self.mode = mode
        self.c1, self.c2 = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.c_sc = nn.Conv2d(width, width, 1) if shortcut else None
        self.skip_in_ops = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(skips))

    def forward(self, x: Tensor, skips: list[Tensor]) -> tuple[Tensor, Tensor]:
        size = 2 * x.shape[-1]
        middle = self.c1(F.interpolate(F.relu(x), size, mode=self.mode))
        for conv, skip in zip(self.skip_in_ops, skips, strict=True):
            middle = middle + conv(F.interpolate(skip, size, mode=self.mode))
        out = self.c2(F.relu(middle))
        return (out + self.c_sc(F.interpolate(x, size, mode=self.mode)) if self.c_sc else out), middle


class AutoGanGenerator(nn.Module):
    def __init__(self, width: int, latent_dim: int) -> None:
        super().__init__()
        self.l1 = nn.Linear(latent_dim, 16 * width)
        self.cell1 = _Cell(width, "nearest", shortcut=True, skips=0)
        self.cell2 = _Cell(width, "bilinear", shortcut=True, skips=1)
        self.cell3 = _Cell(width, "nearest", shortcut=False, skips=2)
        self.to_rgb = nn.Sequential(
            nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 3, 3, padding=1), nn.Tanh()
        )

    def forward(self, z: Tensor) -> Tensor:
        x, skips = self.l1(z).view(len(z), -1, 4, 4), list[Tensor]()
        for cell in (self.cell1, self.cell2, self.cell3):
            x, skip = cell(x, skips)
            skips = [*skips, skip]
        return self.to_rgb(x)


class _DisBlock(nn.Module):
    def __init__(self, inputs: int, width: int, halve: bool) -> None:
        super().__init__()
        self.c1 = spectral_norm(nn.Conv2d(inputs, width, 3, padding=1))
        self.c2 = spectral_norm(nn.Conv2d(width, width, 3, padding=1))
        self.c_sc = spectral_norm(nn.Conv2d(inputs, width, 1)) if halve else None
        self.first = inputs == 3

    def forward(self, x: Tensor) -> Tensor:
        out = self.c2(F.relu(self.c1(x if self.first else F.relu(x))))
        if self.c_sc is None:
            return out + x
        return F.avg_pool2d(out, 2) + (
            self.c_sc(F.avg_pool2d(x, 2)) if self.first else F.avg_pool2d(self.c_sc(x), 2)
        )


class AutoGanDiscriminator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block1, self.block2 = _DisBlock(3, width, halve=True), _DisBlock(width, width, halve=True)
        self.block3, self.block4 = _DisBlock(width, width, halve=False), _DisBlock(width, width, halve=False)
        self.l5 = spectral_norm(nn.Linear(width, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return self.l5(F.relu(self.block4(self.block3(self.block2(self.block1(x))))).sum((2, 3)))


class LightGenerator(nn.Module):
    """Takes over a `conv_gen`'s layers, and enlarges before it convolves."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.ours = ours
        for layer in ours.modules():
            if isinstance(layer, RewrittenConv):
                layer.rewrite = False

    def forward(self, z: Tensor) -> Tensor:
        x = self.ours.l1(z).unflatten(1, self.ours.bottom).permute(0, 3, 1, 2)
        return self.ours.stages(x.contiguous(), None, self.ours.to_style(z))


class ProjectedDiscriminator(nn.Module):
    """Puts the heads of a `projected` that has no spectral norm on torchvision's ResNet-18."""

    # The branch on the pixels weighs as much as the three heads together.
    shares = (1 / 6,) * 3 + (1 / 2,)
    mean: Tensor
    std: Tensor

    def __init__(self, ours: Any, weights: Path | None) -> None:
        super().__init__()
        self.heads, self.pixels = ours.heads, ours.pixels
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                spectral_norm(layer)
        net = torchvision.models.resnet18()
        net.load_state_dict(read_weights("resnet18", weights)[0])
        first = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1)
        self.body = nn.ModuleList([first, net.layer2, net.layer3]).eval().requires_grad_(False)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        x, scores = ((images + 1) / 2 - self.mean) / self.std, []
        for layer, head in zip(self.body, self.heads, strict=True):
            scores.append(head(x := layer(x)))
        return [*scores, self.pixels(images)]


class _ExplicitAttention(nn.Module):
    """Takes over an unwindowed `Attention`'s weights, and gathers the position bias on each call."""

    index: Tensor

    def __init__(self, ours: Attention) -> None:
        super().__init__()
        self.ours = ours
        side = ours.window or 1
        rows, columns = torch.arange(side**2) // side, torch.arange(side**2) % side
        offsets = (rows[:, None] - rows + side - 1) * (2 * side - 1) + columns[:, None] - columns + side - 1
        self.register_buffer("index", offsets)

    def forward(self, x: Tensor, queries: int | None = None) -> Tensor:
        ours = self.ours
        if ours.noisy:
            x = x + torch.randn_like(x[..., :1]) * ours.noise_strength_1
        query, key, value = ours.qkv(x).reshape(*x.shape[:2], 3, ours.heads, -1).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(2, 3) / math.sqrt(query.shape[-1])
        if ours.window:
            scores = scores + ours.relative_position_bias_table[self.index].permute(2, 0, 1).contiguous()
        return ours.proj((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))


def with_explicit_attention(network: nn.Module) -> nn.Module:
    for block in list(network.modules()):
        if isinstance(attention := getattr(block, "attn", None), Attention):
            block.attn = _ExplicitAttention(attention)
    vars(network)["last_queries"] = None
    return network


def training_step(
    generator: nn.Module, discriminator: nn.Module, images: Tensor, spec: Spec
) -> Callable[[], None]:
    """One generator step and its discriminator steps. `images` are floats, already on the device."""
    betas, device = (spec.optimizer.beta1, spec.optimizer.beta2), images.device
    g_kind = Muon if spec.optimizer.optimizer == "muon" else torch.optim.Adam
    g_optimizer = g_kind(generator.parameters(), spec.optimizer.g_lr, betas)
    d_optimizer = torch.optim.Adam(discriminator.parameters(), spec.optimizer.d_lr, betas)
    averages = [parameter.detach().clone() for parameter in generator.parameters()]
    augment = Augmentation(spec.objective.diff_aug)

    def mean_of(term: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        if isinstance(scores := discriminator(augment(batch)), Tensor):
            return term(scores).mean()
        pairs = zip(ProjectedDiscriminator.shares, scores, strict=True)
        return torch.stack([share * term(each).mean() for share, each in pairs]).sum()

    def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
        if spec.objective.loss == "hinge":
            return mean_of(lambda s: F.relu(1 - s), real) + mean_of(lambda s: F.relu(1 + s), fake)
        real_scores, fake_scores = discriminator(real), discriminator(fake)
        between = fake.lerp(real, torch.rand(len(real), 1, 1, 1, device=device)).requires_grad_()
        (slope,) = torch.autograd.grad(discriminator(between).sum(), between, create_graph=True)
        penalty = 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()
        return fake_scores.mean() - real_scores.mean() + penalty + 1e-3 * real_scores.mean().square()

    def update(network: nn.Module, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        if spec.optimizer.clip_grad:
            nn.utils.clip_grad_norm_(network.parameters(), spec.optimizer.clip_grad)
        optimizer.step()

    def step() -> None:
        for _ in range(spec.steps.n_critic):
            real = images[torch.randint(len(images), (spec.steps.dis_batch_size,), device=device)]
            real = mirror(real, torch.rand(len(real), device=device) < 0.5) if spec.data.flip else real
            fake = generator(torch.randn(len(real), spec.networks.latent_dim, device=device)).detach()
            update(discriminator, d_optimizer, discriminator_loss(real, fake))
        fake = generator(torch.randn(spec.steps.gen_batch_size, spec.networks.latent_dim, device=device))
        update(generator, g_optimizer, mean_of(torch.neg, fake))
        for average, parameter in zip(averages, generator.parameters(), strict=True):
            average.mul_(spec.average.ema).add_(parameter.detach(), alpha=1 - spec.average.ema)

    return step
