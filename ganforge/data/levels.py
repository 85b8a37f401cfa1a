"""Maps stored values to the 256 levels of a picture."""

import numpy as np

ValueRange = tuple[float, float]


def to_levels(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Return uint8, with the range's ends as 0 and 255. From [-1, 1], it rounds as `sample` does for PNGs."""
    low, high = value_range
    scale = 255 / (high - low)
    with np.errstate(over="ignore"):
        scaled = values.astype(np.result_type(values.dtype, np.float32)) * scale + (0.5 - low * scale)
    return scaled.clip(0, 255).astype(np.uint8)


def likely_range(low: float, high: float) -> str:
    """Suggest the flag for values that were seen to run from `low` to `high`."""
    if low < 0:
        ends = "-1 1" if low > -1.5 and high < 1.5 else "LOW HIGH"
    else:
        ends = next((f"0 {top}" for top in (1, 16, 255, 1023, 4095, 16383, 65535) if high <= top), "LOW HIGH")
    return f"--value_range {ends}"
