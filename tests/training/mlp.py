"""A user's model file. Environment variables make it misbehave at a chosen pass."""

import os
import time
from pathlib import Path

import torch
from torch import nn


class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        shape = (args.channels, args.img_size, args.img_size)
        self.l1 = nn.Linear(args.latent_dim, 8)
        self.l2 = nn.Linear(8, args.channels * args.img_size**2)
        self.shape = nn.Unflatten(1, shape)

    def forward(self, z):
        return self.shape(self.l2(self.l1(z).tanh()).tanh())


class Discriminator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.l1 = nn.Linear(args.channels * args.img_size**2, 8)
        self.l2 = nn.Linear(8, 1)
        self.fault, _, at = os.environ.get("MLP_FAULT", "").partition("@")
        self.passes_left = int(at or 0)

    def forward(self, images):
        scores = self.l2(self.l1(images.flatten(1)).tanh())
        return self._misbehave(scores) if self.fault else scores

    def _misbehave(self, scores):
        self.passes_left -= 1
        if self.passes_left > 0:
            return scores
        if self.fault == "nan":
            return scores * torch.nan
        if self.fault == "dead":
            return scores * 0
        if self.fault == "memory":
            torch.empty(2**58)
        if self.fault == "pause" and self.passes_left == 0:
            # Holds the step open until the test has sent its signal.
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            Path(f"paused-{rank}-{os.getpid()}").touch()
            while not Path("go").exists():
                time.sleep(0.02)
        return scores
