"""The parity gates, and how far one result is from another in image terms."""

import math
from dataclasses import dataclass

import numpy as np

from tpcnet.core.pixels import Image, to_unit

MAX_FP32_DIFFERENCE = 1e-4
MIN_PSNR = {"fp16": 55.0, "bf16": 45.0, "int8": 40.0}
MAX_BRIGHTNESS_SHIFT = 1.0  # for INT8, in levels of 255


@dataclass(frozen=True)
class Parity:
    """Of the worst image. Not a number if either side holds NaN or infinity."""

    largest: float
    psnr: float
    brightness: float = 0.0  # how far the mean moved, in levels of 255

    @property
    def finite(self) -> bool:
        return math.isfinite(self.largest)

    def passes(self, precision: str) -> bool:
        if precision == "fp32":
            return self.largest <= MAX_FP32_DIFFERENCE
        steady = precision != "int8" or self.brightness <= MAX_BRIGHTNESS_SHIFT
        return steady and self.psnr >= MIN_PSNR[precision]

    def __str__(self) -> str:
        if not self.finite:
            return "NaN or infinity"
        return (
            f"{self.psnr:.1f} dB, off by at most {self.largest:.1e} "
            f"({255 * self.largest:.2f} of 255 levels; {self.brightness:.2f} in the mean)"
        )


EQUAL, NOT_FINITE = Parity(0.0, math.inf), Parity(math.nan, math.nan)


def describe_gate(precision: str) -> str:
    if precision == "fp32":
        return f"FP32 gate (off by at most {MAX_FP32_DIFFERENCE:.0e})"
    mean = f", mean within {MAX_BRIGHTNESS_SHIFT:.0f} level" if precision == "int8" else ""
    return f"{precision.upper()} gate ({MIN_PSNR[precision]:.0f} dB or more{mean})"


def measure(results: Image, expected: Image) -> Parity:
    """Both are batches. The largest difference of bytes leaves out their own rounding.

    Their PSNR includes it, and so cannot rise much above 59 dB.
    """
    if not (np.isfinite(results).all() and np.isfinite(expected).all()):
        return NOT_FINITE
    error = (to_unit(results).clip(0, 1) - expected.clip(0, 1)).reshape(len(results), -1)
    largest = max(0.0, float(np.abs(error).max()) - 0.5 / 255 * (results.dtype == np.uint8))
    worst = float(np.square(error, dtype=np.float64).mean(1).max())
    brightness = 255 * float(np.abs(error.mean(1, dtype=np.float64)).max())
    return Parity(largest, -10 * math.log10(worst) if worst else math.inf, brightness)
