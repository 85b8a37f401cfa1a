"""Defines `--space auto`: both networks and the recipe, around the design that `--config auto` chooses."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ganforge.config.option import Values
from ganforge.config.space import Space, Trial, choose
from ganforge.size import Size
from models_search.families.stages import usual_widths

NAME = "auto"
# The networks that this space is about. A command that names any other gets the space of that one.
OWN_MODELS = ("conv_gen", "projected")
_RATE_RANGE = 5
# A stage's width is a multiple of the one that `--gf_dim` gives it.
_STAGE_CHOICES: dict[str, tuple[Any, ...]] = {
    "upsampling": ("transposed", "nearest", "shuffle"),
    "blocks": (0, 1),
    "norm": ("batch", "group"),
    "width": (0.5, 1.0, 2.0),
}


class AutoSpace(Space):
    """Offers choices around `settings`, the starting design, whose own value is always among them."""

    keeps_profile_recipe = False

    def __init__(self, settings: Namespace) -> None:
        super().__init__(settings)
        first, *later = settings.stage_upsampling.split(",")
        self._last_upsampling = later[-1:]
        self._stages = 1 + len(later)
        self._start: Values = {
            **{name: getattr(settings, name) for name in ("gf_dim", "pixel_dim", "g_lr", "d_lr", "loss")},
            **{"generator": "conv_gen", "upsampling": first, "blocks": settings.stage_blocks[0]},
            **{"norm": settings.stage_norm, "activation": settings.stage_activation, "stages": "alike"},
            **{"discriminator": "projected", "head_width": settings.df_dim},
            "deepest_layer": max(settings.backbone_layers),
            **{
                "df_dim": min(settings.d_widths, key=lambda w: abs(w - settings.df_dim // 2)),
                "d_block": "strided",
            },
            **{
                "batch": settings.dis_batch_size,
                "optimizer": settings.optimizer,
                "diff_aug": str(settings.diff_aug),
            },
        }

    def _choose(self, trial: Trial, name: str, options: Sequence[Any]) -> Any:
        known = [*dict.fromkeys([*options, self._start[name]])]
        return choose(trial, name, known if isinstance(known[0], str) else sorted(known))

    def _scaled(self, name: str, *factors: float) -> list[int]:
        return [max(round(self._start[name] * factor), 2) for factor in factors]

    def generator(self, trial: Trial) -> Values:
        # AutoGAN's generator doubles the side three times.
        families = [
            "conv_gen",
            "dcgan",
            *["autogan_cifar10_a"] * Size.of(self.settings.img_size).divides_by(8),
        ]
        values = {"gen_model": self._choose(trial, "generator", families)}
        values["gf_dim"] = self._choose(trial, "gf_dim", self.settings.g_widths)
        if values["gen_model"] != "conv_gen":
            return values
        values["stage_activation"] = self._choose(trial, "activation", ("relu", "glu"))
        if self._choose(trial, "stages", ("alike", "each its own")) != "alike":
            return values | self._each_stage(trial, values["gf_dim"])
        upsampling = self._choose(trial, "upsampling", _STAGE_CHOICES["upsampling"])
        stages = [upsampling] * (self._stages - len(self._last_upsampling)) + self._last_upsampling
        return values | {
            "stage_upsampling": ",".join(stages),
            "stage_blocks": [self._choose(trial, "blocks", _STAGE_CHOICES["blocks"])],
            "stage_norm": self._choose(trial, "norm", _STAGE_CHOICES["norm"]),
        }

    def _each_stage(self, trial: Trial, gf_dim: int) -> Values:
        """Choose the upsampling, blocks, norm and width of each of `conv_gen`'s stages separately."""
        # A stored study must keep its options, so only one that starts from modulated norms offers them.
        norms = _STAGE_CHOICES["norm"] + ("modulated",) * (self._start["norm"] == "modulated")
        chosen = {
            name: [choose(trial, f"{name}_{stage}", options) for stage in range(self._stages)]
            for name, options in (_STAGE_CHOICES | {"norm": norms}).items()
        }
        usual = usual_widths(gf_dim, self._stages, self.settings.stage_growth)
        return {
            "stage_upsampling": ",".join(chosen["upsampling"]),
            "stage_blocks": chosen["blocks"],
            "stage_norm": ",".join(chosen["norm"]),
            "stage_widths": [max(round(w * f), 1) for w, f in zip(usual, chosen["width"], strict=True)],
        }

    def discriminator(self, trial: Trial) -> Values:
        if self._choose(trial, "discriminator", ("conv_dis", "projected")) == "conv_dis":
            return {
                "dis_model": "conv_dis",
                "df_dim": self._choose(trial, "df_dim", self.settings.d_widths),
                "d_block": self._choose(trial, "d_block", ("strided", "pooled", "residual")),
            }
        deepest = self._choose(trial, "deepest_layer", (0, 1, 2))
        layers = [layer for layer in self.settings.backbone_layers if layer < deepest]
        return {
            "dis_model": "projected",
            "df_dim": self._choose(trial, "head_width", self.settings.d_widths),
            "backbone_layers": [*layers, deepest],
            "pixel_dim": self._choose(trial, "pixel_dim", self._scaled("pixel_dim", 0.5, 2)),
        }

    def recipe(self, trial: Trial) -> Values:
        batch = self._choose(trial, "batch", self._scaled("batch", 2, 4, *[0.5] * (self._start["batch"] > 8)))
        rates = {name: self._start[name] for name in ("g_lr", "d_lr") if self._start[name]}
        return {
            **dict.fromkeys(("gen_batch_size", "dis_batch_size"), batch),
            **{
                n: trial.suggest_float(n, r / _RATE_RANGE, r * _RATE_RANGE, log=True)
                for n, r in rates.items()
            },
            "optimizer": self._choose(trial, "optimizer", ("adam", "muon")),
            "loss": self._choose(trial, "loss", ("hinge", "standard", "lsgan")),
            "diff_aug": self._choose(trial, "diff_aug", ("None", "translation", "translation,color")),
        }

    def published(self) -> list[Values]:
        return [self._start]

    def changes(self) -> list[Values]:
        start = self._start
        # A head on the backbone's stem alone makes a step cheap, so it leads short trials. On gray images it
        # stays ahead, but on colour ones it ends behind.
        stem = {"discriminator": "projected", "deepest_layer": max(start["deepest_layer"] - 2, 0)}
        # The sampler proposes all the rest. These come first because they gain most on unusual images.
        return [
            {"discriminator": "conv_dis"},
            *[stem] * (self.settings.channels == 1),
            {"optimizer": "adam" if start["optimizer"] == "muon" else "muon"},
        ]
