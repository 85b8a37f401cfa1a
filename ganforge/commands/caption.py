"""`ganforge caption`: a sentence for each image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ganforge.compat.weights import load_weights
from ganforge.config.resolve import explicit
from ganforge.data.names import printable
from ganforge.data.sources import open_dataset
from ganforge.data.splits import ALL
from ganforge.generator import latents
from ganforge.metrics.extractors import load_extractor
from ganforge.tasks.caption.corpus import image_names
from ganforge.tasks.caption.decoding import write
from ganforge.tasks.caption.descriptor import CaptionModelSettings
from ganforge.tasks.caption.inputs import check_encoder, features_of, saved_state
from ganforge.tasks.caption.networks import build_decoder
from ganforge.tasks.caption.vocabulary import Vocabulary
from ganforge.tasks.stored import check_finite_weights, open_checkpoint
from ganforge.training.devices import pick_device


def caption(flags: Mapping[str, Any], *, input: str) -> str:
    """One line for each image: its name, a tab, and the averaged decoder's caption."""
    checkpoint, spec = open_checkpoint(flags, "caption")
    saved = saved_state(checkpoint)
    vocabulary, device = Vocabulary(saved.vocabulary), pick_device(spec.machine)
    with torch.random.fork_rng(devices=[]):
        decoder = build_decoder(spec, len(vocabulary))
    load_weights(decoder, checkpoint.averages["gen"], "generator")
    check_finite_weights([decoder], checkpoint.path)
    encoder = load_extractor(spec.scoring, device)
    check_encoder(encoder, saved.encoder)

    images = open_dataset(spec.replace(split=explicit(flags).get("split") or ALL).data, Path(input))
    features = features_of(images, range(len(images)), encoder)
    # One draw serves every image, so a caption does not depend on what else is in the folder.
    noise = latents(range(1), spec.networks.latent_dim, spec.run.random_seed).expand(len(images), -1)
    captions = write(
        decoder.to(device),
        vocabulary,
        features,
        noise,
        spec[CaptionModelSettings].max_words,
        spec.scoring.eval_batch_size,
    )
    lines = zip(image_names(images), captions, strict=True)
    return "\n".join(f"{printable(name)}\t{text}" for name, text in lines)
