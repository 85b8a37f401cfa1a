"""The frozen encoder's features, computed once for a set of images and then read from the cache."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ganforge.console import progress
from ganforge.data.cache import Index, cached
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.metrics.extractors import Extractor
from ganforge.metrics.isolation import isolated

_BATCH = 128


def features_of(images: ImageSet, rows: Sequence[int], encoder: Extractor) -> Tensor:
    """Float32 len(rows)×width, on the encoder's device."""
    needed, places = np.unique(rows, return_inverse=True)

    def fill(out: BinaryIO) -> Index:
        with isolated(encoder.device), progress("encoding images", len(needed)) as bar:
            for start in range(0, len(needed), _BATCH):
                batch = torch.from_numpy(images.pixels[needed[start : start + _BATCH]])
                out.write(encoder(batch).cpu().numpy().tobytes())
                bar.advance(len(batch))
        # The cache counts in bytes.
        return Index([len(needed), 4 * encoder.network.width], images.fingerprint, [], [], [])

    key = digest([encoder.identity, images.fingerprint, needed.tolist()])
    stored, _ = cached(f"features {key}", key, fill)
    return torch.from_numpy(np.asarray(stored).view(np.float32)[places]).to(encoder.device)


def check_encoder(encoder: Extractor, trained_with: Mapping[str, Any]) -> None:
    """Refuse another encoder than training's, whose features would give fluent but wrong captions."""
    if encoder.identity != trained_with:
        raise UserError(
            "The checkpoint was trained on another encoder's features. Give --feature_extractor "
            "{extractor} --extractor_size {extractor_size}, and the --extractor_weights whose SHA-256 "
            "begins {weights:.8}.".format(**trained_with)
        )
