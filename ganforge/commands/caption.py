"""`ganforge caption`: a sentence for each image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ganforge.compat.checkpoints import load_weights
from ganforge.data.listing import printable
from ganforge.data.sources import open_images
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.generated import latents
from ganforge.tasks.caption.corpus import image_names
from ganforge.tasks.caption.decoding import write
from ganforge.tasks.caption.features import check_encoder, features_of
from ganforge.tasks.caption.inputs import stored_vocabulary
from ganforge.tasks.caption.networks import build_decoder
from ganforge.tasks.stored import open_checkpoint
from ganforge.training.devices import pick_device


def caption(given: Mapping[str, Any], *, input: str) -> str:
    """One line for each image: its name, a tab, and the averaged decoder's caption."""
    path, checkpoint, settings = open_checkpoint(given, "caption")
    vocabulary, device = stored_vocabulary(checkpoint, path), pick_device(settings)
    with torch.random.fork_rng(devices=[]):
        decoder = build_decoder(settings, len(vocabulary))
    load_weights(decoder, checkpoint["avg_gen_state_dict"], "generator")
    encoder = load_extractor(settings, device)
    check_encoder(encoder, checkpoint["encoder"])

    images = open_images(
        Path(input),
        size=settings.img_size,
        channels=settings.channels,
        skip_bad=settings.skip_bad_images,
        workers=settings.num_workers,
    )
    features = features_of(images, range(len(images)), encoder)
    # One draw serves every image, so a caption does not depend on what else is in the folder.
    noise = latents(range(1), settings.latent_dim, settings.random_seed).expand(len(images), -1)
    captions = write(
        decoder.to(device), vocabulary, features, noise, settings.max_words, settings.eval_batch_size
    )
    lines = zip(image_names(images), captions, strict=True)
    return "\n".join(f"{printable(name)}\t{text}" for name, text in lines)
