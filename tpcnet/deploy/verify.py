"""Holding an artefact against the reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from tpcnet.deploy.divergence import SPREAD_OUT, first_divergence
from tpcnet.deploy.graph import Graph
from tpcnet.deploy.parity import Parity, describe_gate, measure
from tpcnet.deploy.probes import Case
from tpcnet.deploy.session import Evaluator
from tpcnet.errors import ParityError
from tpcnet.model import TPCNet
from tpcnet.pixels import Image, Runner, run_on_images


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


def reference_runner(reference: TPCNet) -> Runner:
    @torch.inference_mode()
    def run(batch: Image) -> Image:
        return reference(torch.from_numpy(batch)).numpy()

    return run


def check(
    enhance: Callable[[Image], Image], precision: str, reference: TPCNet, cases: list[Case]
) -> Iterator[Finding]:
    """`enhance` maps a batch of N×H×W×3 images to results of that shape, as floats or bytes."""
    for case in cases:
        expected = run_on_images(reference_runner(reference), case.images)
        parity = measure(enhance(case.images), expected)
        yield Finding(case, parity, parity.passes(precision) if case.is_photo else parity.finite)


def check_graph(graph: Graph, reference: TPCNet, cases: list[Case]) -> Iterator[Finding]:
    evaluator = Evaluator(graph)
    return check(
        lambda images: run_on_images(evaluator, images, graph.info.uint8),
        graph.info.precision,
        reference,
        cases,
    )


def require_parity(graph: Graph, reference: TPCNet, cases: list[Case]) -> list[Finding]:
    findings = []
    for finding in check_graph(graph, reference, cases):
        if not finding.passed:
            where = first_divergence(graph, reference, finding.case.images)
            remedy = (
                "use FP32" if graph.info.precision != "fp32" else "try --plain or --backend torch"
            )
            raise ParityError(
                f"the graph is outside the {describe_gate(graph.info.precision)}, and was not "
                f"written; {remedy} for these weights\n  {finding}\n  {where or SPREAD_OUT}"
            )
        findings.append(finding)
    return findings
