"""Holding one way to enhance against another, case by case."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tpcnet.core.pixels import Image, to_unit
from tpcnet.errors import ParityError
from tpcnet.parity.gates import EQUAL, NOT_FINITE, Parity, describe_gate, measure
from tpcnet.parity.probes import Case

Enhance = Callable[[Image], Image]  # N×H×W×3 images to results of that shape, as floats or bytes


@dataclass(frozen=True)
class Finding:
    case: Case
    parity: Parity
    precision: str  # names the gate

    @property
    def passed(self) -> bool:
        return self.parity.passes(self.precision)

    def __str__(self) -> str:
        outcome = "finite" if self.passed and not self.case.is_photo else self.parity
        return f"{'ok  ' if self.passed else 'FAIL'} {self.case}: {outcome}"


def compare(
    enhance: Enhance, expect: Enhance, precision: str, cases: list[Case]
) -> Iterator[Finding]:
    """Runs both on each case, only when its finding is asked for."""
    expected = (to_unit(expect(case.images)) if case.is_photo else None for case in cases)
    return judge_each(cases, (enhance(case.images) for case in cases), expected, precision)


def judge_each(
    cases: Iterable[Case],
    results: Iterable[Image],
    expected: Iterable[Image | None],
    precision: str,
    expected_is_rounded: bool = False,
) -> Iterator[Finding]:
    """Where nothing is expected, a result need only be finite.

    Expected results in bytes are allowed their half level of rounding. `expected_is_rounded` says
    that they were computed in low precision too.
    """
    for case, wanted, found in zip(cases, expected, results, strict=True):
        if wanted is None:
            parity = EQUAL if np.isfinite(found).all() else NOT_FINITE
            yield Finding(replace(case, is_photo=False), parity, precision)
            continue
        exact = to_unit(wanted)
        if wanted.dtype == np.uint8:  # the true value may be anywhere within half a level
            exact = exact + (to_unit(found) - exact).clip(-0.5 / 255, 0.5 / 255)
        if expected_is_rounded:  # each may be a gate's width from the truth, on opposite sides
            found = (to_unit(found) + exact) / 2
        yield Finding(case, measure(found, exact), precision)


def enforce(
    findings: Iterable[Finding],
    subject: str,
    remedy: str,
    clue: Callable[[Case], object] | None = None,
) -> list[Finding]:
    """Raises `ParityError` at the first that fails. `clue` may say more about its case."""
    passed = []
    for finding in findings:
        if not finding.passed:
            raise ParityError(
                f"{subject} is outside the {describe_gate(finding.precision)} for {finding.case}: "
                f"{finding.parity}; {remedy}" + (f"\n  {clue(finding.case)}" if clue else "")
            )
        passed.append(finding)
    return passed
