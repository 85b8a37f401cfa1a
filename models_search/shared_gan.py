"""Any generator of AutoGAN's space, built from the 14 integers of `args.arch`, and its discriminator."""

from argparse import Namespace

from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.families.genotypes import autogan_cells
from models_search.cells import Cell, DisBlock, image_head
from models_search.growth import Growing, enlarge, shrink
from models_search.layers import channels_last, require_image_size
from models_search.spectral import add_spectral_norm


class Generator(Growing):
    """N×latent_dim to N×C×H×W in [-1, 1]. While it grows, the images are smaller."""

    cell_type = Cell
    fixed_arch: tuple[int, ...] | None = None

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        specs = autogan_cells(self.fixed_arch or args.arch)
        require_image_size(args, 8)
        self.bottom = (args.gf_dim, args.bottom_width, args.bottom_width)
        self.l1 = nn.Linear(args.latent_dim, args.gf_dim * args.bottom_width**2)
        self.cell1, self.cell2, self.cell3 = (
            self.cell_type(args.gf_dim, spec, index) for index, spec in enumerate(specs)
        )
        self.to_rgb = image_head(args.gf_dim, args.channels)
        if args.g_spectral_norm:
            add_spectral_norm(self)

    def forward(self, z: Tensor) -> Tensor:
        cells = (self.cell1, self.cell2, self.cell3)
        features = [channels_last(self.l1(z).unflatten(1, self.bottom))]
        skips: list[Tensor] = []

        def draw(stage: int, current: int) -> Tensor:
            # During a fade the new stage goes on from the cells that the old one has already run.
            for cell in cells[len(skips) : stage + 1]:
                features[0], skip = cell(features[0], skips)
                skips.append(skip)
            return enlarge(self.to_rgb(features[0]), current - stage)

        return self.blend(draw).contiguous()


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
        if args.d_spectral_norm:
            add_spectral_norm(self)

    def forward(self, images: Tensor) -> Tensor:
        def score(stage: int, current: int) -> Tensor:
            x = channels_last(shrink(images, current - stage))
            for block in (self.block1, *(self.block2, self.block3)[:stage], self.block4):
                x = block(x)
            return self.l5(F.relu(x).sum((2, 3)))

        return self.blend(score)
