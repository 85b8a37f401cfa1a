"""The networks that turn images into features. Inception, the largest, has a file of its own."""

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import nn

from ganforge.errors import import_extra
from ganforge.metrics.convolutions import FusedConv, fastest_layout


class FeatureNetwork(nn.Module):
    """Built from a state dict. `forward(images, size)` maps float N×3×H×W in [0, 255] to N×width."""

    width: int
    own_size: ClassVar[int]
    least_size: ClassVar[int] = 16
    size_step: ClassVar[int] = 1
    resize: ClassVar[str]
    # Maps features to the logits of the Inception Score.
    classifier: nn.Linear | None
    has_classifier: ClassVar[bool] = True


def load_state(skeleton: nn.Module, state: dict[str, torch.Tensor]) -> None:
    """Give a network on the meta device its weights. A ValueError names the first that does not fit."""
    wanted = {name: tensor for name, tensor in skeleton.state_dict().items() if tensor.is_floating_point()}
    for name, tensor in wanted.items():
        if name not in state or state[name].shape != tensor.shape:
            raise ValueError(f"it has no tensor {name} of shape {tuple(tensor.shape)}")
        if not state[name].isfinite().all():
            raise ValueError(f"its tensor {name} is not finite")
    skeleton.load_state_dict({name: state[name].float() for name in wanted}, strict=False, assign=True)
    skeleton.eval().requires_grad_(False)


def folded_resnet18(state: dict[str, torch.Tensor], wrap: Callable[[nn.Conv2d], nn.Module]) -> Any:
    """Return a frozen ResNet-18 whose batch norms are folded into its convolutions, which `wrap` is given."""
    from torchvision.models import resnet18

    with torch.device("meta"):
        net = resnet18()
    load_state(net, state)
    for parent in list(net.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, wrap(nn.utils.fuse_conv_bn_eval(conv, norm)))
                setattr(parent, norm_name, nn.Identity())
    return net


def _imagenet_input(images: torch.Tensor, size: int, mode: str) -> torch.Tensor:
    mean = images.new_tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
    std = images.new_tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    images = ((images / 255 - mean) / std).contiguous(memory_format=fastest_layout(images.device))
    if images.shape[2:] == (size, size):
        return images
    return F.interpolate(images, (size, size), mode=mode, antialias=True)


def average_to(images: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    """Average float N×C×H×W images down to `size`."""
    # MPS can pool only to a size that divides the images' own.
    return F.adaptive_avg_pool2d(images.cpu() if images.is_mps else images, size).to(images.device)


class Pixels(FeatureNetwork):
    """The image, averaged to 8×8, in [-1, 1]. It sees the colours that deep features miss, and any alpha."""

    width, own_size, resize = 3 * 8 * 8, 8, "area"
    classifier, has_classifier = None, False

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.width = channels * self.own_size**2

    def forward(self, images: torch.Tensor, size: int) -> torch.Tensor:
        return average_to(images, (size, size)).flatten(1) / 127.5 - 1


class ResNet18(FeatureNetwork):
    """The pooled features of a ResNet-18, with batch norm folded into the convolutions."""

    width, own_size, resize = 512, 224, "bilinear"

    def __init__(self, state: dict[str, torch.Tensor]) -> None:
        super().__init__()
        net = folded_resnet18(state, lambda conv: FusedConv(conv, relu=False))
        self.classifier, net.fc = net.fc, nn.Identity()
        self.body = net

    def forward(self, images: torch.Tensor, size: int) -> torch.Tensor:
        return self.body(_imagenet_input(images, size, self.resize))


class DinoV2(FeatureNetwork):
    """The class token of DINOv2's small vision transformer."""

    width, own_size, least_size, size_step, resize = 384, 224, 28, 14, "bicubic"
    has_classifier = False

    def __init__(self, state: dict[str, torch.Tensor]) -> None:
        transformers = import_extra("transformers", "dinov2", "--feature_extractor dinov2")

        super().__init__()
        config = transformers.Dinov2Config(hidden_size=self.width, num_attention_heads=6, image_size=518)
        # The library's loader knows how its releases have renamed the tensors.
        transformers.logging.disable_progress_bar()
        if "embeddings.cls_token" not in state:
            raise ValueError("it has no tensor embeddings.cls_token")
        self.body, report = transformers.Dinov2Model.from_pretrained(
            None, config=config, state_dict=state, ignore_mismatched_sizes=True, output_loading_info=True
        )
        if report["missing_keys"] or report["mismatched_keys"]:
            raise ValueError("its tensors are not those of the small model")
        self.body.float().requires_grad_(False)
        self.classifier = None

    def forward(self, images: torch.Tensor, size: int) -> torch.Tensor:
        return self.body(pixel_values=_imagenet_input(images, size, self.resize)).pooler_output
