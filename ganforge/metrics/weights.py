"""Finding, checking and safely reading the extractors' weights."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

import torch

from ganforge.console import log, progress
from ganforge.data.cache import wait_for_lock
from ganforge.errors import UserError, os_errors
from ganforge.files import cache_dir, sha256_of, write_bytes
from ganforge.protocol import OFFICIAL_WEIGHTS
from ganforge.storage.weight_files import read_weight_file

INCEPTION_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth"
)
HUB_MODELS = {"resnet18": "timm/resnet18.a1_in1k", "dinov2": "facebook/dinov2-small"}
# The commits that hold the weights of `OFFICIAL_WEIGHTS`. A repository's main branch may move on.
HUB_REVISIONS = {
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "dinov2": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}

_HUB_FILE = "model.safetensors"
_TIMEOUT_SECONDS = 20


def read_weights(extractor: str, chosen: Path | None) -> tuple[dict[str, torch.Tensor], str]:
    """The tensors and the SHA-256 of the `chosen` file, or else of the extractor's published one."""
    path = chosen or published_file(extractor)
    with os_errors(f"read {path}", "Check --extractor_weights."):
        digest = sha256_of(path)
    if chosen is None and digest != OFFICIAL_WEIGHTS[extractor]:
        raise UserError(
            f"{path} does not have the checksum of the published {extractor} weights. Delete it to "
            "download it again, or give it as --extractor_weights to use it all the same."
        )

    try:
        return {name: tensor.detach() for name, tensor in read_weight_file(path).items()}, digest
    except (UserError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged, or holds more than named tensors. --extractor_weights takes a "
            ".safetensors file or a state dict saved by torch.save."
        ) from error


def published_file(extractor: str) -> Path:
    """The published weights, downloaded unless they are cached."""
    try:
        return _from_hub(extractor) if extractor in HUB_MODELS else _inception_file()
    except (OSError, http.client.HTTPException) as error:
        repository = HUB_MODELS.get(extractor)
        source = f"{_HUB_FILE} of {repository} on Hugging Face" if repository else INCEPTION_URL
        other = "inception" if extractor == "resnet18" else "resnet18"
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UserError(
            f"Cannot download the {extractor} weights ({reason}). Either fetch {source} yourself and "
            f"pass --extractor_weights FILE, or choose --feature_extractor {other} "
            "(or --metrics none, to train without scores)."
        ) from error


def _from_hub(extractor: str) -> Path:
    import huggingface_hub

    repository, revision = HUB_MODELS[extractor], HUB_REVISIONS[extractor]
    cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    log.info("Downloading %s from Hugging Face.", repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE, revision=revision))
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise OSError(str(error)) from error


def _inception_file() -> Path:
    name = INCEPTION_URL.rpartition("/")[2]
    # torch-fidelity and pytorch-fid keep the same file, under two names, in PyTorch's own cache.
    for known in (name, name.replace("weights-", "pt_")):
        if (path := Path(torch.hub.get_dir(), "checkpoints", known)).is_file():
            return path

    path = cache_dir() / "weights" / name
    if not path.is_file():
        with wait_for_lock(Path(f"{path}.lock"), "downloading Inception"):
            if not path.is_file():
                write_bytes(path, _download(INCEPTION_URL, OFFICIAL_WEIGHTS["inception"]))
    return path


def _download(url: str, sha256: str) -> bytearray:
    content = bytearray()
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        progress("downloading Inception", response.length or 1) as bar,
    ):
        while chunk := response.read(2**20):
            content += chunk
            bar.update(len(content))
    if hashlib.sha256(content).hexdigest() != sha256:
        raise OSError("what arrived has the wrong checksum")
    return content
