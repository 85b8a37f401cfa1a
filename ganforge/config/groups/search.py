"""The settings of a search."""

from dataclasses import dataclass
from typing import Literal

from ganforge.config.groups.scoring import Extractor
from ganforge.config.option import Group, option


@dataclass(frozen=True)
class SearchSettings(Group):
    """What a search tries, and for how long"""

    space: str | None = option(None, "auto (the default), autogan, dag, transformer, or a path to a .py file")
    n_trials: int = option(
        16, "trials in the whole study; without it, auto searches for --time_budget", least=1
    )
    timeout: float | None = option(None, "seconds after which trials stop and finals begin", above=0)
    workers: int | None = option(
        None, "runs side by side, on a GPU or some cores each (default: one for each GPU)", least=1
    )
    storage: str | None = option(None, "database URL that several hosts share (default: SQLite)")
    sampler: Literal["tpe", "random", "gp"] = option("tpe", "what proposes architectures")
    pruner: Literal["halving", "median", "hyperband", "none"] = option("halving", "what stops weak trials")
    startup_trials: int = option(5, "trials before the sampler uses the scores", least=0)
    rungs: int = option(2, "times a trial is scored, the last at --max_iter", least=1, most=64)
    reduction: int = option(3, "each rung trains this many times longer, for one trial in this many", least=2)
    g_widths: tuple[int, ...] = option((64, 128, 256), "generator widths to choose from", most=2**15)
    d_widths: tuple[int, ...] = option((64, 128), "discriminator widths to choose from", most=2**15)
    search_recipe: bool = option(False, "also search rates, loss, n_critic and augmentation")
    hold: Literal["generator", "discriminator", "both"] | None = option(
        None, "networks to keep as the flags give them"
    )
    max_params: float | None = option(None, "most generator parameters, such as 2e5", above=0)
    max_macs: float | None = option(None, "most generator multiply-accumulates per image", above=0)
    max_latency: float | None = option(None, "most milliseconds for one image, on this machine", above=0)
    multi_objective: bool = option(False, "search for the front of score against MACs")
    finalists: int = option(2, "best trials that are retrained", least=1)
    final_seeds: int = option(2, "fresh seeds for each finalist and baseline", least=1)
    final_iter: int | None = option(None, "generator steps of a final", least=1)
    final_extractor: Extractor | None = option(None, "--feature_extractor for finals")
    final_extractor_size: int | None = option(None, "--extractor_size for finals", least=16)
    final_extractor_weights: str | None = option(None, "--extractor_weights for finals")
    final_eval_imgs: int | None = option(None, "--num_eval_imgs for finals", least=2)
