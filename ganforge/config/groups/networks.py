"""The settings that the networks of several families share."""

from dataclasses import dataclass
from typing import Literal

from ganforge.config.option import Group, Values, option, without

# What the networks of nearly every family read.
GENERATOR_SETTINGS = ("gf_dim", "g_spectral_norm", "init_type", "init_gain")
DISCRIMINATOR_SETTINGS = ("df_dim", "d_spectral_norm", "init_type", "init_gain")


@dataclass(frozen=True)
class NetworkSettings(Group):
    """Which networks to train"""

    role = "networks"
    gen_model: str = option(
        "shared_gan", "generator: a name in models_search/, or a path to a .py file", path=True
    )
    dis_model: str = option(
        "shared_gan", "discriminator, likewise; follows --gen_model unless given", path=True
    )
    arch: tuple[int, ...] | None = option(None, "14 integers, a genotype .json, or a 3x7 .npy")
    dis_arch: tuple[int, ...] | None = option(None, "dag_gan's discriminator: 21 integers or a 3x7 .npy")
    latent_dim: int = option(128, "length of the generator's input", least=1, most=2**20)
    gf_dim: int = option(64, "generator width; fastgan starts at 16 times it", least=1, most=2**15)
    gen_widths: tuple[int, ...] | None = option(
        None,
        "dcgan, stylegan2 and AutoGAN's cells: each stage's width, smallest side first; overrides --gf_dim",
        least=1,
        most=2**15,
    )
    df_dim: int = option(64, "discriminator width", least=1, most=2**15)
    bottom_width: int = option(
        4, "width of the first feature map; follows --img_size unless given", least=1, most=2**13
    )
    g_spectral_norm: bool = option(False, "spectral norm in the generator")
    d_spectral_norm: bool = option(False, "spectral norm in the discriminator")
    dropout: float = option(0.0, "dropout probability, in transformers and CycleGAN", least=0, below=1)
    init_type: Literal["normal", "orth", "xavier_uniform", "kaiming", "false"] = option(
        "normal", "initialisation of convolutions; false keeps PyTorch's; r3gan and stylegan2 ignore it"
    )
    init_gain: float | None = option(None, "std for normal (0.02), else the gain (1)", above=0, most=10**6)
    grow_steps: tuple[int, ...] | None = option(None, "shared_gan: the epochs that add cells two and three")
    fade_in: float = option(1.0, "epochs over which a new cell fades in", least=0)
    model_options: Values | None = option(None, "a mapping of further `args` for your own model")
    gen_range: tuple[float, float] | None = option(
        None, "your own generator's values for black and white, such as 0 1; else found from its last layer"
    )

    def effective(self) -> Values:
        grows = any(self.grow_steps or ())
        unused = ["fade_in"] * (not grows) + ["init_gain"] * (self.init_type == "false")
        unused += ["gen_range"] * (self.gen_range is None)
        gain = self.init_gain or (0.02 if self.init_type == "normal" else 1.0)
        return without(
            vars(self) | {"init_gain": gain, "grow_steps": self.grow_steps if grows else None}, *unused
        )
