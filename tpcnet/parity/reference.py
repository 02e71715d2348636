"""Holding an artefact against the reference."""

from collections.abc import Iterator
from functools import partial

import torch

from tpcnet.core.pixels import Image, RunBatch, run_on_images
from tpcnet.graph import Graph
from tpcnet.graph.session import Evaluator
from tpcnet.model import TPCNet
from tpcnet.parity.divergence import SPREAD_OUT, first_divergence
from tpcnet.parity.findings import Enhance, Finding, compare, enforce
from tpcnet.parity.probes import Case


def reference_runner(reference: TPCNet) -> RunBatch:
    @torch.inference_mode()
    def run(batch: Image) -> Image:
        return reference(torch.from_numpy(batch)).numpy()

    return run


def check(
    enhance: Enhance, precision: str, reference: TPCNet, cases: list[Case]
) -> Iterator[Finding]:
    return compare(enhance, partial(run_on_images, reference_runner(reference)), precision, cases)


def check_graph(graph: Graph, reference: TPCNet, cases: list[Case]) -> Iterator[Finding]:
    return check(Evaluator(graph).enhance, graph.info.precision, reference, cases)


def require_parity(graph: Graph, reference: TPCNet, cases: list[Case]) -> list[Finding]:
    def culprit(case: Case) -> object:
        return first_divergence(graph, reference, case.images) or SPREAD_OUT

    return enforce(check_graph(graph, reference, cases), "the graph", remedy_for(graph), culprit)


def remedy_for(graph: Graph) -> str:
    """For a graph that missed its gate while it was exported."""
    remedy = "use FP32" if graph.info.precision != "fp32" else "try --plain or --backend torch"
    return f"it was not written, so {remedy} for these weights"
