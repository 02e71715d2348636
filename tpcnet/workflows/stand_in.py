"""Checking a graph where the reference would take minutes, or PyTorch is not at hand.

The FP32 graph, which was held against the reference when it was traced, stands in for it. It runs
on the fastest CPU backend that takes it, which shares no code with the evaluator under test.
"""

import contextlib
from collections.abc import Iterator
from functools import partial

from tpcnet.backends import BACKENDS, Choice
from tpcnet.backends.model import Model
from tpcnet.core.pixels import Image, RunBatch, run_on_images, to_unit
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError
from tpcnet.graph import Graph
from tpcnet.graph.interface import without_ends
from tpcnet.graph.session import Evaluator
from tpcnet.parity.findings import Finding, judge_each
from tpcnet.parity.probes import Case


def check_against_stand_in(
    graph: Graph, exact: Graph, source: ModelSource, cases: list[Case]
) -> Iterator[Finding]:
    """An `exact` that is FP16 itself cannot stand in, so then results need only be finite."""
    # One runtime at a time, since at 4K each takes gigabytes.
    expected = _expected(exact, source, cases)
    evaluator = Evaluator(graph)
    results = (evaluator.enhance(case.images) for case in cases)
    return judge_each(cases, results, expected, graph.info.precision)


def _expected(exact: Graph, source: ModelSource, cases: list[Case]) -> list[Image | None]:
    exact = without_ends(exact) if exact.info.uint8 and not exact.info.size else exact
    if exact.has_half:  # no backend would compute it more exactly than the evaluator
        return [None] * len(cases)
    runner = _fastest(exact, source) if exact.info.precision == "fp32" else Evaluator(exact)
    enhance = partial(run_on_images, runner, takes_bytes=exact.info.uint8)
    # Copies, since a view of ONNX Runtime's result keeps all its working memory alive.
    return [to_unit(enhance(case.images)).copy() if case.is_photo else None for case in cases]


def _fastest(exact: Graph, source: ModelSource) -> RunBatch:
    for name in ("llvm", "openvino"):
        with contextlib.suppress(UnavailableError):
            BACKENDS[name].precisions("cpu")
            return Choice(name, "cpu", "fp32").load(Model(source, exact))
    return Evaluator(exact)
