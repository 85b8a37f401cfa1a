"""The Fréchet distance of each class, which sees a generator that ignores its label where FID cannot."""

import dataclasses
from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

import numpy as np
import torch

from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.names import some_of
from ganforge.errors import UserError

# A covariance needs two images.
_FEWEST = 2
# Among a set of scores, one class's distance is named by this and the class's name.
_PREFIX = "class:"


@dataclasses.dataclass(frozen=True, eq=False)
class Classes:
    """Gives each of a set of images a class: its entry in `numbers` counts into `names`."""

    names: Sequence[str]
    numbers: np.ndarray
    # Stands in a protocol for the reference's labels, where the reference has none.
    fingerprint: str = "none"

    @classmethod
    def of(cls, images: ImageSet, count: int | None = None) -> "Classes | None":
        """Return the classes of the images that `draw_stored` gives, if the set has labels."""
        if images.labels is None:
            return None
        count = count or len(images)
        return cls(images.classes, images.labels[np.arange(count) * len(images) // count])

    @classmethod
    def to_draw(
        cls,
        names: Sequence[str],
        frequencies: Sequence[int],
        count: int,
        fewest: int = _FEWEST,
        fingerprint: str = "none",
    ) -> "Classes":
        """Choose the classes of `count` generated images, in proportion to `frequencies`, in a fixed order.

        Equal shares would differ from uneven real data, and FID would count that against the generator.
        A rare class still gets the `fewest` images, if there are enough for every class to.
        """
        shares, fewest = np.asarray(frequencies) / sum(frequencies), fewest * (count >= fewest * len(names))
        spare = np.maximum(shares * count - fewest, 0)
        edges = np.round(spare.cumsum() / (spare.sum() or 1) * (count - fewest * len(names))).astype(int)
        numbers = np.repeat(np.arange(len(names)), fewest + np.diff(edges, prepend=0))
        return cls(names, np.random.default_rng(0).permutation(numbers), fingerprint)

    def members(self) -> dict[str, np.ndarray]:
        """Return the numbers of each class's images, by the class's name."""
        ends = np.bincount(self.numbers, minlength=len(self.names)).cumsum()
        return dict(
            zip(self.names, np.split(np.argsort(self.numbers, kind="stable"), ends[:-1]), strict=True)
        )


def scored_classes(real: Classes) -> dict[str, np.ndarray]:
    """Return the `members` of the reference's classes that have enough images for a distance."""
    members = real.members()
    kept = {name: rows for name, rows in members.items() if len(rows) >= _FEWEST}
    if not kept:
        raise UserError(f"class_fid needs {_FEWEST} real images of a class, and every class has only one.")
    if single := [name for name in members if name not in kept]:
        log.warning(f"class_fid leaves out the classes that have only one real image: {some_of(single, 10)}.")
    return kept


def check_generated(generated: Classes, wanted: Mapping[str, np.ndarray]) -> None:
    """Refuse generated images that lack a class. A mean over fewer classes would not compare with others."""
    members = generated.members()
    if absent := [name for name in wanted if name not in members]:
        raise UserError(
            f"class_fid pairs classes by name, and the generated images have no {some_of(absent, 10)}. "
            f"Theirs are {some_of(generated.names, 10)}. Give a --reference with the same classes."
        )
    if scarce := [name for name in wanted if len(members[name]) < _FEWEST]:
        raise UserError(
            f"class_fid needs {_FEWEST} generated images of each class, and there are fewer of "
            f"{some_of(scarce, 10)}. Score more images, with a higher --num_eval_imgs."
        )


def class_distances(
    generated: torch.Tensor, classes: Classes, real: torch.Tensor, wanted: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Score N×D features: `class_fid`, which is the mean over the classes, and then each class."""
    members = classes.members()
    found = {name: _distance(generated[members[name]], real[rows]) for name, rows in wanted.items()}
    own = {_PREFIX + quote(name, safe="", errors="surrogatepass"): value for name, value in found.items()}
    return {"class_fid": sum(found.values()) / len(found)} | own


def split_per_class(scores: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """Separate the scores of whole sets from the distances of single classes, which go by name."""
    whole = {key: value for key, value in scores.items() if _PREFIX not in key}
    names = {
        key: unquote(key.partition(_PREFIX)[2], errors="surrogatepass") for key in scores if key not in whole
    }
    return whole, {name: scores[key] for key, name in names.items()}


def _distance(generated: torch.Tensor, real: torch.Tensor) -> float:
    """Return the Fréchet distance of two N×D sets of features, at a cost that falls with N.

    With covariances AᵀA and BᵀB, tr √(Σ₁Σ₂) is the sum of the singular values of ABᵀ.
    """
    means, roots = zip(*map(_mean_and_root, (generated.double(), real.double())), strict=True)
    spread = (
        sum(root.square().sum() for root in roots) - 2 * torch.linalg.svdvals(roots[0] @ roots[1].T).sum()
    )
    return max(0.0, float((means[0] - means[1]).square().sum() + spread))


def _mean_and_root(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean = features.mean(0)
    root = (features - mean) / (len(features) - 1) ** 0.5
    return mean, torch.linalg.qr(root, mode="r").R if len(root) > root.shape[1] else root
