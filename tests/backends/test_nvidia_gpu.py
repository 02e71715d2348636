"""The two backends that take arrays on an NVIDIA GPU, on a real one."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from tpcnet import Enhancer, UnavailableError
from tpcnet.backends import BACKENDS
from tpcnet.core.pixels import psnr, run_on_images, to_unit
from tpcnet.parity.probes import dark_photo, standard_cases
from tpcnet.parity.reference import check

pytestmark = pytest.mark.gpu

PHOTOS = [dark_photo((250, 333), exposure) for exposure in (0.3, 1, 2, 4)]


@pytest.fixture(scope="module", params=["cuda", "tensorrt"])
def backend(request):
    try:
        BACKENDS[request.param].precisions("cuda")
    except UnavailableError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="module")
def enhancer(backend):
    return Enhancer(backend=backend, precision="fp16")


@pytest.fixture(scope="module")
def expected():
    return list(map(Enhancer(backend="onnxruntime"), PHOTOS))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_each_precision_is_within_its_gate(backend, precision, reference):
    if precision not in BACKENDS[backend].precisions("cuda"):
        pytest.skip(f"{backend} has no {precision}")
    runner = Enhancer(backend=backend, precision=precision).runner
    cases = standard_cases(None, full_hd=True)
    findings = check(partial(run_on_images, runner), precision, reference, cases)
    assert not [str(finding) for finding in findings if not finding.passed]
    assert runner.last_run().kernel_seconds > 0
    assert precision != "int8" or runner.layers_in_int8() > 0


def test_threads_batches_and_frames_in_flight(enhancer, expected):
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(enhancer, PHOTOS))
    for results in threaded, enhancer(np.stack(PHOTOS)), enhancer.frames(PHOTOS, steady=False):
        assert min(map(psnr, results, expected)) > 50


@pytest.mark.parametrize("convert", [np.asarray, to_unit])
def test_torch_tensors_on_a_side_stream(enhancer, expected, convert):
    with torch.cuda.stream(torch.cuda.Stream()):
        results = [enhancer(torch.tensor(convert(photo)).cuda()) for photo in PHOTOS]
        assert min(map(psnr, (result.cpu().numpy() for result in results), expected)) > 50


def test_cupy_arrays(enhancer, expected):
    cupy = pytest.importorskip("cupy")
    assert psnr(enhancer(cupy.asarray(PHOTOS[1])).get(), expected[1]) > 50


@pytest.mark.parametrize("backend", ["tensorrt"], indirect=True)
def test_an_engine_file_verifies(backend, cli):
    assert cli("build", "--fp16", "-o", "a.engine").status == 0
    assert cli("verify", "a.engine").status == 0


def test_tiles_and_steady_frames(backend, enhancer, expected):
    photo = dark_photo((1000, 1500))
    tiled = Enhancer(backend=backend, precision="fp16", max_memory=0.4)
    assert psnr(tiled(photo), enhancer(photo)) > 45
    assert psnr(list(enhancer.frames(3 * PHOTOS[1:2]))[-1], expected[1]) > 50


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_no_result_depends_on_the_order_of_programs(enhancer):
    photo = dark_photo((2160, 3840))
    first = enhancer(photo)
    assert all(np.array_equal(enhancer(photo), first) for _ in range(5))
    assert psnr(first, Enhancer(backend="cuda", precision="fp32")(photo)) > 55


def test_a_new_size_in_place_is_enhanced_once(enhancer):
    photo = dark_photo((123, 77))
    tensor = torch.tensor(photo).cuda()
    assert np.array_equal(enhancer(tensor, out=tensor).cpu().numpy(), enhancer(photo))
