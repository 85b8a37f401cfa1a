"""The feature networks against the implementations that their weights were published for."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.errors import UserError
from ganforge.metrics.convolutions import FusedConv, SpectralConv
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.scorer import Scorer
from ganforge.metrics.weights import HUB_MODELS, read_weights

CPU = torch.device("cpu")


def imagenet_input(images, size, mode):
    from torchvision.transforms.functional import normalize

    resized = F.interpolate(images.expand(-1, 3, -1, -1) / 255, size, mode=mode, antialias=True)
    return normalize(resized, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


@pytest.mark.parametrize(("kernel", "padding"), [((1, 7), (0, 3)), ((7, 1), (3, 0))])
@pytest.mark.parametrize("form", [FusedConv, SpectralConv])
@torch.no_grad()
def test_fast_convolutions_equal_the_plain_one_at_every_size(form, kernel, padding):
    conv = nn.Conv2d(5, 4, kernel, padding=padding)
    fast = form(copy.deepcopy(conv))
    for size in ((17, 17), (3, 8), (6, 1)):
        x = torch.randn(2, 5, *size).contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(fast(x), conv(x).relu())


def test_resnet18_is_timms(cheap, clothes):
    import timm

    peer = timm.create_model("resnet18").eval()
    peer.load_state_dict(read_weights("resnet18", None)[0])
    images = torch.tensor(clothes(0, 4).pixels)
    extractor = load_extractor(cheap(extractor_size=64), CPU)
    logits = extractor.network.classifier(extractor(images))
    torch.testing.assert_close(logits, peer(imagenet_input(images, 64, "bilinear")), atol=1e-4, rtol=1e-4)


def test_dinov2_is_the_published_model(cheap, clothes):
    from transformers import Dinov2Model

    images = torch.tensor(clothes(0, 2).pixels)
    features = load_extractor(cheap(feature_extractor="dinov2", extractor_size=56), CPU)(images)
    peer = Dinov2Model.from_pretrained(HUB_MODELS["dinov2"])
    expected = peer(imagenet_input(images, 56, "bicubic")).pooler_output
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=1e-3)


def test_inception_scores_are_torch_fidelitys(inception_weights, photos):
    import torch_fidelity

    class Images(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index]

    generated, real = photos("test", 125), photos("train", 125)
    peer = torch_fidelity.calculate_metrics(
        input1=Images(torch.tensor(generated.pixels)),
        input2=Images(torch.tensor(real.pixels)),
        feature_extractor="inception-v3-compat",
        feature_extractor_weights_path=inception_weights,
        **dict.fromkeys(["fid", "kid", "prc", "save_cpu_ram"], True),
        **dict.fromkeys(["cuda", "cache", "verbose"], False),
        kid_subset_size=8,
    )
    settings = ScoreSettings(metrics="fid,kid,pr", extractor_weights=inception_weights, num_eval_imgs=8)
    scorer = Scorer(settings, real)
    ours = scorer.score(draw_stored(generated.pixels))
    assert ours["fid"] == pytest.approx(peer["frechet_inception_distance"], rel=1e-4)
    assert ours["kid"] == pytest.approx(peer["kernel_inception_distance_mean"], abs=1e-5)
    assert (ours["precision"], ours["recall"]) == (peer["precision"], peer["recall"])
    assert scorer.protocol.label() == f"FD-inception-{scorer.protocol.weights[:8]}@299"


def test_inceptions_logits_are_torch_fidelitys_when_shrinking_an_oblong_image(inception_weights):
    from torch_fidelity import FeatureExtractorInceptionV3

    image = torch.randint(256, (1, 3, 310, 47), dtype=torch.uint8)
    extractor = load_extractor(ScoreSettings(extractor_weights=inception_weights), CPU)
    (expected,) = FeatureExtractorInceptionV3("peer", ["logits_unbiased"], inception_weights)(image)
    torch.testing.assert_close(extractor.network.classifier(extractor(image)), expected, atol=1e-4, rtol=1e-4)


def test_dinov2_refuses_weights_that_are_incomplete(cheap):
    torch.save({"embeddings.cls_token": torch.zeros(1, 1, 384)}, "part.pth")
    with pytest.raises(UserError, match="does not hold dinov2 weights"):
        load_extractor(
            cheap(feature_extractor="dinov2", extractor_size=56, extractor_weights="part.pth"), CPU
        )


def test_one_loaded_network_serves_every_size(cheap):
    assert load_extractor(cheap(), CPU).network is load_extractor(cheap(extractor_size=64), CPU).network


def test_no_tensor_is_made_on_the_wrong_device(inception_weights):
    from ganforge.metrics.inception import Inception
    from ganforge.metrics.networks import ResNet18

    network = ResNet18(read_weights("resnet18", None)[0]).to("meta")
    assert network(torch.empty(2, 3, 32, 32, device="meta"), 64).shape == (2, 512)
    network = Inception(torch.load(inception_weights)).to("meta")
    assert network(torch.empty(2, 3, 32, 32, device="meta"), 75).shape == (2, 2048)


@pytest.mark.parametrize(("name", "size"), [("inception", 64), ("dinov2", 64), ("resnet18", 5000)])
def test_a_size_that_the_network_cannot_take_is_refused(cheap, name, size):
    with pytest.raises(UserError, match="--extractor_size"):
        load_extractor(cheap(feature_extractor=name, extractor_size=size), CPU)


def test_float_images_are_refused(cheap):
    with pytest.raises(UserError, match="uint8"):
        load_extractor(cheap(), CPU)(torch.rand(2, 3, 32, 32))


@torch.no_grad()
def test_a_convolution_runs_without_the_private_onednn_operators(monkeypatch):
    conv, x = nn.Conv2d(5, 4, 3), torch.randn(2, 5, 6, 6)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    torch.testing.assert_close(FusedConv(conv)(x), conv(x).relu())


@pytest.mark.parametrize("device", ["cpu", "meta"])
@torch.no_grad()
def test_fourier_convolutions_run_only_on_a_cpu(device):
    conv, calls = nn.Conv2d(5, 4, (1, 7), padding=(0, 3), device=device), []
    conv.register_forward_hook(lambda *_: calls.append("plain"))
    SpectralConv(conv)(torch.ones(2, 5, 6, 6, device=device))
    assert calls == ([] if device == "cpu" else ["plain"])
