import pytest

from ganforge.search.storage import silence_optuna

# A starting design like those of `--config auto`.
START = {
    **{"gen_model": "conv_gen", "gf_dim": 8, "latent_dim": 8, "stage_upsampling": "shuffle"},
    **{"dis_model": "projected", "df_dim": 8, "pixel_dim": 4, "gen_batch_size": 8, "dis_batch_size": 8},
    **{"g_lr": 0.003, "d_lr": 0.001, "lr_policy": "linear", "lr_decay_start": 0.6, "ema_warmup": 0.1},
}


@pytest.fixture(autouse=True)
def _quiet_optuna():
    silence_optuna()


@pytest.fixture
def tiny_search(tiny_images):
    """The flags of a real search that takes a few seconds."""
    flags = (
        "--img_size 16 --g_widths 4 8 --d_widths 4 8 --latent_dim 8 -gen_bs 8 -dis_bs 8 --max_iter 3 "
        "--feature_extractor pixels --num_eval_imgs 16 --metrics fid --n_trials 3 --finalists 1 "
        "--final_seeds 1 --rungs 2 --val_iter 1000 --exp_name s --json"
    )
    return ["search", "--data_path", str(tiny_images), *flags.split()]
