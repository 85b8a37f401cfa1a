"""Downloading weights from a server on this machine, and reading the files that users give."""

import functools
import hashlib
import http.server
import pathlib
import re
import threading

import huggingface_hub
import pytest
import safetensors.torch
import torch

from ganforge.errors import UserError
from ganforge.metrics import weights
from ganforge.metrics.extractors import load_extractor
from ganforge.protocol import OFFICIAL_WEIGHTS


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A small file that stands where Inception's is published."""
    path = tmp_path / "site" / "weights-inception.pth"
    path.parent.mkdir()
    torch.save({"w": torch.arange(3.0)}, path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(weights, "INCEPTION_URL", f"http://127.0.0.1:{server.server_port}/{path.name}")
        monkeypatch.setitem(OFFICIAL_WEIGHTS, "inception", hashlib.sha256(path.read_bytes()).hexdigest())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GANFORGE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        yield path
        server.shutdown()


def test_weights_are_downloaded_once(published):
    assert weights.read_weights("inception", None)[0]["w"].tolist() == [0, 1, 2]
    published.unlink()
    assert weights.read_weights("inception", None)[1] == OFFICIAL_WEIGHTS["inception"]


def test_the_file_that_pytorch_fid_downloaded_is_reused(published, tmp_path):
    (tmp_path / "torch/hub/checkpoints").mkdir(parents=True)
    published.rename(tmp_path / "torch/hub/checkpoints/pt_inception.pth")
    assert weights.read_weights("inception", None)[1] == OFFICIAL_WEIGHTS["inception"]


def test_a_download_with_the_wrong_checksum_is_not_kept(published, tmp_path):
    torch.save({"w": torch.zeros(3)}, published)
    with pytest.raises(UserError, match="wrong checksum"):
        weights.read_weights("inception", None)
    assert not list(tmp_path.glob("cache/**/*.pth"))


def test_a_cached_file_that_changed_is_refused(published, tmp_path):
    weights.read_weights("inception", None)
    torch.save({"w": torch.zeros(3)}, next(tmp_path.glob("cache/**/*.pth")))
    with pytest.raises(UserError, match=r"checksum.*Delete it"):
        weights.read_weights("inception", None)


@pytest.mark.parametrize("extractor", ["inception", "resnet18"])
def test_a_failed_download_names_both_ways_out(published, monkeypatch, extractor):
    def offline(*_, **__):
        raise RuntimeError("no route")

    published.unlink()
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"--extractor_weights FILE.*--feature_extractor.*--metrics none"):
        weights.read_weights(extractor, None)


@pytest.mark.parametrize("extractor", weights.HUB_MODELS)
def test_a_hub_model_is_fetched_at_a_fixed_commit(monkeypatch, extractor):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "try_to_load_from_cache", lambda *_, revision: asked.append(revision)
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: revision)
    fetched = weights.published_file(extractor).name
    assert re.fullmatch("[0-9a-f]{40}", fetched)
    assert asked == [fetched]


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("name", ["weights.bin", "weights.safetensors"])
def test_a_file_is_read_by_its_content_whatever_its_name(save, name):
    save({"w": torch.ones(2)}, name)
    state, digest = weights.read_weights("resnet18", pathlib.Path(name))
    assert state["w"].tolist() == [1, 1]
    assert digest == hashlib.sha256(pathlib.Path(name).read_bytes()).hexdigest()


class LeavesAFile:
    def __reduce__(self):
        return pathlib.Path.touch, (pathlib.Path("ran"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ({"w": LeavesAFile()}, "more than named tensors"),
        ([1, 2], "more than named tensors"),
        ({"conv1.weight": torch.zeros(1)}, "does not hold resnet18 weights.*conv1.weight"),
    ],
)
def test_other_files_are_refused_and_never_run(cheap, content, message):
    if content is not None:
        torch.save(content, "given.pth")
    with pytest.raises(UserError, match=message):
        load_extractor(cheap(extractor_weights="given.pth"), torch.device("cpu"))
    assert not pathlib.Path("ran").exists()
