"""Every setting, declared once. A group's docstring is its heading in `--help`.

`Settings` inherits all the groups, so it is the flat namespace that model files expect, while a
function can ask for just the group that it needs.
"""

from dataclasses import dataclass
from typing import Any, Literal

from ganforge.config.caption import CaptionDataSettings, CaptionModelSettings, CaptionRecipeSettings
from ganforge.config.cyclegan import CycleModelSettings, CycleRecipeSettings
from ganforge.config.option import option

Extractor = Literal["inception", "resnet18", "dinov2"]
TokenNorm = Literal["ln", "bn", "in", "pn", "none"]
Activation = Literal["gelu", "leakyrelu"]
Loss = Literal["hinge", "standard", "lsgan", "wgangp", "wgangp-eps", "wgangp-mode", "r3gan"]


@dataclass(frozen=True)
class RunSettings:
    """run"""

    task: Literal["unconditional", "cyclegan", "caption"] = option("unconditional", "what to train")
    exp_name: str | None = option(None, "name of the run, in its folder and on leaderboards")
    log_dir: str = option("logs", "folder that holds runs and searches")
    random_seed: int = option(12345, "seed of the weights, the noise and the data order", least=0)
    load_path: str | None = option(None, "checkpoint or run folder to load; training resumes from it")
    resume: Literal["auto"] | None = option(None, "continue the newest run of this --exp_name, if any")
    init_from: str | None = option(None, "start a new run from this checkpoint's weights alone")
    val_freq: int = option(20, "epochs between validations", least=1)
    val_iter: int | None = option(None, "generator steps between validations; overrides --val_freq", least=1)
    save_iter: int | None = option(None, "generator steps between saves (default: ten minutes)", least=1)
    keep_checkpoints: int = option(0, "also keep this many numbered snapshots, the newest", least=0)
    print_freq: int = option(100, "generator steps between log lines", least=1)
    profile: bool = option(False, "write where the time went to profile.csv in the run folder")


@dataclass(frozen=True)
class DataSettings:
    """data"""

    dataset: str = option("cifar10", "demo, cifar10, cifar100, stl10, mnist, fashion_mnist, or folder")
    data_path: str = option("./data", "for folder: a folder, zip, .npy or .npz; else where downloads go")
    img_size: int = option(32, "side of the square images; others are resized and cropped", least=4)
    channels: int = option(3, "1 or 3; grayscale data sets default to 1")
    flip: bool = option(False, "mirror training images at random")
    skip_bad_images: bool = option(False, "name unreadable images and go on without them")
    num_workers: int = option(8, "most threads that decode images", least=0)


@dataclass(frozen=True)
class ModelSettings:
    """networks"""

    gen_model: str = option("shared_gan", "generator: a name in models_search/, or a path to a .py file")
    dis_model: str = option("shared_gan", "discriminator, likewise; follows --gen_model unless given")
    arch: tuple[int, ...] | None = option(None, "14 integers, a genotype .json, or a 3x7 .npy")
    dis_arch: tuple[int, ...] | None = option(None, "dag_gan's discriminator: 21 integers or a 3x7 .npy")
    latent_dim: int = option(128, "length of the generator's input", least=1)
    gf_dim: int = option(64, "generator width", least=1)
    df_dim: int = option(64, "discriminator width", least=1)
    bottom_width: int = option(4, "side of the first feature map; follows --img_size unless given", least=1)
    g_spectral_norm: bool = option(False, "spectral norm in the generator")
    d_spectral_norm: bool = option(False, "spectral norm in the discriminator")
    d_block: Literal["strided", "pooled", "residual"] = option("strided", "conv_dis: how a stage halves")
    d_extra_blocks: int = option(0, "conv_dis: blocks added at the smallest resolution", least=0)
    d_readout: Literal["flatten", "sum"] = option("flatten", "conv_dis: how features become a score")
    init_type: Literal["normal", "orth", "xavier_uniform", "kaiming", "false"] = option(
        "normal", "initialisation of convolutions; false keeps PyTorch's"
    )
    init_gain: float | None = option(None, "std for normal (0.02), else the gain (1)", above=0)
    grow_steps: tuple[int, ...] | None = option(None, "shared_gan: the epochs that add cells two and three")
    fade_in: float = option(1.0, "epochs over which a new cell fades in", least=0)
    model_options: dict[str, Any] | None = option(None, "a mapping of further `args` for your own model")


