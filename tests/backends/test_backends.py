from functools import partial

import pytest
import torch

from tpcnet import Enhancer
from tpcnet.backends import BACKENDS, Choice
from tpcnet.backends.model import Model
from tpcnet.backends.torch_runners import runner_for
from tpcnet.core.hardware import cpu_flags
from tpcnet.core.pixels import run_on_images
from tpcnet.core.sources import locate
from tpcnet.export.low_precision import lower_precision
from tpcnet.export.rewrites import simplify
from tpcnet.media.photo import read_photo
from tpcnet.parity.probes import Case, dark_photo, standard_cases
from tpcnet.parity.reference import check

ON_CPU = [
    (name, precision)
    for name in ("openvino", "onnxruntime", "torch", *["llvm"] * ("avx2" in cpu_flags()))
    for precision in BACKENDS[name].precisions("cpu")
]


def failures(runner, precision, reference, cases):
    findings = check(partial(run_on_images, runner), precision, reference, cases)
    return [str(finding) for finding in findings if not finding.passed]


@pytest.mark.parametrize(("backend", "precision"), ON_CPU)
def test_every_cpu_path_is_within_its_gate(backend, precision, reference):
    runner = Enhancer(None, backend, precision, threads=2, device="cpu").runner
    cases = [*standard_cases(None, False), Case("one pixel", dark_photo((1, 1))[None], False)]
    assert not failures(runner, precision, reference, cases)


@pytest.mark.slow
def test_the_tuned_path_on_real_dark_photos(shared, reference):
    files = sorted((shared / "data/VILNC_Indoor/Test/Low").glob("*/*.JPG"))[::23]
    cases = [Case(file.name, read_photo(file).rgb[None]) for file in files]
    enhancer = Enhancer()
    assert len(cases) == 3
    assert not failures(enhancer.runner, enhancer.choice.precision, reference, cases)


def test_the_fp16_network_keeps_its_sums_in_fp32(reference):
    """On the CPU: the same arithmetic as on a GPU, though not its kernels."""
    network, _ = simplify(reference)
    lower_precision(network, torch.float16)
    assert network.middle.dcgt.iel.project.weight.dtype == torch.float16
    assert network.middle.dcgt.attention.weights.identity.dtype == torch.float32
    cases = standard_cases((48, 64), False)
    runner = runner_for(network, Model(locate(None)), Choice("torch", "cpu", "fp16"), None)
    assert not failures(runner, "fp16", reference, cases)


def test_torchs_thread_count_is_put_back():
    before = torch.get_num_threads()
    Enhancer(None, "torch", "fp32", before + 1, device="cpu")(dark_photo((8, 8)))
    assert torch.get_num_threads() == before
