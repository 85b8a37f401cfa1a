"""Helpers that tests import."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def require(present, reason):
    """Skip where something that a test needs is absent, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_folder(tmp_path_factory):
    """One folder for the whole run, shared by parallel workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


# A GAN that takes milliseconds a step, for `ganforge train` on the `tiny_images` fixture.
TINY = (
    "--dataset folder --img_size 16 --gen_model autogan_cifar10_a --dis_model conv_dis --gf_dim 8 --df_dim 8 "
    "--latent_dim 8 -gen_bs 8 -dis_bs 8 --metrics none"
).split()
CHEAP_SCORES = "--feature_extractor resnet18 --extractor_size 32 --num_eval_imgs 32 --metrics fid".split()
# A file of ResNet-18 weights, for a machine that cannot download them.
if RESNET18 := os.environ.get("GANFORGE_TEST_RESNET18"):
    CHEAP_SCORES += ["--extractor_weights", RESNET18]
UPSTREAM_CHECKPOINTS = [
    "autogan_cifar10_a",
    "shared_gan_bilinear_skips",
    "shared_gan_one_skip",
    "shared_gan_post_deconv",
    "shared_gan_published",
    "transgan_ln",
    "transgan_pn",
]
