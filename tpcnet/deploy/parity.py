"""The parity gates, and how far one result is from another in image terms."""

import math
from dataclasses import dataclass

import numpy as np

from tpcnet.pixels import Image, to_unit

MAX_FP32_DIFFERENCE = 1e-4
MIN_PSNR = {"fp16": 55.0, "bf16": 45.0}


@dataclass(frozen=True)
class Parity:
    """Of the worst image. Not a number if either side holds NaN or infinity."""

    largest: float
    psnr: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.largest)

    def passes(self, precision: str) -> bool:
        if precision == "fp32":
            return self.largest <= MAX_FP32_DIFFERENCE
        return self.psnr >= MIN_PSNR[precision]

    def __str__(self) -> str:
        if not self.finite:
            return "NaN or infinity"
        levels = 255 * self.largest
        return f"{self.psnr:.1f} dB, off by at most {self.largest:.1e} ({levels:.2f} of 255 levels)"


def describe_gate(precision: str) -> str:
    if precision == "fp32":
        return f"FP32 gate (off by at most {MAX_FP32_DIFFERENCE:.0e})"
    return f"{precision.upper()} gate ({MIN_PSNR[precision]:.0f} dB or more)"


def measure(results: Image, expected: Image) -> Parity:
    """Both are batches. The largest difference of bytes leaves out their own rounding.

    Their PSNR includes it, and so cannot rise much above 59 dB.
    """
    if not (np.isfinite(results).all() and np.isfinite(expected).all()):
        return Parity(math.nan, math.nan)
    error = np.abs(to_unit(results).clip(0, 1) - expected.clip(0, 1)).reshape(len(results), -1)
    largest = max(0.0, float(error.max()) - (0.5 / 255 if results.dtype == np.uint8 else 0))
    worst = float(np.square(error, dtype=np.float64).mean(1).max())
    return Parity(largest, -10 * math.log10(worst) if worst else math.inf)
