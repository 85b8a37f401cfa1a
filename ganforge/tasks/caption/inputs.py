"""Everything that a caption run reads before it trains, and what a checkpoint says about it."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ganforge.config.spec import Spec
from ganforge.console import log, progress
from ganforge.data.cache import Index, cached
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.data.splits import AS_IS
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.loading import read_checkpoint
from ganforge.metrics.extractors import Extractor, load_extractor
from ganforge.metrics.isolation import isolated
from ganforge.storage.checkpoint import Checkpoint
from ganforge.tasks.caption.corpus import Captioned, Corpus, image_names, load_corpus, read_files
from ganforge.tasks.caption.descriptor import CaptionDataSettings, CaptionModelSettings, CaptionProtocol
from ganforge.tasks.caption.scores import is_scored
from ganforge.tasks.caption.vocabulary import Vocabulary
from ganforge.training.task import Inputs
from ganforge.world import World

_ENCODED_AT_ONCE = 128


@dataclasses.dataclass(frozen=True)
class CaptionInputs(Inputs):
    """Holds a caption run's images, words and features.

    `scored` is held out where anything is. Each set of features has a row for each of its images.
    """

    images: ImageSet
    vocabulary: Vocabulary
    encoder: dict[str, Any]
    train: Captioned
    train_features: Tensor
    scored: Captioned
    scored_features: Tensor


def load_inputs(spec: Spec, world: World) -> CaptionInputs:
    scoring = is_scored(spec.scoring)
    images, corpus, vocabulary = load_text(spec)
    encoder = load_extractor(spec.scoring, world.device)
    if source := spec.run.load_path or spec.run.init_from:
        check_encoder(encoder, saved_state(read_checkpoint(source)).encoder)
    log.info(
        f"{sum(map(len, corpus.train.values())):,} captions of {len(corpus.train):,} images to train on, "
        f"{len(corpus.held_out):,} images held out, {len(vocabulary) - 2:,} words."
    )
    train = corpus.train
    scored = dict(itertools.islice((corpus.held_out or train).items(), spec.scoring.num_eval_imgs))
    features = features_of(images, [*train, *scored], encoder)
    protocol = CaptionProtocol(digest(list(scored.values())), len(scored), held_out=bool(corpus.held_out))
    return CaptionInputs(
        # The features are the data, so runs on two encoders are not seeds of one design.
        fingerprint=digest([images.fingerprint, encoder.identity, list(train.items())]),
        protocol=protocol if scoring else None,
        images=images,
        vocabulary=vocabulary,
        encoder=encoder.identity,
        train=train,
        train_features=features[: len(train)],
        scored=scored,
        scored_features=features[len(train) :],
    )


def load_text(spec: Spec) -> tuple[ImageSet, Corpus, Vocabulary]:
    """Read the images, their captions and the vocabulary.

    Trained weights keep the vocabulary that they were trained with, whatever the captions now hold.
    """
    captions = read_files(spec[CaptionDataSettings])
    images = open_dataset(spec.data)
    skip_missing = spec.data.skip_bad_images or spec.data.split == AS_IS
    corpus = load_corpus(captions, image_names(images), spec[CaptionDataSettings].val_share, skip_missing)
    if source := spec.run.load_path or spec.run.init_from:
        return images, corpus, Vocabulary(saved_state(read_checkpoint(source)).vocabulary)
    texts = itertools.chain.from_iterable(corpus.train.values())
    model = spec[CaptionModelSettings]
    vocabulary = Vocabulary.count(texts, model.vocab_size, model.min_word_count)
    if len(vocabulary) <= 2:
        raise UserError(f"No word occurs {model.min_word_count} times. Lower --min_word_count.")
    return images, corpus, vocabulary


@dataclasses.dataclass(frozen=True)
class CaptionState:
    """Holds this task's own entries in a checkpoint. `curves` are the losses at each step."""

    vocabulary: list[str]
    encoder: dict[str, str | int]
    curves: Tensor


def saved_state(checkpoint: Checkpoint) -> CaptionState:
    if "vocabulary" not in checkpoint.extras or "gen" not in checkpoint.averages:
        raise UserError(
            f"{checkpoint.path} holds no caption decoder. Give a checkpoint of `train --task caption`."
        )
    return checkpoint.task_state(CaptionState)


def features_of(images: ImageSet, rows: Sequence[int], encoder: Extractor) -> Tensor:
    """Return the frozen encoder's float32 len(rows)×width features, on its device. They are cached."""
    needed, places = np.unique(rows, return_inverse=True)

    def fill(out: BinaryIO) -> Index:
        with isolated(encoder.device), progress("encoding images", len(needed)) as bar:
            for start in range(0, len(needed), _ENCODED_AT_ONCE):
                batch = torch.from_numpy(images.pixels[needed[start : start + _ENCODED_AT_ONCE]])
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
