"""Text to words, and words to numbers."""

import functools
import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

# END also pads a caption, and is the decoder's first input.
END, UNKNOWN = 0, 1
# Chinese and Japanese are written without spaces, so each character counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^ '\-{_UNSPACED}]+(?:['-][^ '\-{_UNSPACED}]+)*")
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,200}>")


@functools.cache
def _kept(char: str) -> str:
    if char in "'’-":
        return char.replace("’", "'")
    category = unicodedata.category(char)
    return char if category[0] in "LMN" else "" if category == "Cf" else " "


def normalize(text: str) -> str:
    """Lower-case words between single spaces. Of punctuation, only a word's inner ' and - remain."""
    # Captions that were scraped from pages often keep some markup.
    plain = unicodedata.normalize("NFKC", html.unescape(_TAG.sub(" ", text))).lower()
    return " ".join(_WORD.findall("".join(map(_kept, plain))))


class Vocabulary:
    """Numbers the words of normalised captions: `words[i]` is word i."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._numbers = {word: number for number, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def count(cls, captions: Iterable[str], most: int, least_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption.split())
        common = sorted((-count, word) for word, count in counts.items() if count >= least_count)
        return cls(["<end>", "<unknown>", *(word for _, word in common[:most])])

    def encode(self, captions: Iterable[str], length: int) -> Tensor:
        """N×length numbers, cut or padded."""
        rows = ([self._numbers.get(word, UNKNOWN) for word in text.split()[:length]] for text in captions)
        return torch.tensor([row + [END] * (length - len(row)) for row in rows])

    def decode(self, numbers: Tensor) -> list[str]:
        return [" ".join(self.words[number] for number in row if number != END) for row in numbers.tolist()]
