"""Peak memory of scoring as the number of images grows, with resnet18 at 32 px.

python -m benchmarks.score_memory
"""

import functools
import tempfile

import torch

from benchmarks import timing
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.generator import GeneratorInterface
from ganforge.metrics.generated import draw_from
from ganforge.metrics.scorer import Scorer
from ganforge.world import World


def scoring(metrics: str, generated: int, real: int, device: torch.device) -> timing.Work:
    """The images are 8 px of noise, so that no data set's pages count towards the figure."""
    pixels = torch.randint(256, (real, 3, 8, 8), dtype=torch.uint8).numpy()
    with tempfile.TemporaryDirectory() as folder:
        settings = ScoreSettings(metrics, "resnet18", 32, num_eval_imgs=generated, stats_dir=folder)
        scorer = Scorer(settings, ImageSet.from_pixels("noise", pixels), World(device))
    generator = GeneratorInterface(
        torch.nn.Sequential(torch.nn.Unflatten(1, (3, 8, 8)), torch.nn.Tanh()), 192, device
    )
    return lambda: scorer.score(draw_from(generator, seed=0))


def main() -> None:
    flags = timing.parser(__doc__)
    flags.add_argument("--images", type=int, default=50000, help="the larger count; the smaller is a tenth")
    args = flags.parse_args()
    many, few = args.images, args.images // 10
    print(timing.machine(args.device))
    for case in (("fid,is", few, few), ("fid,is", many, few), ("pr", many, many)):
        peak = timing.peak_memory(functools.partial(scoring, *case, args.device), args.device)
        print("{:8}{:8,} generated{:8,} real{:8.0f} MiB".format(*case, peak), flush=True)


if __name__ == "__main__":
    main()
