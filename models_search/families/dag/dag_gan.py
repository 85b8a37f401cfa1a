"""AdversarialNAS's and EAGAN's networks: three cells, each a small graph with an operation on every edge.

A genotype has a row of seven integers for each cell:

    generator      up0 up1 c0..c4       n0 = up0(x); n1 = up1(x); n2 = c0(n0) + c1(n1) + earlier cells' n2;
                                        out = c2(n0) + c3(n1) + c4(n2)
    discriminator  c0..c4 down0 down1   n1 = c0(x); n2 = c1(x) + c2(n1); n3 = c3(n1) + c4(x);
                                        out = down0(n2) + down1(n3)

    c     0 none, 1 identity, 2-4 convolution 1×1, 3×3, 5×5, 5-6 dilated 3×3, 5×5
    up    0 nearest, 1 bilinear, 2 depthwise transposed convolution; each ends in a 1×1 convolution
    down  0 average pool, 1 max pool, 2-3 convolution 3×3, 5×5, 4-5 dilated; -1 in both keeps the size

An edge that is absent, or that leads nowhere, gets no parameters. The cells follow the papers, but the
skips between them and the discriminator's stem are ganforge's, so the authors' weights do not load.
"""

from argparse import Namespace
from collections.abc import Mapping, Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from models_search.families.dag import EAGAN_D, dag_discriminator_rows, dag_generator_rows
from models_search.layers import UpConv1x1, bottom_size, channels_last, image_head
from models_search.layers.conditioning import centred, class_centres, projected, projection
from models_search.layers.spectral import add_spectral_norm

# (kernel, dilation) of edge operations 2 to 6; without the first, of halving operations 2 to 5.
_KERNELS = ((1, 1), (3, 1), (5, 1), (3, 2), (5, 2))


def _conv(width: int, kernel: int, dilation: int, stride: int = 1) -> nn.Module:
    padding = dilation * (kernel // 2)
    return nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, kernel, stride, padding, dilation))


def _edge(width: int, op: int) -> nn.Module:
    return nn.Identity() if op == 1 else _conv(width, *_KERNELS[op - 2])


def _up(width: int, op: int) -> nn.Module:
    if op == 0:  # A ReLU commutes with nearest upsampling, so all the work is done at the small size.
        return nn.Sequential(nn.ReLU(), UpConv1x1(width, width, "nearest"))
    if op == 1:
        resize = nn.Upsample(scale_factor=2, mode="bilinear")
        return nn.Sequential(resize, nn.ReLU(inplace=True), nn.Conv2d(width, width, 1))
    depthwise = nn.ConvTranspose2d(width, width, 3, 2, padding=1, output_padding=1, groups=width, bias=False)
    return nn.Sequential(nn.ReLU(), depthwise, nn.Conv2d(width, width, 1))


def _down(width: int, op: int) -> nn.Module:
    if op == -1:
        return nn.Identity()
    if op < 2:
        return (nn.AvgPool2d, nn.MaxPool2d)[op](2, ceil_mode=True)
    return _conv(width, *_KERNELS[op - 1], stride=2)


class _Graph(nn.Module):
    """Runs a cell's graph of operations.

    `edges` maps a name to (source, target, operation), with a node's inputs before its outputs.
    """

    def __init__(self, edges: Mapping[str, tuple[str, str, nn.Module | None]], outputs: set[str]) -> None:
        super().__init__()
        fed = {"x", *(source for source, _, _ in edges.values() if source.startswith("skip"))}
        present = []
        for name, (source, target, operation) in edges.items():
            if operation is not None and source in fed:
                present.append((name, source, target))
                fed.add(target)
        needed = set(outputs)
        for _, source, target in reversed(present):
            if target in needed:
                needed.add(source)
        self.wiring = [edge for edge in present if edge[2] in needed]
        for name, _, _ in self.wiring:
            self.add_module(name, edges[name][2])

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every node's value: the sum of the edges that reach it."""
        nodes = dict(inputs)
        for name, source, target in self.wiring:
            value = getattr(self, name)(nodes[source])
            nodes[target] = nodes[target] + value if target in nodes else value
        return nodes


