"""Reference statistics as `.npz` files: ours, and those of TTUR, pytorch-fid, clean-fid and ADM."""

import contextlib
import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import torch

from ganforge.data.containers.arrays import npz_shapes
from ganforge.errors import UserError
from ganforge.files import atomic_write, check_format_version, expanded, validated
from ganforge.metrics.frechet import Gaussian

FORMAT_VERSION = 1
MAX_ARRAY_BYTES = 2**28
MAX_FEATURE_BYTES = 2**34


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Which extractor (its `identity`) saw which images (C×H×W in `shape`)."""

    extractor: dict[str, Any]
    name: str
    fingerprint: str
    count: Annotated[int, msgspec.Meta(ge=2)]
    shape: Annotated[list[int], msgspec.Meta(min_length=3, max_length=3)]


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Holds the mean and covariance of a set of images' features.

    Another tool's file has no `provenance`. `features` (N×D) serve KID, precision and recall.
    """

    gaussian: Gaussian
    provenance: Provenance | None = None
    features: torch.Tensor | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the images where they are known, else of the numbers themselves."""
        if self.provenance:
            return self.provenance.fingerprint
        numbers = self.gaussian.mean.numpy().tobytes() + self.gaussian.covariance.numpy().tobytes()
        return hashlib.sha256(numbers).hexdigest()

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {"mu": self.gaussian.mean.numpy(), "sigma": self.gaussian.covariance.numpy()}
        if self.provenance:
            arrays["provenance"] = json.dumps(dataclasses.asdict(self.provenance))
        if self.features is not None:
            arrays["features"] = self.features.numpy()
        with atomic_write(path) as file:
            np.savez(file, format_version=FORMAT_VERSION, **arrays)


def holds_statistics(source: object) -> bool:
    """Tells statistics from an `.npz` of images. A file with both, such as ADM's, counts as statistics."""
    return not {"mu.npy", "sigma.npy"}.isdisjoint(_members(source))


def holds_images_too(source: object) -> bool:
    """Say whether a file keeps images beside its statistics, as ADM's reference files do."""
    return "arr_0.npy" in _members(source)


def _members(source: object) -> list[str]:
    if isinstance(source, str | Path):  # Images may also be given as an array.
        with contextlib.suppress(UserError), _opened(expanded(source)) as archive:
            return archive.namelist()
    return []


def read_statistics(path: Path, with_features: bool = False) -> Statistics:
    with _opened(path) as archive:
        return _parse(archive, path, with_features)


def read_shape(path: Path) -> list[int] | None:
    """The C×H×W of the images that a file describes or holds, if it says. This reads no large array."""
    with _opened(path) as archive:
        if provenance := _provenance(archive, path):
            return provenance.shape
    shape = list(npz_shapes(path)["arr_0"][1:]) if holds_images_too(path) else []
    if len(shape) != 3:
        return None
    return [shape[2], *shape[:2]] if shape[2] in (1, 3) else shape


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except UserError:
        raise
    except Exception as error:  # NumPy and zipfile raise nearly every kind on a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read statistics from {path}: {reason}. "
            "Write them with: ganforge stats --reference IMAGES --out FILE.npz"
        ) from error


def _provenance(archive: zipfile.ZipFile, path: Path) -> Provenance | None:
    if "format_version.npy" not in archive.namelist():
        return None
    check_format_version(_array(archive, "format_version").item(), FORMAT_VERSION, path)
    if "provenance.npy" not in archive.namelist():
        return None
    return validated(
        json.loads(_array(archive, "provenance").item()), Provenance, f"The provenance of {path}"
    )


def _parse(archive: zipfile.ZipFile, path: Path, with_features: bool) -> Statistics:
    provenance, features = _provenance(archive, path), None
    mean, covariance = _numbers(archive, "mu").squeeze(), _numbers(archive, "sigma")
    if mean.ndim != 1 or not len(mean) or covariance.shape != (len(mean), len(mean)):
        raise ValueError(f"mu is {tuple(mean.shape)} and sigma {tuple(covariance.shape)}, not D and D×D")
    lopsided = (covariance - covariance.T).abs().max() > 1e-4 * covariance.abs().max()
    if lopsided or covariance.diagonal().min() < -1e-6:
        raise ValueError("sigma is not a covariance matrix")

    if provenance and with_features and "features.npy" in archive.namelist():
        features = _numbers(archive, "features", np.float32, MAX_FEATURE_BYTES)
        if features.shape != (provenance.count, len(mean)):
            raise ValueError("its features do not match its mean and image count")
    return Statistics(Gaussian(mean, covariance), provenance, features)


def _numbers(
    archive: zipfile.ZipFile, name: str, dtype: type = np.float64, max_bytes: int = MAX_ARRAY_BYTES
) -> torch.Tensor:
    array = _array(archive, name, max_bytes)
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"{name} is not all finite numbers")
    return torch.from_numpy(np.ascontiguousarray(array, dtype))


def _array(archive: zipfile.ZipFile, name: str, max_bytes: int = MAX_ARRAY_BYTES) -> np.ndarray:
    member = f"{name}.npy"
    if member not in archive.namelist():
        raise ValueError(f"it has no array named {name}")
    if archive.getinfo(member).file_size > max_bytes:
        raise ValueError(f"{name} is over the limit of {max_bytes // 2**20:,} MiB")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
