"""Any generator of AutoGAN's space, built from the 14 integers of `args.arch`, and its discriminator."""

from argparse import Namespace

from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.errors import UserError
from models_search.families.autogan import autogan_cells, generator_widths
from models_search.families.autogan.cells import Cell, DisBlock
from models_search.layers import bottom_size, channels_last, image_head
from models_search.layers.conditioning import (
    centred,
    centres_unless_normed,
    condition_norms,
    projected,
    projection,
)
from models_search.layers.cutting import Channels
from models_search.layers.growth import Growing, enlarge, shrink
from models_search.layers.spectral import add_spectral_norm


class Generator(Growing):
    """N×latent_dim to N×C×H×W in [-1, 1]. While it grows, the images are smaller."""

    cell_type = Cell
    fixed_arch: tuple[int, ...] | None = None

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        specs = autogan_cells(self.fixed_arch or args.arch)
        bottom = bottom_size(args, 8)
        widths = generator_widths(args)
        if any(self.starts) and len(set(widths)) > 1:
            raise UserError("--grow_steps draws every cell's image by one layer. Leave out --gen_widths.")
        self.bottom = (widths[0], *bottom)
        self.l1 = nn.Linear(args.latent_dim, widths[0] * bottom.pixels)
        self.cell1, self.cell2, self.cell3 = (
            self.cell_type(widths, spec, index) for index, spec in enumerate(specs)
        )
        self.to_rgb = image_head(widths[-1], args.channels)
        for cell in (self.cell1, self.cell2, self.cell3):
            condition_norms(cell, args.n_classes)
        self.centres = centres_unless_normed([spec.norm for spec in specs], args.n_classes, args.latent_dim)
        if args.g_spectral_norm:
            add_spectral_norm(self)

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        cells = (self.cell1, self.cell2, self.cell3)
        features = [channels_last(self.l1(centred(z, self.centres, label)).unflatten(1, self.bottom))]
        skips: list[Tensor] = []

        def draw(stage: int, current: int) -> Tensor:
            # During a fade the new stage goes on from the cells that the old one has already run.
            for cell in cells[len(skips) : stage + 1]:
                features[0], skip = cell(features[0], skips, label)
                skips.append(skip)
            return enlarge(self.to_rgb(features[0]), current - stage)

        return self.blend(draw).contiguous()

    def channel_groups(self) -> list[Channels]:
        """Return a group for each width, and then those that follow transposed convolutions."""
        norm, _, convolution, _ = self.to_rgb
        first = Channels([self.l1], pixels={self.l1: self.bottom[1] * self.bottom[2]})
        groups = [first, *(Channels() for _ in range(5)), Channels([norm], [convolution])]
        cells = (self.cell1, self.cell2, self.cell3)
        return groups + [inner for index, cell in enumerate(cells) for inner in cell.connect(groups, index)]


class Discriminator(Growing):
    """N×C×H×W to N×1, at any size."""

    per_sample = True

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        width = args.df_dim
        self.block1 = DisBlock(args.channels, width, halve=True, first=True)
        self.block2 = DisBlock(width, width, halve=True)
        self.block3 = DisBlock(width, width, halve=False)
        self.block4 = DisBlock(width, width, halve=False)
        self.l5 = nn.Linear(width, 1, bias=False)
        self.by_class = projection(args.n_classes, width)
        if args.d_spectral_norm:
            add_spectral_norm(self)

    def forward(self, images: Tensor, label: Tensor | None = None) -> Tensor:
        def score(stage: int, current: int) -> Tensor:
            x = channels_last(shrink(images, current - stage))
            for block in (self.block1, *(self.block2, self.block3)[:stage], self.block4):
                x = block(x)
            features = F.relu(x).sum((2, 3))
            return projected(self.l5(features), self.by_class, features, label)

        return self.blend(score)
