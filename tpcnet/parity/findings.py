"""Holding one way to enhance against another, case by case."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tpcnet.core.pixels import Image, to_unit
from tpcnet.parity.gates import EQUAL, NOT_FINITE, Parity, measure
from tpcnet.parity.probes import Case

Enhance = Callable[[Image], Image]  # N×H×W×3 images to results of that shape, as floats or bytes


@dataclass(frozen=True)
class Finding:
    case: Case
    parity: Parity
    passed: bool

    def __str__(self) -> str:
        count, height, width, _ = self.case.images.shape
        outcome = "finite" if self.passed and not self.case.is_photo else self.parity
        verdict = "ok  " if self.passed else "FAIL"
        return f"{verdict} {self.case.name} ({count} of {height}x{width}): {outcome}"


def compare(
    enhance: Enhance, expect: Enhance, precision: str, cases: list[Case]
) -> Iterator[Finding]:
    for case in cases:
        expected = expect(case.images) if case.is_photo else None
        yield judge(case, enhance(case.images), expected, precision)


def judge(case: Case, results: Image, expected: Image | None, precision: str) -> Finding:
    """With nothing expected, the results need only be finite."""
    if expected is None:
        finite = bool(np.isfinite(results).all())
        return Finding(replace(case, is_photo=False), EQUAL if finite else NOT_FINITE, finite)
    parity = measure(results, to_unit(expected))
    return Finding(case, parity, parity.passes(precision))
