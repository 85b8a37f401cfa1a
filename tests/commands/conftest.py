"""Tiny trained runs that the commands' tests share, and never change."""

import numpy as np
import pytest
from PIL import Image

import ganforge

_TINY = {"img_size": 16, "gf_dim": 4, "df_dim": 4, "latent_dim": 8, "gen_bs": 8, "dis_bs": 8}
# With rates this high, a few steps make the classes differ.
_BRIEFLY = {"max_iter": 4, "g_lr": 0.1, "ema": 0, "feature_extractor": "pixels", "num_eval_imgs": 32}


@pytest.fixture(scope="session")
def labelled_photos(tmp_path_factory, tiny_images):
    """Three sub-folders of ten images. The classes sort as `a, [b]`, `ship`, `truck`."""
    root = tmp_path_factory.mktemp("private_photos")
    for number, pixels in enumerate(np.load(tiny_images)[:30]):
        (folder := root / ("a, [b]", "ship", "truck")[number % 3]).mkdir(exist_ok=True)
        Image.fromarray(pixels[0]).save(folder / f"{number}.png")
    return root


def _train(tmp_path_factory, **settings):
    logs = tmp_path_factory.mktemp("private_logs")
    return ganforge.train(log_dir=logs, stats_dir=logs / "stats", **_TINY | _BRIEFLY | settings)["run_dir"]


@pytest.fixture(scope="session")
def conditional_run(tmp_path_factory, labelled_photos):
    return _train(tmp_path_factory, data_path=labelled_photos, conditional=True, gen_model="conv_gen")


@pytest.fixture(scope="session")
def styled_run(tmp_path_factory, tiny_images):
    """An unconditional StyleGAN2, which has a mapping network and per-layer noise."""
    return _train(tmp_path_factory, data_path=tiny_images, gen_model="stylegan2", metrics="none")
