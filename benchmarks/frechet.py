"""The Fréchet step at 2,048 dimensions: ganforge against torch-fidelity and pytorch-fid.

    python -m benchmarks.frechet

All three take this step on the CPU, whatever the device.
"""

import functools
from collections.abc import Callable

import torch

from benchmarks import timing
from ganforge.metrics.frechet import Gaussian, frechet_distance

CPU = torch.device("cpu")
WIDTH = 2048

Distance = Callable[[], float]


def gaussian(seed: int) -> Gaussian:
    """The fit to non-negative features whose variances fall off, as a network's do."""
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(2 * WIDTH, WIDTH, generator=generator) * torch.logspace(0, -1.5, WIDTH)
    features = (features + torch.randn(2 * WIDTH, 1, generator=generator) / 10).relu().double()
    return Gaussian(features.mean(dim=0), features.T.cov())


def ours(first_call: bool = False) -> Distance:
    a, b = gaussian(1), gaussian(2)
    return lambda: frechet_distance(a, Gaussian(b.mean, b.covariance) if first_call else b)


def torch_fidelity() -> Distance:
    from torch_fidelity.metric_fid import KEY_METRIC_FID, fid_statistics_to_metric

    a, b = ({"mu": fit.mean.numpy(), "sigma": fit.covariance.numpy()} for fit in map(gaussian, (1, 2)))
    return lambda: fid_statistics_to_metric(a, b, verbose=False)[KEY_METRIC_FID]


def pytorch_fid() -> Distance:
    from pytorch_fid.fid_score import calculate_frechet_distance

    arrays = [part.numpy() for fit in map(gaussian, (1, 2)) for part in (fit.mean, fit.covariance)]
    return lambda: float(calculate_frechet_distance(*arrays))


def main() -> None:
    rounds = timing.parser(__doc__, rounds=3).parse_args().rounds
    mine = ours()
    distance = mine()
    print(timing.machine(CPU))
    print(
        f"ganforge        {timing.seconds(ours(first_call=True), CPU):.2f} s for a new reference, "
        f"peak {timing.peak_memory(functools.partial(ours, first_call=True), CPU):.0f} MiB"
    )
    for side in (torch_fidelity, pytorch_fid):
        theirs = side()
        try:
            difference = abs(theirs() / distance - 1)
        except TypeError as error:  # SciPy 1.18 removed an argument that pytorch-fid passes.
            print(f"{side.__name__:15} does not run: {error}")
            continue
        found = timing.compare(mine, theirs, CPU, rounds)
        print(
            f"{side.__name__:15} {found.peer:.2f} s against {found.ours:.2f} s: {found}, "
            f"peak {timing.peak_memory(side, CPU):.0f} MiB, relative difference {difference:.0e}"
        )


if __name__ == "__main__":
    main()