@dataclass(frozen=True)
class TransformerSettings:
    """transformer networks"""

    g_depth: str = option("5,4,2", "blocks in each generator stage")
    d_depth: int = option(7, "blocks in each discriminator stage", least=1)
    g_heads: int = option(4, "generator attention heads", least=1)
    d_heads: int = option(4, "discriminator attention heads", least=1)
    g_mlp: int = option(4, "generator MLP ratio", least=1)
    d_mlp: int = option(4, "discriminator MLP ratio", least=1)
    g_norm: TokenNorm = option("ln", "generator norm")
    d_norm: TokenNorm = option("ln", "discriminator norm")
    g_act: Activation = option("gelu", "generator activation")
    d_act: Activation = option("gelu", "discriminator activation")
    g_window_size: int = option(8, "generator attention window, in stages past --window_above", least=1)
    d_window_size: int = option(8, "discriminator attention window, likewise", least=1)
    window_above: int = option(48, "stages wider than this many tokens attend within windows", least=1)
    patch_size: int = option(4, "side of the discriminator's small patches", least=1)
    dropout: float = option(0.0, "dropout probability", least=0, below=1)
    latent_norm: bool = option(False, "rescale each latent to length sqrt(latent_dim)")


@dataclass(frozen=True)
class RecipeSettings:
    """length, batches and loss"""

    max_iter: int | None = option(None, "generator steps to train; overrides --max_epoch", least=1)
    max_epoch: int = option(200, "epochs to train, multiplied by --n_critic", least=1)
    gen_batch_size: int = option(64, "generator batch, per node", least=1)
    dis_batch_size: int = option(64, "discriminator batch, per node", least=1)
    n_critic: int = option(1, "discriminator steps per generator step", least=1)
    accumulated_times: int = option(1, "batches accumulated in a discriminator step", least=1)
    g_accumulated_times: int = option(1, "batches accumulated in a generator step", least=1)
    loss: Loss = option("hinge", "adversarial loss")
    phi: float = option(1.0, "wgangp: the gradient norm that the penalty aims for", above=0)
    r1_gamma: float = option(1.0, "r3gan: weight of the R1 and R2 penalties", least=0)
    diff_aug: str | None = option(None, "comma list: translation, cutout, color, [stl_]erase_ratio")
    share_fakes: bool = option(False, "with equal batches, one generator pass serves both steps")


@dataclass(frozen=True)
class OptimizerSettings:
    """optimiser"""

    optimizer: Literal["adam", "adamw", "rmsprop", "sgd", "fromage", "madam"] = option("adam", "update rule")
    g_lr: float = option(0.0002, "generator learning rate", least=0)
    d_lr: float = option(0.0002, "discriminator learning rate", least=0)
    beta1: float = option(0.0, "Adam's first beta; momentum for sgd and rmsprop", least=0, below=1)
    beta2: float = option(0.9, "Adam's second beta; rmsprop's smoothing", least=0, below=1)
    wd: float = option(0.0, "weight decay, for adamw, rmsprop and sgd", least=0)
    param_groups: dict[str, Any] | None = option(
        None, "per pattern, e.g. '{gen.l1.*: {lr_scale: 0.1, wd: 0}}'"
    )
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


@dataclass(frozen=True)
class AverageSettings:
    """averaged (EMA) generator"""

    ema: float = option(0.999, "beta per generator step; 0 turns averaging off", least=0, below=1)
    ema_kimg: float = option(500.0, "half-life in thousands of images", above=0)
    ema_warmup: float = option(0.0, "cap the half-life at this share of the images seen", least=0)
    ema_mode: Literal["auto", "beta", "half_life"] = option("auto", "auto: half_life if there is a warm-up")
    ema_start: int = option(0, "generator step at which averaging begins", least=0)


@dataclass(frozen=True)
class ScoreSettings:
    """scores"""

    metrics: str | None = option(None, "comma list of fid, is, kid, pr; or none (default: fid,is)")
    feature_extractor: Extractor = option("inception", "network whose features are compared")
    extractor_size: int | None = option(None, "side of its input (default: the network's own)", least=16)
    extractor_weights: str | None = option(None, "its weights, in place of the download")
    num_eval_imgs: int = option(50000, "generated images per score", least=2)
    eval_batch_size: int = option(100, "images generated at a time", least=1)
    fid_stat: str | None = option(None, "reference statistics (.npz), in place of the data's")
    stats_dir: str = option("fid_stat", "folder that caches reference statistics")


