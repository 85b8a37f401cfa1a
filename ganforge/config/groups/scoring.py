"""The settings that choose how images are scored."""

from dataclasses import dataclass
from typing import Literal

from ganforge.config.option import Group, option

Extractor = Literal["inception", "resnet18", "dinov2", "pixels"]


@dataclass(frozen=True)
class ScoreSettings(Group):
    """How generated images are scored"""

    metrics: str | None = option(
        None, "comma list of fid, is, kid, pr, dc, class_fid; or none (default: fid,is)"
    )
    feature_extractor: Extractor = option("inception", "network whose features are compared")
    extractor_size: int | None = option(
        None,
        "its input's side, to 1024: from 75 for inception, a multiple of 14 for dinov2 (default: its own)",
        least=16,
    )
    extractor_weights: str | None = option(None, "its weights, in place of the download", path=True)
    judges: str | None = option(
        None, "more extractors that score the same samples, such as dinov2@56,pixels; or none"
    )
    num_eval_imgs: int = option(50000, "generated images per score", least=2)
    eval_batch_size: int = option(100, "images generated at a time", least=1)
    fid_stat: str | None = option(None, "reference statistics (.npz), in place of the data's", path=True)
    stats_dir: str = option("fid_stat", "folder that caches reference statistics", per_launch=True)
