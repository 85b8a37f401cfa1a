"""The settings of the engine and of a run."""

from dataclasses import dataclass
from typing import Literal

from ganforge.config.catalog import DEFAULT_TASK, tasks
from ganforge.config.durations import seconds_in
from ganforge.config.option import Group, Values, option, without

# The `max_iter` of a run that something else will end, such as a timed search's trial.
ENDLESS = 10**9
# The `time_budget` of a search, a shrink or `--config auto` that is given no length.
DEFAULT_BUDGET = "10m"
# Published recipes that average without a warm-up are this long.
_PUBLISHED_STEPS = range(50_000, ENDLESS)
_READ_BY_POLICY = {
    "linear": ("lr_decay_start", "lr_decay_end", "lr_target"),
    "step": ("lr_step_size", "lr_gamma"),
}
_IGNORED_BY_OPTIMIZER = {
    **dict.fromkeys(("adam", "muon"), ("wd",)),
    "sgd": ("beta2",),
    **dict.fromkeys(("fromage", "madam"), ("beta1", "beta2", "wd")),
}


@dataclass(frozen=True)
class RunSettings(Group):
    """Where a run is kept, and how often it is scored and saved"""

    task: str = option(DEFAULT_TASK, "what to train", choices=tasks)
    exp_name: str | None = option(None, "name of the run, in its folder and on leaderboards")
    log_dir: str = option("logs", "folder that holds runs and searches", per_launch=True)
    random_seed: int = option(12345, "seed of the weights, the noise and the data order", least=0)
    load_path: str | None = option(
        None,
        "checkpoint, run folder, shared folder or hf://OWNER/NAME; training resumes from it",
        per_launch=True,
    )
    resume: Literal["auto"] | None = option(
        None, "continue the newest run of this --exp_name, if any", per_launch=True
    )
    init_from: str | None = option(
        None, "start a new run from the weights alone of whatever --load_path takes", per_launch=True
    )
    trust_source: bool = option(
        False, "run the model's source that came with someone else's checkpoint or genotype", per_launch=True
    )
    time_budget: str | None = option(
        None, "the whole command's time, such as 90s, 10m or 11h30m; overrides --max_epoch"
    )
    val_freq: int = option(20, "epochs between validations", least=1)
    val_iter: int | None = option(None, "generator steps between validations; overrides --val_freq", least=1)
    save_iter: int | None = option(None, "generator steps between saves (default: ten minutes)", least=1)
    keep_checkpoints: int = option(0, "also keep this many numbered snapshots, the newest", least=0)
    tracker: Literal["wandb", "mlflow"] | None = option(
        None, "also send the settings, curves and grids there", per_launch=True
    )
    print_freq: int = option(100, "generator steps between log lines", least=1)
    profile: bool = option(
        False, "write where the time went to profile.csv in the run folder", per_launch=True
    )

    @property
    def budget_seconds(self) -> float | None:
        return None if self.time_budget is None else seconds_in(self.time_budget, "--time_budget")


@dataclass(frozen=True)
class StepSettings(Group):
    """Length and batches"""

    role = "recipe"
    max_iter: int | None = option(None, "generator steps to train; overrides --max_epoch", least=1)
    max_epoch: int = option(200, "epochs to train, multiplied by --n_critic", least=1)
    gen_batch_size: int = option(64, "generator batch, per node", least=1)
    dis_batch_size: int = option(64, "discriminator batch, per node", least=1)
    n_critic: int = option(1, "discriminator steps per generator step", least=1)
    accumulated_times: int = option(1, "batches accumulated in a discriminator step", least=1)
    g_accumulated_times: int = option(1, "batches accumulated in a generator step", least=1)
    schedule: Values | None = option(
        None, "settings that change during the run, e.g. '{r1_gamma: {to: 0.1, shape: cosine}}'"
    )

    @property
    def equal_batches(self) -> bool:
        """Whether the generator's step takes as many fakes as the discriminator's last pass made."""
        return self.gen_batch_size == self.dis_batch_size and self.g_accumulated_times == 1

    def effective(self) -> Values:
        return without(vars(self), *["max_epoch"] * bool(self.max_iter))


