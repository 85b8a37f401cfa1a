"""Peak memory of scoring as the number of images grows, with resnet18 at 32 px.

    python -m benchmarks.score_memory

Both the generated and the reference set have that number of images. They are noise, made as they
are needed, so that no data set's pages count towards the figure.
"""

import functools

import torch

from benchmarks import timing
from ganforge.config.settings import ScoreSettings
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.features import summarize
from ganforge.metrics.frechet import frechet_distance
from ganforge.metrics.generated import draw_from
from ganforge.metrics.precision_recall import precision_recall


def scoring(metrics: str, count: int, device: torch.device) -> timing.Work:
    extractor = load_extractor(ScoreSettings(feature_extractor="resnet18", extractor_size=32), device)
    draws = [draw_from(lambda z: z.view(-1, 3, 8, 8).tanh(), 192, seed, device) for seed in (1, 2)]

    def work() -> None:
        generated, real = (summarize(extractor, draw, count, metrics=metrics.split(",")) for draw in draws)
        frechet_distance(generated.gaussian, real.gaussian)
        if generated.features is not None and real.features is not None:
            precision_recall(generated.features.to(device), real.features.to(device))

    return work


def main() -> None:
    flags = timing.parser(__doc__)
    flags.add_argument("--counts", type=int, nargs="+", default=[5000, 50000], help="images on each side")
    args = flags.parse_args()
    print(timing.machine(args.device))
    for metrics in ("fid,is", "fid,is,pr"):
        for count in args.counts:
            peak = timing.peak_memory(functools.partial(scoring, metrics, count, args.device), args.device)
            print(f"{metrics:10}{count:8,} images{peak:8.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
