"""The memory limit holds, as measured; and memory that is refused leads to tiles or a message."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tpcnet import Enhancer, ImageError
from tpcnet.compiler.cpu.target import usable_targets
from tpcnet.core.pixels import from_unit, psnr, to_unit
from tpcnet.inference.tiling import lay_out
from tpcnet.parity.probes import dark_photo

needs_llvm = pytest.mark.skipif(not usable_targets(), reason="needs x86-64 Linux with AVX2")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
LIMIT = 0.12


def scene(*shape, dtype="uint8"):
    return np.resize(from_unit(to_unit(dark_photo((64, 64))), dtype), (*shape, 3))


def peak_of(job):
    """In GB. All that the fused backend takes is NumPy's, which this sees."""
    tracemalloc.start()
    try:
        result = job()
        return (tracemalloc.get_traced_memory()[1] - result.nbytes) / 1e9
    finally:
        tracemalloc.stop()


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_llvm
@pytest.mark.parametrize(
    ("shape", "dtype", "threads"),
    [
        ((2400, 8), "uint8", 2),
        ((8, 11_000), "uint8", 2),
        ((1, 11_000), "float32", 2),
        ((440, 440), "uint8", 128),
    ],
)
def test_the_fused_backend_stays_within_the_limit(shape, dtype, threads):
    enhancer = Enhancer(None, "llvm", "fp32", threads, max_memory=LIMIT)
    image = scene(*shape, dtype=dtype)
    assert LIMIT / 3 < peak_of(lambda: enhancer(image, 1.5)) <= LIMIT


@needs_llvm
def test_a_batch_stays_within_the_limit():
    enhancer = Enhancer(None, "llvm", "fp32", 2, max_memory=0.016)
    images = scene(99, 64, 64, dtype="float64")
    assert 0.007 < peak_of(lambda: enhancer(images)) <= 0.016


@needs_llvm
@pytest.mark.parametrize("size", [(2400, 8), (400, 400)])
def test_steady_video_stays_within_the_limit(size):
    enhancer, frame = Enhancer(None, "llvm", "fp32", 2, max_memory=LIMIT), scene(*size)
    assert peak_of(lambda: list(enhancer.frames([frame, frame]))[-1]) <= LIMIT


@needs_llvm
def test_thin_tiles_match_the_whole_image():
    photo = np.ascontiguousarray(np.concatenate(np.split(dark_photo((120, 160)), 20, axis=1)))
    whole, tiled = (Enhancer(None, "llvm", "fp32", max_memory=gb)(photo) for gb in (6, LIMIT))
    assert 40 < psnr(tiled, whole) < np.inf


@needs_llvm
def test_by_default_a_phone_photo_goes_whole_and_a_very_thin_one_in_tiles(monkeypatch):
    monkeypatch.setattr("tpcnet.backends.contract.free_memory", lambda: 10**11)
    enhancer = Enhancer(None, "llvm", "fp32", threads=8)
    assert enhancer.capacity.images_at_once(1, 3024, 4032) == 1
    for size in ((700_000, 8), (8, 700_000), (100_000_000, 1)):
        assert enhancer.capacity.images_at_once(1, *size) == 0
        with enhancer.capacity.for_tiles(0) as fits:
            rows, columns = lay_out((max(8, size[0]), max(8, size[1])), fits)
        assert 1e9 < enhancer.runner.working_bytes(rows[0].read.stop, columns[0].read.stop) < 1.5e9


@needs_llvm
def test_photos_of_mixed_sizes_share_one_block_of_memory(monkeypatch):
    enhancer = Enhancer(None, "llvm", "fp32", 2, max_memory=LIMIT)
    enhancer(scene(380, 380))
    monkeypatch.setattr(enhancer.runner, "release", None)
    monkeypatch.setattr("tpcnet.backends.contract.free_memory", lambda: 0)  # we hold it all
    for size in ((300, 370), (370, 300), (380, 380)):
        assert enhancer(scene(*size)).any()


