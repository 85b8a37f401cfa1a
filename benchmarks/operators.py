"""Counts the operators that one training step dispatches. A GPU waits for Python at each of them.

python -m benchmarks.operators [auto|autogan|transgan] [--precision bf16] [--list]

The count is taken on the CPU, in bf16 as on a GPU, and leaves out views, which launch nothing. An operator
over a list of tensors counts once. Those whose tensors differ in shape or layout still launch a kernel for
each tensor, though without Python, so the second count takes them apart.
"""

import argparse
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import training
from ganforge.config.spec import Spec


class Operators(TorchDispatchMode):
    """Counts `calls` by name, and in `launches` takes apart the lists that a GPU cannot join."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()
        self.launches = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view:
            self.calls[name := func.overloadpacket.__name__] += 1
            lists = [each for each in args if isinstance(each, list) and torch.is_tensor(next(iter(each), 0))]
            layouts = {tuple((tensor.shape, tensor.stride()) for tensor in each) for each in lists}
            self.launches += len(lists[0]) if name.startswith("_foreach") and len(layouts) > 1 else 1
        return func(*args, **(kwargs or {}))


def count(spec: Spec) -> Operators:
    """Count the second step, since the first also makes the optimisers' state."""
    # A GPU keeps no features.
    step = training.ours(spec.replace(feature_memory=0.0), torch.device("cpu"))
    step()
    with Operators() as found:
        step()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="?", choices=training.WORK, default="auto")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--list", action="store_true", help="also print each operator's count")
    flags = parser.parse_args()
    # The count does not depend on the batch.
    found = count(training.spec_of(flags.work, precision=flags.precision, gen_batch_size=2, dis_batch_size=2))
    print(f"{found.calls.total():,} operators, or {found.launches:,} with unlike lists taken apart")
    for name, calls in found.calls.most_common() if flags.list else ():
        print(f"{calls:6} {name}")


if __name__ == "__main__":
    main()
