import numpy as np
import pytest

from tpcnet import ParityError
from tpcnet.parity.findings import compare, enforce, judge_each
from tpcnet.parity.probes import Case

GREY = np.full((1, 4, 4, 3), 0.5, np.float32)


def test_the_first_failure_stops_the_work_and_is_explained():
    cases, seen = [Case(name, GREY) for name in "abc"], []

    def enhance(images):
        seen.append(images)
        return images + 0.01 * (len(seen) == 2)

    findings = compare(enhance, lambda images: images, "fp32", cases)
    with pytest.raises(ParityError, match=r"it is outside the FP32 .* b \(1 of 4x4\).*; redo\n  b"):
        enforce(findings, "it", "redo", lambda case: case.name)
    assert len(seen) == 2


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8"])
def test_an_extreme_frame_need_only_be_finite(precision):
    cases = 2 * [Case("black", GREY, is_photo=False)]
    findings = judge_each(cases, [GREY * 9, GREY * np.nan], [None, None], precision)
    assert [finding.passed for finding in findings] == [True, False]


def test_expected_bytes_are_allowed_their_rounding_and_no_more():
    levels = np.full((1, 4, 4, 3), 100, np.uint8)
    results = [np.float32(level / 255) * np.ones_like(GREY) for level in (100.49, 100.6)]
    findings = judge_each(2 * [Case("photo", levels)], results, [levels, levels], "fp32")
    assert [finding.passed for finding in findings] == [True, False]


def test_two_that_both_round_may_be_twice_the_gate_apart():
    def passes(psnr, expected_is_rounded):
        found = GREY + np.float32(10 ** (-psnr / 20))
        (finding,) = judge_each([Case("a", GREY)], [found], [GREY], "fp16", expected_is_rounded)
        return finding.passed

    assert [passes(50, False), passes(50, True), passes(48, True)] == [False, True, False]