RESIDENT = """
import re, sys, numpy as np, tpcnet
from pathlib import Path
def resident(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
enhancer = tpcnet.Enhancer(None, sys.argv[1], "fp32", 2, max_memory=0.4)
enhancer(np.ones((8, 8, 3), np.uint8))
Path("/proc/self/clear_refs").write_text("5")
before, pixels = resident("VmRSS"), int(sys.argv[2])
for height in (8, 8, pixels // 8, 400):
    enhancer(np.ones((height, pixels // height, 3), np.uint8))
print((resident("VmHWM") - before) / 1e9)
"""


@needs_linux
@pytest.mark.parametrize(("backend", "pixels"), [("openvino", 200_000), ("onnxruntime", 120_000)])
@pytest.mark.slow
def test_a_runtime_that_meets_many_sizes_stays_within_the_limit(backend, pixels):
    assert 0.1 < float(run_python(RESIDENT, backend, pixels)) <= 0.4


LIMITED = """
import resource, sys, numpy as np, psutil, tpcnet
from tpcnet.parity.probes import dark_photo
backend, knows_limit = sys.argv[1], sys.argv[2] == "True"
enhancer, photo = tpcnet.Enhancer(None, backend, "fp32", 2, device="cpu"), dark_photo((600, 800))
enhancer(photo[:64, :64])
if not knows_limit:
    tpcnet.backends.contract.free_memory = lambda: 10**11
    tpcnet.inference.capacity._WHOLE_BYTES = 10**11
    photo = photo if backend == "llvm" else np.broadcast_to(photo[:1, :1], (2000, 2000, 3))
    tpcnet.inference.parts.enhance_in_tiles = lambda *_: sys.exit(print("tiles"))
limit = psutil.Process().memory_info().vms + 220_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    print("whole" if enhancer.capacity.images_at_once(1, *photo.shape[:2]) else "parts", end=" ")
    print("brighter" if enhancer(photo).mean() > 2 * photo.mean() else "dark")
except tpcnet.ImageError as error:
    print(error)
"""


@needs_llvm
@pytest.mark.slow
def test_under_a_limit_of_address_space_a_photo_goes_in_tiles():
    assert run_python(LIMITED, "llvm", True).split() == ["parts", "brighter"]


@needs_linux
@pytest.mark.parametrize(
    "backend", [pytest.param("llvm", marks=needs_llvm), "openvino", "onnxruntime", "torch"]
)
def test_an_allocation_that_really_fails_leads_to_tiles_or_a_message(backend):
    said = run_python(LIMITED, backend, False)
    assert said.startswith("whole")
    assert "cannot be tiled" in said if backend == "torch" else said.split() == ["whole", "tiles"]


@needs_llvm
@pytest.mark.parametrize("steady", [False, True])
@pytest.mark.slow
def test_a_job_that_is_refused_memory_asks_for_less_and_the_next_one_starts_afresh(
    steady, monkeypatch
):
    enhancer, photo = Enhancer(None, "llvm", "fp32", 2), dark_photo((500, 600))
    expected, empty, most = enhancer(photo), np.empty, 1.5e8

    def stingy(shape, dtype=float, **settings):
        if np.prod(shape) > most:
            raise MemoryError
        return empty(shape, dtype, **settings)

    enhancer.capacity.release()
    with monkeypatch.context() as patch:
        patch.setattr(np, "empty", stingy)
        assert 40 < psnr(*enhancer.frames([photo], steady=steady), expected) < np.inf
        most = 1e7
        with pytest.raises(ImageError, match="even tiles need"):
            list(enhancer.frames([photo], steady=steady))
    assert np.array_equal(enhancer(photo), expected)


def test_no_memory_for_the_result_is_explained(monkeypatch):
    def refuse(*_, **__):
        raise MemoryError

    enhancer, photo = Enhancer(backend="onnxruntime"), dark_photo((16, 16))
    monkeypatch.setattr("tpcnet.inference.parts.finish", refuse)
    for job in (lambda: enhancer(photo), lambda: list(enhancer.frames([photo]))):
        with pytest.raises(ImageError, match="too little memory"):
            job()
