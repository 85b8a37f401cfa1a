"""Says in words how one design differs from another, and what that did to its score."""

import json
from typing import Any

from ganforge.config.option import Values, without
from ganforge.config.spec import DEFAULTS, Spec
from ganforge.storage.design import defining_values

NO_CHANGE = "the same design"
# Choices, which read as "a dcgan generator in place of conv_gen". A setting not listed here goes by its flag.
_CHOICES = {
    "gen_model": "{a} {} generator",
    "dis_model": "{a} {} discriminator",
    "loss": "the {} loss",
    "optimizer": "the {} optimiser",
    "stage_upsampling": "{} upsampling",
    "stage_norm": "{} norm",
    "stage_activation": "{} activations",
    "last_activation": "{a} {} output",
    "d_block": "{} discriminator blocks",
}
# Amounts, which read as "twice the generator's width".
_AMOUNTS = {
    "g_lr": "the generator's learning rate",
    "d_lr": "the discriminator's learning rate",
    "gen_batch_size": "the generator's batch size",
    "dis_batch_size": "the discriminator's batch size",
    "gf_dim": "the generator's width",
    "df_dim": "the discriminator's width",
    "pixel_dim": "the pixel branch's width",
}
# Two amounts that move by the same factor are one change.
_PAIRS = {
    ("g_lr", "d_lr"): "the learning rates",
    ("gen_batch_size", "dis_batch_size"): "the batch size",
    ("gf_dim", "df_dim"): "both networks' width",
}
_FACTORS = {"0.25": "a quarter of", "0.5": "half", "2": "twice"}
_GENOTYPES = {"arch": "the generator's", "dis_arch": "the discriminator's"}


def describe_change(before: Spec, after: Spec) -> str:
    """Say how `after` differs from `before`, as in "twice the learning rates, nearest upsampling".

    It names every difference that takes effect in `after`, and no other. The length of training is not one.
    """
    old, new = _settings(before), _settings(after)
    new |= {name: None for name in old if name not in new and name not in DEFAULTS}  # A model's own options.
    # A setting that only `after` reads came with another change, which says it all if it has its default.
    changed = {name: value for name, value in new.items() if value != old.get(name, DEFAULTS.get(name))}
    factors = {name: _factor(old.get(name), changed[name]) for name in _AMOUNTS if name in changed}
    models = [name for name in ("gen_model", "dis_model") if name in changed]
    phrases = [_phrase(name, old.get(name), changed.pop(name)) for name in models]
    for (one, other), both in _PAIRS.items():
        if factors.get(one) and factors[one] == factors.get(other):
            phrases.append(f"{factors[one]} {both}")
            changed = without(changed, one, other)
    phrases += [_phrase(name, old.get(name), value) for name, value in changed.items()]
    return ", ".join(phrases) or NO_CHANGE


def describe_effect(score: float, earlier: float, name: str) -> str:
    """Compare a distance with the `earlier` one of the design `name`, as in "12% better than trial 1"."""
    ratio = score / earlier if earlier > 0 else None
    if score == earlier or (ratio and abs(ratio - 1) < 0.005):
        return f"as good as {name}"
    if ratio and ratio >= 2:
        return f"{ratio:,.1f} times worse than {name}"
    amount = "" if ratio is None else f"{abs(ratio - 1):.0%} "
    return f"{amount}{'better' if score < earlier else 'worse'} than {name}"


def _settings(spec: Spec) -> Values:
    """Return the settings that take effect, with each of `model_options` as a setting of its own."""
    # `lr_decay` only repeats `lr_policy`.
    values = without(defining_values(spec), "max_iter", "max_epoch", "lr_decay")
    options = values.pop("model_options", None) or {}
    return values | {f"model_options.{name}" if name in DEFAULTS else name: v for name, v in options.items()}


def _factor(old: float | None, new: float) -> str | None:
    if not (old and new):
        return None
    # A small change needs more digits, or it would read as none.
    figure = f"{new / old:.2g}" if 0.1 < abs(new / old - 1) < 98 else f"{new / old:.4g}"
    return _FACTORS.get(figure, f"{figure} times")


def _phrase(name: str, old: Any, new: Any) -> str:
    if name in _AMOUNTS and (factor := _factor(old, new)):
        return f"{factor} {_AMOUNTS[name]}"
    if name in _GENOTYPES and old and new and len(old) == len(new):
        count = sum(a != b for a, b in zip(old, new, strict=True))
        return f"{count} of {_GENOTYPES[name]} {len(new)} cell choices changed"
    if name == "diff_aug":
        return f"{new.replace(',', '+')} augmentation" if new else "no augmentation"
    if (
        name in ("stage_upsampling", "stage_norm")
        and old
        and 1 < len(stages := new.split(",")) == len(old.split(","))
    ):
        changed = [now for now, before in zip(stages, old.split(","), strict=True) if now != before]
        if len(set(changed)) == 1 < len(set(stages)):
            return f"{_CHOICES[name].format(changed[0])} in {len(changed)} of {len(stages)} stages"
    text = _value(new)
    phrase = _CHOICES[name].format(text, a="an" if text[0] in "aeiou" else "a") if name in _CHOICES else None
    if phrase and name not in ("gen_model", "dis_model"):
        return phrase
    return (phrase or f"{name} {text}") + ("" if old is None else f" in place of {_value(old)}")


def _value(value: Any) -> str:
    """Spell a value without commas, which stand between changes. Stages that agree are named once."""
    parts = value.split(",") if isinstance(value, str) else value
    if isinstance(parts, list | tuple) and parts:
        words = [part if isinstance(part, str) else _value(part) for part in parts]
        return words[0] if isinstance(value, str) and len(set(words)) == 1 else "-".join(words)
    return f"{value:.3g}" if isinstance(value, float) else json.dumps(value).replace("null", "none")
