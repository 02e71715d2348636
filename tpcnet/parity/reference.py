"""Holding an artefact against the reference."""

from collections.abc import Iterator
from functools import partial

import torch

from tpcnet.core.pixels import Image, Runner, run_on_images
from tpcnet.errors import ParityError
from tpcnet.graph import Graph
from tpcnet.graph.session import Evaluator
from tpcnet.model import TPCNet
from tpcnet.parity.divergence import SPREAD_OUT, first_divergence
from tpcnet.parity.findings import Enhance, Finding, compare
from tpcnet.parity.gates import describe_gate
from tpcnet.parity.probes import Case


def reference_runner(reference: TPCNet) -> Runner:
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
    findings = []
    for finding in check_graph(graph, reference, cases):
        if not finding.passed:
            where = first_divergence(graph, reference, finding.case.images)
            raise refusal(graph, finding, str(where or SPREAD_OUT))
        findings.append(finding)
    return findings


def refusal(graph: Graph, finding: Finding, clue: str) -> ParityError:
    remedy = "use FP32" if graph.info.precision != "fp32" else "try --plain or --backend torch"
    return ParityError(
        f"the graph is outside the {describe_gate(graph.info.precision)}, and was not "
        f"written; {remedy} for these weights\n  {finding}\n  {clue}"
    )
