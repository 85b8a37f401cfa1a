"""Adversarial losses. Scores are float32, one per image, and higher means more real."""

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus

PENALIZED = ("wgangp", "wgangp-eps", "wgangp-mode", "r3gan")


def discriminator_loss(kind: str, real: Tensor, fake: Tensor) -> Tensor:
    """Everything but the gradient penalty."""
    match kind:
        case "hinge":
            return relu(1 - real).mean() + relu(1 + fake).mean()
        case "standard":
            return softplus(-real).mean() + softplus(fake).mean()
        case "lsgan":
            return (real - 1).square().mean() + fake.square().mean()
        case "r3gan":
            return softplus(fake - real).mean()
        case "wgangp-eps":
            return fake.mean() - real.mean() + 1e-3 * real.mean().square()
    return fake.mean() - real.mean()


def generator_loss(kind: str, fake: Tensor) -> Tensor:
    """For `r3gan`, which is relativistic, `fake` is each fake's score less a real image's."""
    match kind:
        case "standard" | "r3gan":
            return softplus(-fake).mean()
        case "lsgan":
            return (fake - 1).square().mean()
    return -fake.mean()


def wgan_penalty(gradient: Tensor, phi: float) -> Tensor:
    """Gulrajani et al. 2017, equation 3, around the norm φ. `gradient` is N×C×H×W."""
    norms = torch.linalg.vector_norm(gradient.flatten(1), dim=1)
    return 10 / phi**2 * (norms - phi).square().mean()


def zero_centred_penalty(gradient: Tensor, gamma: float) -> Tensor:
    """R1 on real images' gradients, R2 on fakes' (Huang et al. 2024)."""
    return gamma / 2 * gradient.square().flatten(1).sum(1).mean()


def mode_seeking(images: Tensor, latents: Tensor) -> Tensor:
    """Large when the batch's two halves look alike though their latents differ (Mao et al. 2019)."""
    half = len(images) // 2
    image_gap = (images[:half] - images[half : 2 * half]).abs().mean()
    latent_gap = (latents[:half] - latents[half : 2 * half]).abs().mean()
    return 1 / (image_gap / latent_gap + 1e-5)
