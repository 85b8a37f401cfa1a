"""Inception features: ganforge against torch-fidelity, on the same weights and images.

python -m benchmarks.inception [--extractor_weights FILE]
python -m benchmarks.inception --agreement GENERATED REAL
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch_fidelity
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import timing
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.isolation import isolated
from ganforge.metrics.scorer import Scorer
from ganforge.metrics.weights import published_file
from ganforge.world import World

PEER_KEYS = {
    "fid": "frechet_inception_distance",
    "is": "inception_score_mean",
    "kid": "kernel_inception_distance_mean",
    "precision": "precision",
    "recall": "recall",
}


def demo_images(count: int) -> torch.Tensor:
    return torch.tensor(open_images("demo").pixels[:count]).expand(-1, 3, -1, -1)


def ours(weights: Path, count: int, device: torch.device) -> timing.Work:
    extractor = load_extractor(ScoreSettings(extractor_weights=str(weights)), device)
    images = demo_images(count)
    return isolated(device)(lambda: extractor(images))


def peer(weights: Path, count: int, device: torch.device) -> timing.Work:
    network = torch_fidelity.FeatureExtractorInceptionV3("peer", ["2048"], str(weights)).to(device)
    images = demo_images(count)
    return isolated(device)(lambda: network(images.to(device))[0])


def speed(weights: Path, count: int, device: torch.device, rounds: int) -> None:
    sides = [functools.partial(side, weights, count, device) for side in (ours, peer)]
    found = timing.compare(sides[0](), sides[1](), device, rounds)
    with FlopCounterMode(display=False) as counter:
        peer(weights, 1, device)()
    rate, peak = counter.get_total_flops() * count / found.ours / 1e9, timing.conv_peak(device)
    memory = [timing.peak_memory(side, device) for side in sides]

    print(f"{timing.machine(device)}; batches of {count}")
    print(f"images/s     ganforge {count / found.ours:.1f}, torch-fidelity {count / found.peer:.1f}: {found}")
    print(f"peak MiB     ganforge {memory[0]:.0f}, torch-fidelity {memory[1]:.0f}")
    print(f"GFLOP/s      {rate:.0f}, counting the plain network's: {rate / peak:.0%} of the peak, {peak:.0f}")


class _Images(torch.utils.data.Dataset):
    def __init__(self, images: ImageSet) -> None:
        self.pixels = images.pixels

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor(self.pixels[index])


def agreement(weights: Path, sources: list[str], count: int, device: torch.device) -> None:
    """Every metric from both tools, on `count` evenly spaced images of each source."""
    sets = [open_images(source, channels=3) for source in sources]
    generated, real = (
        ImageSet.from_pixels(images.name, images.pixels[np.linspace(0, len(images) - 1, count, dtype=int)])
        for images in sets
    )
    with tempfile.TemporaryDirectory() as folder:
        settings = ScoreSettings(
            metrics="fid,is,kid,pr", extractor_weights=str(weights), num_eval_imgs=count, stats_dir=folder
        )
        mine = Scorer(settings, real, World(device)).score(draw_stored(generated.pixels))
    with isolated(device):
        theirs = torch_fidelity.calculate_metrics(
            input1=_Images(generated),
            input2=_Images(real),
            feature_extractor="inception-v3-compat",
            feature_extractor_weights_path=str(weights),
            **dict.fromkeys(["fid", "isc", "kid", "prc", "save_cpu_ram"], True),
            kid_subset_size=min(count, 1000),
            batch_size=8,
            cuda=device.type == "cuda",
            cache=False,
            verbose=False,
        )
    print(f"{'':10}{'ganforge':>16}{'torch-fidelity':>16}{'difference':>12}")
    for name, key in PEER_KEYS.items():
        print(f"{name:10}{mine[name]:16.9g}{theirs[key]:16.9g}{abs(mine[name] - theirs[key]):12.1e}")


def main() -> None:
    flags = timing.parser(__doc__, rounds=3)
    flags.add_argument("--extractor_weights", type=Path, help="a file that you trust: the peer unpickles it")
    flags.add_argument("--images", type=int, help="default: 64, the peer's own batch; 200 for --agreement")
    flags.add_argument("--agreement", nargs=2, metavar="IMAGES", help="compare scores instead of speed")
    args = flags.parse_args()
    weights = args.extractor_weights or published_file("inception")
    if args.agreement:
        agreement(weights, args.agreement, args.images or 200, args.device)
    else:
        speed(weights, args.images or 64, args.device, args.rounds)


if __name__ == "__main__":
    main()
