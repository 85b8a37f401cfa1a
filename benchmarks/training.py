"""Training speed and peak memory, against a plain PyTorch loop that does the same work.

python -m benchmarks.training auto|autogan|transgan [--device cuda] [--compile] [--profile]

Each side has a process of its own, and images are the real ones that the discriminator sees. The peak is a
large convolution's rate, or for TransGAN a matrix product's, measured in the same run. The share of it counts
the operations that ganforge really does, after its rewrites. TransGAN's share is low because its last stage
attends over 1,024 tokens with heads four numbers wide.
"""

import functools
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from benchmarks import plain, timing
from ganforge.config.groups.training import ENDLESS
from ganforge.config.resolve import resolve
from ganforge.config.spec import Spec
from ganforge.data.sources import open_dataset
from ganforge.tasks.registry import build_task
from ganforge.tasks.unconditional.stored import backbone_weights
from ganforge.training.engine import Engine
from ganforge.world import World
from models_search.registry import build_discriminator, build_generator

_COMMON: dict[str, object] = {
    "dataset": "demo",
    "channels": 3,
    "metrics": "none",
    "init_type": "xavier_uniform",
}
# As in the plain loop, cuDNN's tuner stays off and the average has no warm-up.
_COMMON |= {"max_iter": ENDLESS, "ema_warmup": 0.0}
# A GPU's first steps record their graph.
WARM_UP_STEPS = 8
WORK: dict[str, dict[str, object]] = {
    # What `--config auto` chooses for photographs on a CPU, with the augmentation of a long run.
    "auto": {
        **{"gen_model": "conv_gen", "gf_dim": 24, "stage_upsampling": "nearest", "img_size": 64},
        **{"stage_growth": 1.4, "stage_norm": "modulated", "last_activation": "linear"},
        **{"dis_model": "projected", "df_dim": 64, "pixel_dim": 16, "d_spectral_norm": True},
        **{"backbone_layers": (1, 2, 3), "backbone_blocks": 2, "latent_dim": 64},
        **{"optimizer": "muon", "g_lr": 0.006, "d_lr": 0.004, "beta2": 0.99, "share_fakes": True},
        **{"dis_batch_size": 16, "gen_batch_size": 16, "n_critic": 1},
        **{"flip": True, "diff_aug": "translation,color"},
    },
    "autogan": {
        **{"gen_model": "autogan_cifar10_a", "gf_dim": 128, "df_dim": 64, "d_spectral_norm": True},
        **{"dis_batch_size": 64, "gen_batch_size": 128, "n_critic": 5},
    },
    # The published CIFAR-10 networks at a quarter of the width, with fewer blocks and smaller batches.
    "transgan": {
        **{"gen_model": "ViT_custom_rp", "gf_dim": 256, "g_depth": "2,2,1", "df_dim": 96, "d_depth": 1},
        **{"patch_size": 2, "loss": "wgangp-eps", "flip": False, "g_lr": 1e-4, "d_lr": 1e-4},
        **{"dis_batch_size": 16, "gen_batch_size": 32, "n_critic": 4},
    },
}


class _FlopCount(TorchDispatchMode):
    """`FlopCounterMode`'s formulas without its module hooks, which fail inside a gradient penalty."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


def spec_of(work: str, **changes: object) -> Spec:
    return resolve(_COMMON | WORK[work] | changes)


def ours(spec: Spec, device: torch.device) -> timing.Work:
    return Engine(build_task(spec, World(device))).advance


def plain_networks(spec: Spec) -> tuple[nn.Module, nn.Module]:
    """The peer's networks, with the weights that ganforge's have under the current seed."""
    generator, discriminator = build_generator(spec), build_discriminator(spec)
    if spec.networks.dis_model == "projected":
        bare = build_discriminator(spec.replace(d_spectral_norm=False))
        projected = plain.ProjectedDiscriminator(bare, backbone_weights(spec))
        projected.load_state_dict(discriminator.state_dict(), strict=False)
        return plain.LightGenerator(generator), projected
    if spec.networks.gen_model == "ViT_custom_rp":
        return plain.with_explicit_attention(generator), plain.with_explicit_attention(discriminator)
    pair = (
        plain.AutoGanGenerator(spec.networks.gf_dim, spec.networks.latent_dim),
        plain.AutoGanDiscriminator(spec.networks.df_dim),
    )
    for theirs, mine in zip(pair, (generator, discriminator), strict=True):
        nn.Module.load_state_dict(theirs, mine.state_dict())
    return pair


def peer(spec: Spec, device: torch.device) -> timing.Work:
    images = torch.tensor(open_dataset(spec.data).pixels[:1024], device=device) / 127.5 - 1
    generator, discriminator = (network.to(device) for network in plain_networks(spec))
    return plain.training_step(generator, discriminator, images, spec)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("work", choices=WORK)
    parser.add_argument("--compile", action="store_true", help="time ganforge with --compile")
    parser.add_argument("--profile", action="store_true", help="also print our costliest operators")
    flags = parser.parse_args()
    spec, device = spec_of(flags.work, compile=flags.compile), flags.device

    mine, theirs = (timing.Apart(functools.partial(side, spec, device), device) for side in (ours, peer))
    for _ in range(WARM_UP_STEPS if device.type == "cuda" else 0):
        mine()
    found = timing.compare(mine, theirs, device, flags.rounds)
    images = spec.steps.n_critic * spec.steps.dis_batch_size
    print(timing.machine(device))
    print(f"{images / found.ours:.1f} images/s against {images / found.peer:.1f}: {found}")

    print(f"peak memory {mine.close():.0f} MiB against {theirs.close():.0f}", flush=True)

    with _FlopCount() as count:
        ours(spec.replace(compile=False), torch.device("meta"))()
    peak = (timing.matmul_peak if flags.work == "transgan" else timing.conv_peak)(device)
    rate = count.flops / found.ours / 1e9
    print(f"{rate:.0f} GFLOP/s really done: {rate / peak:.0%} of this machine's peak of {peak:.0f}")
    if flags.profile:
        (step := ours(spec, device))()
        with torch.profiler.profile() as profile:
            step()
        print(profile.key_averages().table(sort_by=f"self_{device.type}_time_total", row_limit=10))


if __name__ == "__main__":
    main()
