"""AutoGAN's 373,248 generators at several widths, against convolutional discriminators."""

import statistics

from optuna.trial import BaseTrial

from models_search.genotypes import AUTOGAN

from .base import Space, Tokens, Values, choose, width

_CELL = {
    "conv": {"post": 0, "pre": 1},
    "norm": {"none": 0, "instance": 2, "batch": 1},
    "up": {"nearest": 1, "bilinear": 0, "deconv": 2},
    "shortcut": {"no": 0, "yes": 1},
}
_CELLS = (
    _CELL,
    _CELL | {"skip": {"none": 0, "cell1": 1}},
    _CELL | {"skip": {"none": 0, "cell2": 1, "cell1": 2, "both": 3}},
)
_ARCH = Tokens(
    {f"cell{n}_{name}": options for n, cell in enumerate(_CELLS, 1) for name, options in cell.items()}
)


class AutoGanSpace(Space):
    def generator(self, trial: BaseTrial) -> Values:
        return {"gen_model": "shared_gan", "arch": _ARCH.suggest(trial)} | width(
            trial, "gf_dim", self.settings.g_widths
        )

    def discriminator(self, trial: BaseTrial) -> Values:
        values = width(trial, "df_dim", self.settings.d_widths) | {"d_spectral_norm": True}
        block = choose(trial, "d_block", ("strided", "pooled", "residual", "autogan"))
        if block == "autogan":
            return values | {"dis_model": "shared_gan"}
        return values | {
            "dis_model": "conv_dis",
            "d_block": block,
            "d_extra_blocks": choose(trial, "d_extra_blocks", (0, 1)),
            "d_readout": choose(trial, "d_readout", ("flatten", "sum")),
        }

    def published(self) -> list[Values]:
        """AutoGAN's generators against the plainest discriminator. The baseline has AutoGAN's own."""
        plain: Values = {"d_block": "strided", "d_extra_blocks": 0, "d_readout": "flatten"}
        plain["df_dim"] = statistics.median_high(self.settings.d_widths)
        return [_ARCH.choices_of(genotype) | plain for genotype in AUTOGAN.values()]
