"""Tells which values mean black and white, in files and from generators, and maps them to 256 levels."""

import numpy as np

ValueRange = tuple[float, float]

SIGNED: ValueRange = (-1, 1)
EIGHT_BITS: ValueRange = (0, 255)
SIXTEEN_BITS: ValueRange = (0, 65535)
USUAL_RANGES = (SIGNED, (0, 1), (-0.5, 0.5), EIGHT_BITS)
_USUAL_WHITES = (1, 16, 255, 1023, 4095, 16383, 65535)


def to_levels(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Return uint8, with the range's ends as 0 and 255. From [-1, 1], it rounds as `sample` does for PNGs."""
    low, high = value_range
    scale = 255 / (high - low)
    with np.errstate(over="ignore"):
        scaled = values.astype(np.result_type(values.dtype, np.float32)) * scale + (0.5 - low * scale)
    return scaled.clip(0, 255).astype(np.uint8)


def usual_range(low: float, high: float) -> ValueRange | None:
    """Return the customary range that has these ends, to within 2% of its span."""
    for black, white in USUAL_RANGES:
        if max(abs(low - black), abs(high - white)) <= 0.02 * (white - black):
            return black, white
    return None


def is_signed(values: np.ndarray) -> bool:
    """Say whether these values of some images can only mean -1 to 1."""
    low, high = float(values.min()), float(values.max())
    # Resizing, noise and a linear last layer take images of 0 to 1 a little below zero.
    well_below_zero = np.quantile(values, 0.005) < -0.4 * min(high, 1)
    # Images of 0 to 1 that were centred, on a half or on their mean, still span 1.
    shifted = low < 0 < high and 0.95 < high - low < 1.15
    # A generator that does not end in tanh overshoots a little. Standardised images do so by far.
    overshoots = (abs(values) > 1.25).mean() >= 0.05
    return bool(well_below_zero and not shifted and not overshoots)


def likely_range(low: float, high: float) -> str:
    """Suggest the two numbers of a flag, for values that were seen to run from `low` to `high`."""
    if usual := usual_range(low, high):
        return "{:g} {:g}".format(*usual)
    if low < -0.4 * min(high, 1) and low > -1.5 and high < 1.5:
        return "-1 1"
    # Values that fall below black come of arithmetic, so they may pass white too.
    overshoot = 1.4 if low < 0 or high % 1 else 1
    white = next((white for white in _USUAL_WHITES if high <= overshoot * white), None)
    standardised = low < 0 and white == 16 and high < 8
    return f"0 {white}" if white and low >= -0.4 * min(high, white) and not standardised else "LOW HIGH"
