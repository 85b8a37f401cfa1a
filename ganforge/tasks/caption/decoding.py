"""Running the decoder: along given words, at random, greedily, and from every prefix of a caption.

Random choices come from uniform numbers that the caller draws, so they are the same on any number of ranks.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ganforge.tasks.caption.networks import Decoder, State
from ganforge.tasks.caption.vocabulary import END, UNKNOWN, Vocabulary


def _unroll(
    decoder: Decoder, state: State, length: int, choose: Callable[[int, Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """N×length words, picked by `choose(position, logits)`, and their log-probabilities (0 for padding)."""
    word = torch.full((len(state[0]),), END, device=state[0].device)
    ended = torch.zeros_like(word, dtype=torch.bool)
    words, log_probabilities = [], []
    for position in range(length):
        logits, state = decoder(word, state)
        word = choose(position, logits.detach()).masked_fill(ended, END)
        words.append(word)
        log_probabilities.append(logits.log_softmax(1).gather(1, word[:, None])[:, 0].masked_fill(ended, 0))
        ended = word == END
    return torch.stack(words, 1), torch.stack(log_probabilities, 1)


def _draw(logits: Tensor, uniform: Tensor) -> Tensor:
    cumulative = logits.softmax(1).cumsum(1)
    drawn = torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)
    return drawn[:, 0].clamp_max(logits.shape[1] - 1)


def log_likelihood(decoder: Decoder, state: State, captions: Tensor) -> Tensor:
    """N×T log-probabilities of the captions' words."""
    return _unroll(decoder, state, captions.shape[1], lambda position, _: captions[:, position])[1]


def sample(decoder: Decoder, state: State, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """N×T random captions and their words' log-probabilities, from N×T numbers in [0, 1)."""
    return _unroll(decoder, state, uniform.shape[1], lambda at, logits: _draw(logits, uniform[:, at]))


@torch.no_grad()
def roll_out(decoder: Decoder, state: State, captions: Tensor, uniform: Tensor) -> Tensor:
    """Complete every prefix of each caption at random.

    T×K×N×T: at [t], K random completions of each caption's first t words. `uniform` has that shape.

    All run as one batch, which the completions of each prefix join at their first free word.
    """
    length, rollouts, count, _ = uniform.shape
    completed, uniform = captions.repeat(length * rollouts, 1), uniform.flatten(0, 2)
    running = tuple(part[:0] for part in state)
    for position in range(length):
        running = tuple(
            torch.cat([old, new.repeat(rollouts, 1)]) for old, new in zip(running, state, strict=True)
        )
        rows = completed[: len(running[0])]
        previous = rows[:, position - 1] if position else torch.full_like(rows[:, 0], END)
        logits, running = decoder(previous, running)
        drawn = _draw(logits, uniform[: len(rows), position])
        rows[:, position] = drawn.masked_fill(previous == END, END) if position else drawn
        # The newest rows have so far read only the captions' own words.
        state = tuple(part[-count:] for part in running)
    return completed.view(length, rollouts, count, length)


def _likeliest(position: int, logits: Tensor) -> Tensor:
    """Choose the likeliest word, but never an empty caption or the placeholder for a rare word."""
    allowed = logits.clone()
    allowed[:, [UNKNOWN] if position else [UNKNOWN, END]] = -math.inf
    return allowed.argmax(1)


@torch.no_grad()
def write(
    decoder: Decoder, vocabulary: Vocabulary, features: Tensor, noise: Tensor, length: int, batch_size: int
) -> list[str]:
    """Each image's greedy caption under its row of `noise`."""
    captions = []
    for start in range(0, len(features), batch_size):
        batch = slice(start, start + batch_size)
        state = decoder.start(features[batch], noise[batch].to(features.device))
        captions += vocabulary.decode(_unroll(decoder, state, length, _likeliest)[0])
    return captions