@dataclass(frozen=True)
class MachineSettings:
    """hardware and processes"""

    device: str = option("auto", "auto, cpu, cuda or cuda:N")
    gpu: int | None = option(None, "the same as --device cuda:N where there is a GPU", least=0)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "auto: bf16 on a recent GPU, else fp32"
    )
    compile: bool = option(False, "train through torch.compile")
    nproc: int | None = option(None, "training processes on this node", least=1)
    multiprocessing_distributed: bool = option(False, "one training process per GPU on this node")
    world_size: int = option(-1, "number of nodes", least=-1)
    rank: int = option(-1, "this node's number, from 0", least=-1)
    dist_url: str | None = option(None, "where nodes meet: tcp://HOST:PORT (default: loopback)")
    dist_backend: Literal["nccl", "gloo"] = option("nccl", "nccl gives way to gloo without a GPU")
    dist_timeout: float = option(600.0, "seconds a rank waits for the others' gradients", above=0)
    sync_bn: bool = option(False, "batch-norm statistics across all ranks")
    backend: Literal["ddp", "deepspeed"] = option("ddp", "what synchronises and steps the networks")
    zero_stage: int | None = option(
        None, "deepspeed: ZeRO stage (default: the file's, else 0)", least=0, most=2
    )
    deepspeed_config: str | None = option(None, "deepspeed: a JSON file of its own settings")


@dataclass(frozen=True)
class SearchSettings:
    """search"""

    space: str | None = option(None, "autogan (the default), dag, transformer, or a path to a .py file")
    n_trials: int = option(16, "trials in the whole study", least=1)
    timeout: float | None = option(None, "seconds after which trials stop and finals begin", above=0)
    workers: int | None = option(
        None, "runs side by side, on a GPU or some cores each (default: 1; 2 for long CPU finals)", least=1
    )
    storage: str | None = option(None, "database URL that several hosts share (default: SQLite)")
    sampler: Literal["tpe", "random", "gp"] = option("tpe", "what proposes architectures")
    pruner: Literal["halving", "median", "hyperband", "none"] = option("halving", "what stops weak trials")
    startup_trials: int = option(5, "trials before the sampler uses the scores", least=0)
    rungs: int = option(2, "times a trial is scored, the last at --max_iter", least=1)
    reduction: int = option(3, "each rung trains this many times longer, for one trial in this many", least=2)
    g_widths: tuple[int, ...] = option((64, 128, 256), "generator widths to choose from")
    d_widths: tuple[int, ...] = option((64, 128), "discriminator widths to choose from")
    search_recipe: bool = option(False, "also search rates, loss, n_critic and augmentation")
    hold: Literal["generator", "discriminator", "both"] | None = option(
        None, "networks to keep as the flags give them"
    )
    max_params: float | None = option(None, "most generator parameters, such as 2e5", above=0)
    max_macs: float | None = option(None, "most generator multiply-accumulates per image", above=0)
    multi_objective: bool = option(False, "search for the front of score against MACs")
    finalists: int = option(2, "best trials that are retrained", least=1)
    final_seeds: int = option(2, "fresh seeds for each finalist and baseline", least=1)
    final_iter: int | None = option(None, "generator steps of a final", least=1)
    final_extractor: Extractor | None = option(None, "--feature_extractor for finals")
    final_extractor_size: int | None = option(None, "--extractor_size for finals", least=16)
    final_extractor_weights: str | None = option(None, "--extractor_weights for finals")
    final_eval_imgs: int | None = option(None, "--num_eval_imgs for finals", least=2)


@dataclass(frozen=True)
class InertSettings:
    """AutoGAN's and TransGAN's flags that do nothing here. A user's model file can still read them."""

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
    n_classes: int = option(0)
    D_downsample: str = option("avg")
    num_landmarks: int = option(64)
    ministd: bool = option(False)
    show: bool = option(False)


@dataclass(frozen=True)
class Settings(
    RunSettings,
    DataSettings,
    ModelSettings,
    TransformerSettings,
    RecipeSettings,
    OptimizerSettings,
    AverageSettings,
    ScoreSettings,
    MachineSettings,
    SearchSettings,
    CycleModelSettings,
    CycleRecipeSettings,
    CaptionDataSettings,
    CaptionModelSettings,
    CaptionRecipeSettings,
    InertSettings,
):
    """All settings. Build one with `ganforge.config.resolve.resolve`, which layers and checks them."""


# What a genotype may set, and what makes two runs seeds of one design.
MODEL_GROUPS: tuple[type, ...] = (
    ModelSettings,
    TransformerSettings,
    CycleModelSettings,
    CaptionModelSettings,
)
RECIPE_GROUPS: tuple[type, ...] = (
    RecipeSettings,
    OptimizerSettings,
    AverageSettings,
    CycleRecipeSettings,
    CaptionRecipeSettings,
)
