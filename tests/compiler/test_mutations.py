"""Whatever is done to a graph, the compiler computes what it then says, or refuses it."""

from collections import Counter

import numpy as np
import pytest

from tests.compiler import mutations
from tests.compiler.graphs import noise
from tests.compiler.processors import TARGETS, fused
from tpcnet import ModelError
from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.interpreter import interpret
from tpcnet.compiler.program import Program
from tpcnet.graph.finishing import finish
from tpcnet.graph.session import Evaluator

BATCH = noise(16, 24, 2)
SEEDS = range(30)
NEW_KERNELS = 1  # for each kind of mutation, since each set takes seconds to compile


def is_close(found, expected):
    return np.abs(found - expected).max() <= 2e-4 * max(1, np.abs(expected).max())


def kernels_of(program):
    return tuple(step.key for step in Lowered(program, TARGETS[-1]).kernel_examples)


@pytest.mark.parametrize(
    "mutation", [mutations.attribute, mutations.constant, mutations.operator, mutations.wiring]
)
def test_a_mutant_is_computed_right_or_refused(mutation, small):
    original, outcomes = Evaluator(small)(BATCH), Counter()
    compiled = {kernels_of(Program(small))} if TARGETS else set()
    for seed in SEEDS:
        mutant, what = mutations.mutated(small, mutation, seed)
        try:
            program = Program(mutant)
        except ModelError:
            outcomes["refused"] += 1
            continue
        judge = Evaluator(mutant)  # so what the compiler takes must be valid ONNX
        expected = judge(BATCH)
        # A mutant that overflows, or divides by almost zero, has no one right answer in FP32.
        if not (np.isfinite(expected).all() and is_close(judge(BATCH * 1.000002), expected)):
            continue
        assert is_close(interpret(program, BATCH), expected), what
        if is_close(original, expected):
            continue
        outcomes["another function"] += 1
        try:
            kernels = kernels_of(program) if TARGETS else None
        except ModelError:
            continue
        if kernels in compiled or (kernels and len(compiled) <= NEW_KERNELS):
            compiled.add(kernels)
            assert is_close(fused(mutant, TARGETS[-1])(BATCH), expected), what
            outcomes["fused"] += 1
    assert outcomes["refused"] and outcomes["another function"]
    assert outcomes["fused"] or not TARGETS


def test_mutants_of_the_conversions_from_and_to_bytes(small):
    graph, images = finish(small, None, "fp32", True), np.uint8(255 * BATCH.transpose(0, 2, 3, 1))
    images, refused = images[:, :15, :18].copy(), 0
    for seed in SEEDS:
        for mutation in (mutations.constant, mutations.wiring):
            mutant, what = mutations.mutated(graph, mutation, seed, only="_ends.")
            try:
                program = Program(mutant)
            except ModelError:
                refused += 1
                continue
            expected = Evaluator(mutant)(images).astype(int)
            assert np.abs(interpret(program, images) - expected).max() <= 1, what
    assert 0 < refused < 2 * len(SEEDS)


def test_shuffled_names_change_nothing(small):
    mutant, _ = mutations.mutated(small, mutations.names, 0)
    assert np.array_equal(*(interpret(Program(each), BATCH) for each in (mutant, small)))
    for target in TARGETS[-1:]:
        assert np.array_equal(*(fused(each, target)(BATCH) for each in (mutant, small)))
