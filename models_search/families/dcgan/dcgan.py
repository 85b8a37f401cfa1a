"""DCGAN (Radford et al. 2016), with as many stages as `img_size` allows. `bottom_width` is not read."""

from argparse import Namespace
from itertools import pairwise

from torch import Tensor, nn

from models_search.families.dcgan import generator_widths
from models_search.layers import channels_last, halvings, stage_widths
from models_search.layers.conditioning import centred, class_centres, projected, projection
from models_search.layers.cutting import Channels
from models_search.layers.spectral import add_spectral_norm


class Generator(nn.Module):
    """N×latent_dim to N×C×H×W in [-1, 1]."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        _, bottom = halvings(args.img_size, "dcgan")
        widths = [*generator_widths(args), args.channels]
        self.bottom = (widths[0], *bottom)
        self.l1 = nn.Linear(args.latent_dim, widths[0] * bottom.pixels, bias=False)
        self.stages = nn.Sequential(
            *(
                nn.Sequential(
                    nn.BatchNorm2d(inputs),
                    nn.ReLU(inplace=True),
                    nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1, bias=False),
                )
                for inputs, outputs in pairwise(widths)
            )
        )
        nn.init.normal_(self.l1.weight, std=0.02)
        self.centres = class_centres(args.n_classes, args.latent_dim)
        if args.g_spectral_norm:
            add_spectral_norm(self)

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        z = centred(z, self.centres, label)
        return self.stages(channels_last(self.l1(z).unflatten(1, self.bottom))).tanh().contiguous()

    def channel_groups(self) -> list[Channels]:
        """Return one group for each stage."""
        norms, _, convolutions = zip(*(stage.children() for stage in self.stages), strict=True)
        return [
            Channels([writer, norm], [reader], {self.l1: self.bottom[1] * self.bottom[2]})
            for writer, norm, reader in zip((self.l1, *convolutions[:-1]), norms, convolutions, strict=True)
        ]


class Discriminator(nn.Module):
    """N×C×H×W to N×1. Its batch norm ties a batch's scores together."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        stages, bottom = halvings(args.img_size, "dcgan")
        widths = [args.channels, *stage_widths(args.df_dim, stages)]
        self.stages = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(inputs, outputs, 4, stride=2, padding=1, bias=False),
                    nn.BatchNorm2d(outputs) if index else nn.Identity(),
                    nn.LeakyReLU(0.2, inplace=True),
                )
                for index, (inputs, outputs) in enumerate(pairwise(widths))
            )
        )
        self.score = nn.Conv2d(widths[-1], 1, bottom, bias=False)
        self.by_class = projection(args.n_classes, self.score.weight.numel())
        if args.d_spectral_norm:
            add_spectral_norm(self)

    def forward(self, images: Tensor, label: Tensor | None = None) -> Tensor:
        x = self.stages(channels_last(images))
        return projected(self.score(x).flatten(1), self.by_class, x.permute(0, 2, 3, 1).flatten(1), label)
