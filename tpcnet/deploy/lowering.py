"""Lowering an exported graph for an engine, where its checkpoint and PyTorch may not be at hand."""

from tpcnet.deploy.findings import compare
from tpcnet.deploy.graph import Graph
from tpcnet.deploy.half import to_half
from tpcnet.deploy.parity import Parity, describe_gate
from tpcnet.deploy.probes import FULL_HD, Case, standard_cases
from tpcnet.deploy.profile import Profile
from tpcnet.deploy.session import Evaluator
from tpcnet.errors import ParityError


def for_gpu(graph: Graph, precision: str) -> Graph:
    """In an INT8 engine the other layers run in FP16: in FP32 they would undo the gain."""
    return graph if precision == "fp32" or graph.has_half else to_half(graph)


def worst_parity(lowered: Graph, exact: Graph, profile: Profile, photos: list[Case]) -> Parity:
    """`exact`, which its export held against the reference, stands in for the reference."""
    precision = lowered.info.precision
    large = profile.largest[0] * profile.largest[1] >= FULL_HD[0] * FULL_HD[1]
    cases = standard_cases(exact.info.size, large, photos)
    parities = []
    for finding in compare(Evaluator(lowered).enhance, Evaluator(exact).enhance, precision, cases):
        if not finding.passed:
            raise ParityError(
                f"this graph is outside the {describe_gate(precision)} on {finding.case.name} "
                f"({finding.parity}); build it without --{precision}"
            )
        parities += [finding.parity] if finding.case.is_photo else []
    return min(parities, key=lambda parity: parity.psnr)
