"""Cuts a trained generator to other widths, without training it.

A cut keeps the channels that explain most of what the next layers read. Each of those layers is then refitted
by ridge regression, so that it takes from the channels that are left what it took from all of them (He et al.
2017). A group that grows repeats channels, which no layer reads until it is trained (Chen et al. 2016).
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

# A regression sees a layer's input at this many positions at most, over all the images.
_MOST_ROWS = 8192
# The penalty on a refit's change, as a share of each channel's mean square.
_RIDGE = 1e-4
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Channels:
    """Describes channels that run between some layers. A generator's `channel_groups()` lists them all.

    `writers` have weights of their own for each channel: the layers that make them, and their norms. Those
    may hold the whole group several times over, as before a gate. `readers` are linear in the channels. One
    that scales its input first has a method `modulated`, which takes the arguments of its `forward`.
    """

    writers: list[nn.Module] = dataclasses.field(default_factory=list)
    readers: list[nn.Module] = dataclasses.field(default_factory=list)
    # The writers that make several pixels of a channel from neighbouring rows of their weights, and how many.
    pixels: Mapping[nn.Module, int] = dataclasses.field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.readers[0].get_parameter("weight").shape[_input_axis(self.readers[0])]


def chain(source: Channels, layers: Sequence[nn.Module], target: Channels) -> list[Channels]:
    """Enter layers that lead from one group to another in turn. Return the groups between them."""
    layers = [layer for layer in layers if not isinstance(layer, nn.Identity)]
    source.readers.append(layers[0])
    target.writers.append(layers[-1])
    return [Channels([writer], [reader]) for writer, reader in pairwise(layers)]


class Cutter:
    """Looks at a teacher once, and then cuts it into any number of students.

    All are in eval mode, and differ only in their widths. `run(network)` passes one fixed batch through one.
    """

    @torch.no_grad()
    def __init__(self, teacher: Any, run: Callable[[nn.Module], object]) -> None:
        self._teacher, self._run = teacher, run
        self._groups: list[Channels] = teacher.channel_groups()
        self._inputs: dict[nn.Module, Tensor] = {}
        readers = [layer for group in self._groups for layer in group.readers]
        self._watch(teacher, {layer: partial(self._inputs.__setitem__, layer) for layer in readers})
        self._rankings = [
            _ranking([(self._inputs[layer], _by_input(layer)) for layer in group.readers])
            for group in self._groups
        ]

    @torch.no_grad()
    def cut_into(self, student: Any) -> None:
        """Give a student the teacher's weights, cut to its own widths."""
        names = {layer: name for name, layer in self._teacher.named_modules()}
        state, fits = dict(self._teacher.state_dict()), {}
        groups = student.channel_groups()
        chosen = [
            ranking[torch.arange(group.width) % len(ranking)].sort().values
            for ranking, group in zip(self._rankings, groups, strict=True)
        ]
        for group, kept in zip(self._groups, chosen, strict=True):
            for layer in group.writers:
                for name, axis in _written(layer):
                    key = f"{names[layer]}.{name}".lstrip(".")
                    state[key] = _picked(state[key], axis, kept, group.width, group.pixels.get(layer, 1))
        # A reader's weights are cut on the side of its outputs by now, and still take all the old inputs.
        for group, own, kept in zip(self._groups, groups, chosen, strict=True):
            for layer, new in zip(group.readers, own.readers, strict=True):
                key = f"{names[layer]}.weight"
                fits[new] = partial(_refit, new, state[key], kept, self._inputs[layer])
                state[key] = new.weight
        student.load_state_dict(state)
        # Each layer is fitted just before it runs, and so makes up for the errors of those before it.
        self._watch(student, fits)

    def _watch(self, network: nn.Module, watchers: Mapping[nn.Module, Callable[[Tensor], None]]) -> None:
        """Run a network, and show each watcher a sample of its layer's input, as `_rows` does."""

        def show(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
            watchers[layer](_rows(getattr(layer, "modulated", lambda x, *_: x)(*arguments)))

        hooks = [layer.register_forward_pre_hook(show) for layer in watchers]
        try:
            self._run(network)
        finally:
            for hook in hooks:
                hook.remove()


def _rows(x: Tensor) -> Tensor:
    """Return N×C×H×W features as rows of C, on the CPU. Equal N, H and W give the same positions."""
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
    if len(rows) > _MOST_ROWS:
        rows = rows[torch.randint(len(rows), (_MOST_ROWS,), generator=torch.Generator().manual_seed(0))]
    return rows.cpu().double()


def _input_axis(layer: nn.Module) -> int:
    return 0 if isinstance(layer, nn.ConvTranspose2d) else 1


def _by_input(layer: nn.Module) -> Tensor:
    """Return a reader's weights with a row for each channel that it reads."""
    return layer.get_parameter("weight").movedim(_input_axis(layer), 0).flatten(1).cpu().double()


def _written(layer: nn.Module) -> Iterator[tuple[str, int]]:
    """Yield the names of a writer's tensors, and the axis along which each holds the channels."""
    for name, tensor in layer.state_dict().items():
        if name == "by_class.weight":
            yield name, 1
        elif "." not in name and tensor.dim():
            yield name, 1 - _input_axis(layer) if name == "weight" else 0


def _picked(tensor: Tensor, axis: int, kept: Tensor, width: int, pixels: int) -> Tensor:
    """Return the slices of a tensor that belong to the `kept` ones of `width` channels."""
    places = torch.arange(tensor.shape[axis]).view(-1, width, pixels)[:, kept]
    return tensor.index_select(axis, places.flatten().to(tensor.device))


def _ranking(readers: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Order channels from the most useful to the least, given each reader's inputs and its weights.

    The next is always the one that explains most of what the readers still miss, so a copy of one that is
    already taken comes last, however large it is.
    """
    # For each reader: the inputs' products that no chosen channel explains, plain and times its weights'.
    left = torch.stack([inputs.T @ inputs / len(inputs) for inputs, _ in readers])
    weighed = torch.stack([weights @ weights.T for _, weights in readers]) @ left
    weighed /= weighed.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + _TINY
    floor, order = _RIDGE * left.diagonal(dim1=1, dim2=2) + _TINY, list[int]()
    for _ in range(left.shape[1]):
        sizes = left.diagonal(dim1=1, dim2=2) + floor
        gains = ((left * weighed).sum(1) / sizes).sum(0)
        gains[order] = -torch.inf
        order.append(best := int(gains.argmax()))
        explained = left[:, None, best] / sizes[:, best, None, None]
        left, weighed = (each - each[:, :, best, None] * explained for each in (left, weighed))
    return torch.tensor(order)


def _refit(layer: nn.Module, weight: Tensor, kept: Tensor, wanted: Tensor, inputs: Tensor) -> None:
    """Set a reader's weights to the teacher's `weight`, times the best guess of its inputs from ours."""
    # It starts from the plain cut, in which a channel stands for itself and its repeats for nothing.
    mixing = nn.functional.one_hot(kept, wanted.shape[1]).double()
    mixing[1:][kept[1:] == kept[:-1]] = 0
    products = inputs.T @ inputs
    penalty = torch.diag(_RIDGE * products.diagonal() + _TINY)
    mixing += torch.linalg.solve(products + penalty, inputs.T @ wanted - products @ mixing)
    axis = _input_axis(layer)
    mixed = torch.tensordot(mixing.to(weight), weight, dims=([1], [axis]))
    layer.get_parameter("weight").copy_(mixed.movedim(0, axis))
