"""Converting an exported graph to FP16 where its checkpoint, and PyTorch, may not be at hand."""

from tpcnet.deploy.graph import Graph
from tpcnet.deploy.half import to_half
from tpcnet.deploy.parity import Parity, describe_gate, measure
from tpcnet.deploy.probes import FULL_HD, standard_cases
from tpcnet.deploy.profile import Profile
from tpcnet.deploy.session import Evaluator
from tpcnet.errors import ParityError
from tpcnet.pixels import run_on_images, to_unit


def checked_half(graph: Graph, profile: Profile) -> tuple[Graph, Parity]:
    """The FP32 graph, which its export held against the reference, stands in for the reference."""
    half, uint8 = to_half(graph), graph.info.uint8
    rounded, exact = Evaluator(half), Evaluator(graph)
    large = profile.largest[0] * profile.largest[1] >= FULL_HD[0] * FULL_HD[1]
    parities = []
    for case in standard_cases(graph.info.size, full_hd=large):
        expected = to_unit(run_on_images(exact, case.images, uint8))
        parity = measure(run_on_images(rounded, case.images, uint8), expected)
        if not (parity.passes("fp16") if case.is_photo else parity.finite):
            raise ParityError(
                f"in FP16 this graph is outside the {describe_gate('fp16')} on {case.name} "
                f"({parity}); build it without --fp16"
            )
        parities += [parity] if case.is_photo else []
    return half, min(parities, key=lambda parity: parity.psnr)