def _generator_cell(width: int, row: Sequence[int], index: int, exports_skip: bool) -> _Graph:
    c0, c1, c2, c3, c4 = (_edge(width, op) if op else None for op in row[2:])
    skips = {
        f"skip{earlier}": (f"skip{earlier}", "n2", UpConv1x1(width, width, "nearest", 2 ** (index - earlier)))
        for earlier in range(index)
    }
    edges = {
        "up0": ("x", "n0", _up(width, row[0])),
        "up1": ("x", "n1", _up(width, row[1])),
        "c0": ("n0", "n2", c0),
        "c1": ("n1", "n2", c1),
        **skips,
        "c2": ("n0", "out", c2),
        "c3": ("n1", "out", c3),
        "c4": ("n2", "out", c4),
    }
    return _Graph(edges, {"out", "n2"} if exports_skip else {"out"})


def _discriminator_cell(width: int, row: Sequence[int]) -> _Graph:
    c0, c1, c2, c3, c4 = (_edge(width, op) if op else None for op in row[:5])
    edges = {
        "c0": ("x", "n1", c0),
        "c1": ("x", "n2", c1),
        "c2": ("n1", "n2", c2),
        "c3": ("n1", "n3", c3),
        "c4": ("x", "n3", c4),
        "down0": ("n2", "out", _down(width, row[5])),
        "down1": ("n3", "out", _down(width, row[6])),
    }
    return _Graph(edges, {"out"})


class Generator(nn.Module):
    """N×latent_dim to N×C×H×W in [-1, 1]. A third of the latent joins each cell's input."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        rows = dag_generator_rows(args.arch)
        self.width, self.size = args.gf_dim, bottom_size(args, 8)
        self.bottom = (*self.size, self.width)
        self.pieces = [length for length in ((args.latent_dim + 2 - i) // 3 for i in range(3)) if length]
        for index, length in enumerate(self.pieces):
            self.add_module(f"l{index + 1}", nn.Linear(length, self.width * self.size.times(2**index).pixels))
        # A cell's n2 is its skip, which counts only if the n2 of a later cell reaches an output by c4.
        self.cell1, self.cell2, self.cell3 = (
            _generator_cell(self.width, row, index, any(later[6] for later in rows[index + 1 :]))
            for index, row in enumerate(rows)
        )
        self.to_rgb = image_head(self.width, args.channels)
        self.centres = class_centres(args.n_classes, args.latent_dim)
        if args.g_spectral_norm:
            add_spectral_norm(self)

    def _project(self, index: int, piece: Tensor) -> Tensor:
        size = self.size.times(2**index)
        return getattr(self, f"l{index + 1}")(piece).unflatten(1, (*size, self.width)).permute(0, 3, 1, 2)

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        pieces = centred(z, self.centres, label).split(self.pieces, 1)
        x = self._project(0, pieces[0])
        skips: dict[str, Tensor] = {}
        for index, cell in enumerate((self.cell1, self.cell2, self.cell3)):
            if 0 < index < len(pieces):
                x = x + self._project(index, pieces[index])
            nodes = cell({"x": x, **skips})
            x = nodes["out"]
            if "n2" in nodes:
                skips[f"skip{index}"] = nodes["n2"]
        return self.to_rgb(x).contiguous()


class Discriminator(nn.Module):
    """N×C×H×W to N×1, at any size. It is EAGAN's unless `args.dis_arch` gives another."""

    per_sample = True
    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        rows = dag_discriminator_rows(EAGAN_D if args.dis_arch is None else args.dis_arch)
        self.stem = nn.Conv2d(args.channels, args.df_dim, 3, padding=1)
        self.cell1, self.cell2, self.cell3 = (_discriminator_cell(args.df_dim, row) for row in rows)
        self.score = nn.Linear(args.df_dim, 1, bias=False)
        self.by_class = projection(args.n_classes, args.df_dim)
        if args.d_spectral_norm:
            add_spectral_norm(self)

    def forward(self, images: Tensor, label: Tensor | None = None) -> Tensor:
        x = self.stem(channels_last(images))
        for cell in (self.cell1, self.cell2, self.cell3):
            x = cell({"x": x})["out"]
        features = F.relu(x).sum((2, 3))
        return projected(self.score(features), self.by_class, features, label)
