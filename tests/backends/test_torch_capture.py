"""PyTorch under CUDA graphs."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tpcnet import Enhancer
from tpcnet.core.config import COLOUR_SPACES
from tpcnet.core.pixels import run_on_images
from tpcnet.export.low_precision import lower_precision
from tpcnet.export.rewrites import simplify
from tpcnet.model import TPCNet
from tpcnet.parity.probes import standard_cases
from tpcnet.parity.reference import check


class HostWatch(TorchDispatchMode):
    """Lists the operators that touch a tensor on the host."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, result)))
        self.found += [str(operator)] * any(tensor.is_cpu for tensor in tensors)
        return result


@pytest.mark.parametrize("space", COLOUR_SPACES)
@pytest.mark.parametrize("simplified", [False, True])
def test_a_forward_pass_never_touches_the_host(space, simplified, tiny_config):
    """Capture forbids it. The meta device stands in for a GPU, and also refuses to be read."""
    network = TPCNet(tiny_config(colour_space=space)).eval()
    if simplified:
        network, _ = simplify(network)
        lower_precision(network, torch.float16)
    network.to("meta")
    with torch.no_grad(), HostWatch() as watch:
        network(torch.zeros(1, 3, 16, 24, device="meta"))
    assert watch.found == []


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_cuda_graphs_are_within_their_gate(precision, reference):
    runner = Enhancer(None, "torch", precision, device="cuda").runner
    cases = 2 * standard_cases(None, full_hd=True)
    findings = check(partial(run_on_images, runner), precision, reference, cases)
    assert not [str(finding) for finding in findings if not finding.passed]
    assert runner.last_run().kernel_seconds > 0


@pytest.mark.gpu
def test_the_benchmark_captures_the_reference(cli):
    options = "--backend torch --device cuda --size 64x64 --no-compile --seconds 0.1 --json a.json"
    result = cli("bench", *options.split())
    assert "left out" not in result.err
    rows = json.loads(Path("a.json").read_text())["rows"]
    assert ("reference", "fp32") in {(row["variant"], row["precision"]) for row in rows}
