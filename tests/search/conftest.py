import pytest

from ganforge.search.storage import silence_optuna


@pytest.fixture(autouse=True)
def _quiet_optuna():
    silence_optuna()


@pytest.fixture
def tiny_search(tiny_images):
    """The flags of a real search that takes a few seconds."""
    flags = (
        "--img_size 16 --g_widths 4 8 --d_widths 4 8 --latent_dim 8 -gen_bs 8 -dis_bs 8 --max_iter 3 "
        "--extractor_size 16 --num_eval_imgs 16 --metrics fid --n_trials 3 --finalists 1 --final_seeds 1 "
        "--rungs 2 --val_iter 1000 --exp_name s --json"
    )
    return ["search", "--data_path", str(tiny_images), *flags.split()]
