"""The decoder that writes captions and the evaluator that judges them (Dai et al. 2017).

A caption is N×T word numbers, END from its first END on.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganforge.config.spec import Spec
from ganforge.metrics.extractors import NETWORKS
from ganforge.tasks.caption.vocabulary import END

# What the image and the noise add to every input, then the LSTM's two states: each N×width.
State = tuple[Tensor, ...]


class ImageEmbedding(nn.Linear):
    """A linear layer on standardised features. An encoder's raw ones have a large part in common."""

    center: Tensor
    spread: Tensor

    def __init__(self, feature_dim: int, width: int) -> None:
        super().__init__(feature_dim, width)
        self.register_buffer("center", torch.zeros(feature_dim))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        """Take the mean and the deviation of the training images' N×feature_dim features."""
        self.center.copy_(features.mean(0))
        self.spread.copy_(features.var(0).mean().sqrt().clamp_min(1e-6))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward((features - self.center) / self.spread)


class Decoder(nn.Module):
    """An LSTM that sees the image and the noise beside every word."""

    uses_all_parameters = True

    def __init__(self, words: int, feature_dim: int, latent_dim: int, width: int) -> None:
        super().__init__()
        self.image = ImageEmbedding(feature_dim, width)
        # Named as in the image generators, so that a checkpoint that does not fit blames --latent_dim.
        self.l1 = nn.Linear(latent_dim, width, bias=False)
        self.embedding = nn.Embedding(words, width)
        self.cell = nn.LSTMCell(width, width)
        self.head = nn.Linear(width, words)

    def start(self, features: Tensor, noise: Tensor) -> State:
        """The state before the first word, from N×feature_dim and N×latent_dim."""
        condition = (self.image(features) + self.l1(noise)).float()
        return condition, condition.tanh(), torch.zeros_like(condition)

    def forward(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        """Float32 N×words logits of the word after `previous`, and the next state."""
        condition, hidden, memory = state
        hidden, memory = self.cell(self.embedding(previous) + condition, (hidden, memory))
        return self.head(hidden).float(), (condition, hidden, memory)

    def macs(self, length: int) -> int:
        """Multiply-accumulates for one caption of `length` words."""
        once = self.image.weight.numel() + self.l1.weight.numel()
        per_word = (self.cell.weight_ih, self.cell.weight_hh, self.head.weight)
        return once + length * sum(weight.numel() for weight in per_word)


class Evaluator(nn.Module):
    """The dot product of an image's embedding and a caption's."""

    uses_all_parameters = True

    def __init__(self, words: int, feature_dim: int, width: int) -> None:
        super().__init__()
        self.image = ImageEmbedding(feature_dim, width)
        self.embedding = nn.Embedding(words, width)
        self.cell = nn.LSTMCell(width, width)
        self.sentence = nn.Linear(width, width)

    def forward(self, features: Tensor, captions: Tensor) -> Tensor:
        """K×N logits that a person wrote the caption for the image, from N images and K×N×T captions."""
        words = captions.flatten(0, 1)
        hidden = memory = last = features.new_zeros(len(words), self.cell.hidden_size)
        # Padding is not read, but the first END is: it tells a finished caption from one that was cut.
        counts = F.pad(words[:, :-1] != END, (1, 0), value=True)
        for word, counted in zip(words.T, counts.T, strict=True):
            hidden, memory = self.cell(self.embedding(word), (hidden, memory))
            last = torch.where(counted[:, None], hidden, last)
        sentences = self.sentence(last).unflatten(0, captions.shape[:2])
        return (sentences.float() * self.image(features).float()).sum(dim=2)


def build_decoder(spec: Spec, words: int) -> Decoder:
    return Decoder(
        words, NETWORKS[spec.scoring.feature_extractor].width, spec.networks.latent_dim, spec.networks.gf_dim
    )


def build_evaluator(spec: Spec, words: int) -> Evaluator:
    return Evaluator(words, NETWORKS[spec.scoring.feature_extractor].width, spec.networks.df_dim)
