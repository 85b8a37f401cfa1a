"""AutoGAN's and TransGAN's flags, the only ones that may be abbreviated.

These lists never change, so a flag that ganforge adds can never break an old command.
"""

from ganforge.errors import UserError

AUTOGAN = frozenset(
    """max_epoch max_iter gen_batch_size dis_batch_size g_lr d_lr ctrl_lr lr_decay beta1 beta2 num_workers
    latent_dim img_size channels n_critic val_freq print_freq load_path exp_name d_spectral_norm
    g_spectral_norm dataset data_path init_type gf_dim df_dim gen_model dis_model controller eval_batch_size
    num_eval_imgs bottom_width random_seed shared_epoch grow_step1 grow_step2 max_search_iter ctrl_step
    ctrl_sample_batch hid_size baseline_decay rl_num_eval_img num_candidate topk entropy_coeff
    dynamic_reset_threshold dynamic_reset_window arch""".split()  # noqa: SIM905
)
TRANSGAN = AUTOGAN | frozenset(
    """world_size rank loca_rank dist_url dist_backend seed gpu multiprocessing_distributed wd optimizer loss
    n_classes phi grow_steps D_downsample fade_in d_depth g_depth g_norm d_norm g_act d_act patch_size
    fid_stat diff_aug accumulated_times g_accumulated_times num_landmarks d_heads dropout ema ema_warmup
    ema_kimg latent_norm ministd g_mlp d_mlp g_window_size d_window_size show""".split()  # noqa: SIM905
)


def expand_abbreviation(prefix: str) -> str | None:
    """The upstream flag that `prefix` stands for in either tool, or None if it begins none."""
    matches: list[str] = []
    for flags in (AUTOGAN, TRANSGAN):
        matches = sorted(flag for flag in flags if flag.startswith(prefix))
        if len(matches) == 1:
            return matches[0]
    if matches:
        raise UserError(f"--{prefix} is ambiguous: it could be {', '.join('--' + flag for flag in matches)}.")
    return None
