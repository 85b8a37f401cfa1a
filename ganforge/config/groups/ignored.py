"""AutoGAN's and TransGAN's flags that do nothing here."""

from dataclasses import dataclass

from ganforge.config.option import Group, option


@dataclass(frozen=True)
class IgnoredSettings(Group):
    """Accepted and ignored, though a user's model file can read them"""

    controller: str = option("controller")
    ctrl_lr: float = option(0.00035)
    ctrl_step: int = option(30)
    ctrl_sample_batch: int = option(1)
    shared_epoch: int = option(15)
    grow_step1: int = option(25)
    grow_step2: int = option(55)
    max_search_iter: int = option(90)
    hid_size: int = option(100)
    baseline_decay: float = option(0.9)
    rl_num_eval_img: int = option(5000)
    num_candidate: int = option(10)
    topk: int = option(5)
    entropy_coeff: float = option(0.001)
    dynamic_reset_threshold: float = option(0.001)
    dynamic_reset_window: int = option(500)
    loca_rank: int = option(-1)
    D_downsample: str = option("avg")
    num_landmarks: int = option(64)
    ministd: bool = option(False)
    show: bool = option(False)
