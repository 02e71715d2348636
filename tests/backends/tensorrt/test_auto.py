"""`auto` with the TensorRT backend on a simulated GPU. Time is counted, not measured."""

import logging
from types import SimpleNamespace

import pytest

from tpcnet import Enhancer
from tpcnet.backends.contract import Runner
from tpcnet.backends.tensorrt import engines
from tpcnet.core.pixels import psnr
from tpcnet.inference import takeover
from tpcnet.parity.probes import dark_photo

PHOTO = dark_photo((24, 32))
SECONDS_ON_THE_CPU = 50  # for each call


@pytest.fixture(autouse=True)
def counted_time(gpu, monkeypatch, caplog):
    elapsed, start = [0.0], Runner.start

    def counted(runner, *arguments):
        elapsed[0] += SECONDS_ON_THE_CPU if runner.choice.device == "cpu" else 0.01
        return start(runner, *arguments)

    clocks = dict.fromkeys(("monotonic", "perf_counter", "time"), lambda: elapsed[0])
    monkeypatch.setattr(takeover, "time", SimpleNamespace(**clocks))
    monkeypatch.setattr(Runner, "start", counted)
    monkeypatch.setattr(takeover, "PLACES", [("tensorrt", "cuda")])
    monkeypatch.setattr(takeover, "_RACE_SIZE", (40, 40))
    monkeypatch.setattr("tpcnet.inference.trial._SIZE", (32, 32))
    # A race among the CPU's backends is slow, and beside the point.
    places = [("tensorrt", "cuda"), ("onnxruntime", "cpu")]
    monkeypatch.setattr("tpcnet.inference.selection.PLACES", places)
    caplog.set_level(logging.INFO, "tpcnet")


def calls_on_the_cpu(limit):
    enhancer = Enhancer(precision="fp32")
    for count in range(limit):
        enhancer(PHOTO)
        if enhancer.choice.backend == "tensorrt":
            return count
    return limit


def test_minutes_of_building_wait_for_minutes_of_work(gpu, on_cpu):
    gpu.install("tensorrt")
    enhancer = Enhancer()
    for calls in range(20):
        result = enhancer(PHOTO)
        assert engines._BUILDING * len(gpu.trt.builds) <= SECONDS_ON_THE_CPU * calls
        assert calls or not gpu.calls
    assert enhancer.choice.backend == "tensorrt"
    assert psnr(result, on_cpu(PHOTO)) > 50


def test_compiling_at_run_time_is_counted_until_its_kernels_are_cached(gpu):
    def session():
        return Enhancer(backend="tensorrt", precision="fp32").runner.last_used

    first, shape, other = session(), (1, 3, 8, 8), (1, 3, 8, 16)
    unbuilt = first.seconds_to_prepare(shape)
    first.run(PHOTO[:8, :8].transpose(2, 0, 1)[None].astype("f"))
    later = session()
    assert first.seconds_to_prepare(shape) == 0
    assert later.seconds_to_prepare(shape) < 1 < later.seconds_to_prepare(other) < unbuilt


def test_what_a_new_driver_or_free_memory_cures_is_not_remembered(gpu, caplog):
    gpu.version = (12, 4)
    for _ in range(2):
        assert calls_on_the_cpu(2) == 2
    assert caplog.text.count("no GPU is used") == caplog.text.count("driver runs CUDA 12.4") == 1
    gpu.version, gpu.trt.bytes_to_load = (13, 0), 2 * gpu.free_bytes
    assert calls_on_the_cpu(2) == 2
    assert "too little free memory" in caplog.text
    gpu.trt.bytes_to_load = 0
    assert calls_on_the_cpu(2) == 1
