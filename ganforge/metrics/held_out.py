"""Checks that held-out images are not the training images again, under other names or in another format."""

import torch

from ganforge.data.images import ImageSet, fingerprint
from ganforge.errors import UserError
from ganforge.metrics.neighbours import CANDIDATES, nearest_training_images
from ganforge.metrics.repeats import count_repeats

# Published splits share a few images by chance: up to this many, or these shares of exact and of near copies.
_CHANCE_REPEATS, _EXACT_SHARE, _NEAR_SHARE = 2, 0.01, 0.1
_MOST_SEARCHED = 256


def check_held_out(held_out: ImageSet, training: ImageSet) -> None:
    """Refuse held-out images that are among the training images, as they are, compressed or resized."""
    theirs, ours = ({fingerprint([image]) for image in each.pixels} for each in (held_out, training))
    shared, fewer = len(theirs & ours), min(len(theirs), len(ours))
    if shared > max(_CHANCE_REPEATS, _EXACT_SHARE * fewer) or 2 * shared >= fewer:
        found = f"{shared:,} of the {len(held_out):,} in {held_out.name} are also in {training.name}"
    elif (share := _share_of_copies(*sorted((held_out, training), key=len))) > _NEAR_SHARE:
        found = f"about {share:.0%} of the smaller of {held_out.name} and {training.name} are near copies"
    else:
        return
    raise UserError(
        f"--held_out names the training images: {found}. "
        "Give images that were not trained on, or leave it out."
    )


def _share_of_copies(fewer: ImageSet, more: ImageSet) -> float:
    if len(more) < CANDIDATES:
        return 0
    distances, *_ = nearest_training_images(torch.tensor(fewer.spaced(_MOST_SEARCHED)), more)
    copies = int(count_repeats(distances).count_nonzero())
    return copies / len(distances) if copies > _CHANCE_REPEATS else 0
