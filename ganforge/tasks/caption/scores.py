"""How close captions are to people's, and how much they vary."""

import itertools
from collections.abc import Sequence

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.errors import UserError, import_extra


def is_scored(settings: ScoreSettings) -> bool:
    """Checks `--metrics`, and that the library is there, before any training."""
    names = set((settings.metrics or "bleu").lower().replace(",", " ").split())
    if names == {"none"}:
        return False
    if not names <= {"bleu", "diversity"}:
        raise UserError(
            f"--task caption takes --metrics bleu (the default) or none, not {settings.metrics!r}."
        )
    import_extra("sacrebleu", "caption", "BLEU")
    return True


def caption_scores(
    captions: Sequence[str], redrawn: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Scores of one normalised caption per image. `redrawn` has the captions under other noise."""
    from sacrebleu import BLEU

    # The library wants every image's first reference, then every second one, with None for a gap.
    streams = list(itertools.zip_longest(*references))
    pairs = [pair for caption in captions for pair in itertools.pairwise(caption.split())]
    return {
        "bleu": BLEU(tokenize="none", force=True).corpus_score(captions, streams).score,
        "diversity": len(set(pairs)) / max(len(pairs), 1),
        "noise_effect": sum(a != b for a, b in zip(captions, redrawn, strict=True)) / len(captions),
    }