@dataclass(frozen=True)
class OptimizerSettings(Group):
    """The optimiser and its learning rates"""

    role = "recipe"
    optimizer: Literal["adam", "adamw", "rmsprop", "sgd", "fromage", "madam", "muon"] = option(
        "adam", "update rule; muon leaves the discriminator to adam"
    )
    g_lr: float = option(0.0002, "generator learning rate", least=0)
    d_lr: float = option(0.0002, "discriminator learning rate", least=0)
    beta1: float = option(0.0, "Adam's first beta; momentum for sgd and rmsprop", least=0, below=1)
    beta2: float = option(0.9, "Adam's second beta; rmsprop's smoothing", least=0, below=1)
    wd: float = option(0.0, "weight decay, for adamw, rmsprop and sgd", least=0)
    param_groups: Values | None = option(None, "per pattern, e.g. '{gen.l1.*: {lr_scale: 0.1, wd: 0}}'")
    clip_grad: float = option(0.0, "largest gradient norm; 0 clips nothing", least=0)
    lr_decay: bool = option(False, "the same as --lr_policy linear")
    lr_policy: Literal["constant", "step", "linear"] = option("constant", "how the rates change")
    lr_decay_start: float = option(
        0.0, "linear: first step of the decay; below 1, a share of the run", least=0
    )
    lr_decay_end: int | None = option(None, "linear: last step of the decay (default: the run's)", least=1)
    lr_target: float = option(0.0, "linear: the rate at the end of the decay", least=0)
    lr_step_size: int = option(10000, "step: generator steps between cuts", least=1)
    lr_gamma: float = option(0.1, "step: factor of each cut", above=0)

    def effective(self) -> Values:
        policy = "linear" if self.lr_decay else self.lr_policy
        unused = [name for other, own in _READ_BY_POLICY.items() if other != policy for name in own]
        values = without(vars(self), *unused, *_IGNORED_BY_OPTIMIZER.get(self.optimizer, ()))
        return values | {"lr_policy": policy, "lr_decay": policy == "linear"}


@dataclass(frozen=True)
class AverageSettings(Group):
    """The averaged (EMA) generator"""

    role = "recipe"
    ema: float = option(0.999, "beta per generator step; 0 turns averaging off", least=0, below=1)
    ema_kimg: float = option(500.0, "half-life in thousands of images", above=0)
    ema_warmup: float = option(
        0.0, "cap the half-life at this share of the images seen; 0 with --ema or 50,000 steps", least=0
    )
    ema_warmup_unit: Literal["step", "batch"] = option(
        "step", "the images that an update of the average counts for in its warm-up; TransGAN has batch"
    )
    ema_mode: Literal["auto", "beta", "half_life"] = option("auto", "auto: half_life if there is a warm-up")
    ema_start: int = option(0, "generator step at which averaging begins", least=0)

    @property
    def by_half_life(self) -> bool:
        return self.ema_mode == "half_life" or (self.ema_mode == "auto" and self.ema_warmup > 0)

    def effective(self) -> Values:
        if self.ema == 0:
            return {"ema": 0.0}
        unused, mode = ("ema", "half_life") if self.by_half_life else ("ema_kimg", "beta")
        return without(vars(self), unused, *["ema_warmup_unit"] * (not self.ema_warmup)) | {"ema_mode": mode}


def default_warm_up(chosen: Values) -> Values:
    """Return the default that lets the average forget its first weights, however soon the run ends.

    A run that names its own `--ema` goes without, as does one of a published length. Searches and comparisons
    decide their runs' lengths later, and always choose a `time_budget`, if only None.
    """
    is_long = "time_budget" not in chosen and (chosen.get("max_iter") or 0) in _PUBLISHED_STEPS
    return {} if is_long or "ema" in chosen else {"ema_warmup": 0.05}


@dataclass(frozen=True)
class MachineSettings(Group):
    """Hardware and processes"""

    device: str = option("auto", "auto, cpu, cuda, cuda:N or mps", per_launch=True)
    gpu: int | None = option(
        None, "the same as --device cuda:N where there is a GPU", least=0, per_launch=True
    )
    precision: Literal["auto", "native", "fp32", "bf16", "fp16"] = option(
        "auto", "auto: bf16 on a recent GPU, else fp32; native: also on a CPU that has bf16"
    )
    compile: bool = option(False, "train through torch.compile, except in a penalty's pass")
    cuda_graph: bool = option(True, "on a GPU, record a training step once and replay it", per_launch=True)
    feature_memory: float = option(
        2.0, "GiB in which a CPU process may keep the real images' frozen features", least=0, per_launch=True
    )
    nproc: int | None = option(None, "training processes on this node", least=1)
    multiprocessing_distributed: bool = option(False, "one training process per GPU on this node")
    world_size: int = option(-1, "number of nodes", least=-1, per_launch=True)
    rank: int = option(-1, "this node's number, from 0", least=-1, per_launch=True)
    batch_nodes: int | None = option(
        None, "nodes that the batch sizes count for (default: those that the run began on)", least=1
    )
    dist_url: str | None = option(
        None, "where nodes meet: tcp://HOST:PORT (default: the launcher's, else loopback)", per_launch=True
    )
    dist_backend: Literal["nccl", "gloo"] = option(
        "nccl", "nccl gives way to gloo without a GPU", per_launch=True
    )
    dist_timeout: float = option(600.0, "seconds a rank waits for the others' gradients", above=0)
    sync_bn: bool = option(False, "batch-norm statistics across all ranks")
    backend: Literal["ddp", "deepspeed"] = option("ddp", "what synchronises and steps the networks")
    zero_stage: int | None = option(
        None, "deepspeed: ZeRO stage (default: the file's, else 0)", least=0, most=2
    )
    deepspeed_config: str | None = option(None, "deepspeed: a JSON file of its own settings", path=True)
