"""When `auto` moves to a GPU. The GPU is a test double on ONNX Runtime, and time is counted."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

from tpcnet import Enhancer, GpuError, UnavailableError
from tpcnet.backends import Choice, onnxruntime, tensorrt
from tpcnet.backends.adapter import OnnxRunner
from tpcnet.backends.contract import Runner
from tpcnet.core import hardware
from tpcnet.core.patience import ask_to_wait
from tpcnet.errors import GpuMemoryError
from tpcnet.inference import takeover
from tpcnet.parity.probes import dark_photo

PHOTO = dark_photo((24, 32))
ON_GPU = Choice("tensorrt", "cuda", "fp32")


@pytest.fixture
def gpu(monkeypatch, tmp_path, caplog):
    """A call takes a second on the CPU. Each size needs an engine of its own."""
    state = SimpleNamespace(now=0.0, call=0.1, build=0.0, built=[], started=0, error=None, bias=0)
    state.driver = (13, 0)

    class Double(onnxruntime.OrtSession):
        def run(self, *inputs):
            if state.error:
                raise state.error
            if (size := inputs[0].shape[2:]) not in state.built:
                ask_to_wait(state.build)
                state.built.append(size)
                state.now += state.build
            result, *rest = super().run(*inputs)
            return [result + np.float32(state.bias), *rest]

    def load(model, choice, _):
        return OnnxRunner(model, choice, lambda graph: Double(graph, None))

    def precisions(_):
        state.started += 1
        if state.driver < (13, 0):
            raise UnavailableError("the driver is too old")
        return ("fp32",)

    def counted(method):
        def call(runner, *arguments):
            state.now += 1 if runner.choice.device == "cpu" else state.call
            return method(runner, *arguments)

        return call

    def clock():
        return state.now

    monkeypatch.setattr("tpcnet.core.cache.cache_dir", lambda: tmp_path)
    monkeypatch.setattr(tensorrt, "precisions", precisions)
    monkeypatch.setattr(tensorrt, "load", load)
    monkeypatch.setattr(hardware, "cuda_driver_version", lambda: state.driver)
    monkeypatch.setattr(hardware, "gpu_name", lambda: "GPU X")
    monkeypatch.setattr(takeover, "PLACES", [("tensorrt", "cuda")])
    monkeypatch.setattr(takeover, "_RACE_SIZE", (40, 40))
    monkeypatch.setattr("tpcnet.inference.trial._SIZE", (48, 48))
    monkeypatch.setattr(
        takeover, "time", SimpleNamespace(monotonic=clock, perf_counter=clock, time=clock)
    )
    monkeypatch.setattr(Runner, "start", counted(Runner.start))
    caplog.set_level(logging.INFO, "tpcnet")
    return state


def make():
    return Enhancer(precision="fp32")


def calls_on_the_cpu(enhancer, limit, photo=PHOTO):
    for count in range(limit):
        enhancer(photo)
        if enhancer.choice == ON_GPU:
            return count
    return limit


def test_one_small_photo_starts_no_gpu_and_the_reason_is_given_once(gpu, caplog):
    for _ in range(2):
        assert calls_on_the_cpu(make(), 1) == 1
    assert (gpu.started, gpu.built) == (0, [])
    assert caplog.text.count("--device gpu uses it at once") == 1


def test_no_wait_is_longer_than_the_work_before_it(gpu, caplog):
    gpu.build, enhancer = 20.0, make()
    for worked in range(100):
        result = enhancer(PHOTO)
        assert gpu.build * len(gpu.built) <= worked + 0.01
    assert enhancer.choice == ON_GPU
    assert np.abs(result.astype(int) - Enhancer(device="cpu", precision="fp32")(PHOTO)).max() <= 1
    assert caplog.text.count(f"using {ON_GPU}") == 1
    assert calls_on_the_cpu(make(), 10) == 3  # it has won before, and its engine is there


def test_one_large_job_pays_for_the_gpu_by_itself(gpu, monkeypatch):
    monkeypatch.setattr(takeover, "_FOR_A_PIXEL", 100)
    assert calls_on_the_cpu(make(), 1) == 0


def test_sizes_that_come_once_get_no_engines(gpu):
    calls_on_the_cpu(enhancer := make(), 20)
    gpu.build, built = 3.0, len(gpu.built)
    for width in range(40, 120, 8):
        enhancer(dark_photo((8, width)))
    assert len(gpu.built) == built
    assert calls_on_the_cpu(enhancer, 5, dark_photo((8, 40))) == 0


def test_a_named_device_is_used_at_once(gpu):
    gpu.build = 600
    for settings in ({"device": "cuda"}, {"backend": "tensorrt"}):
        assert calls_on_the_cpu(Enhancer(precision="fp32", **settings), 1) == 0


def test_a_full_gpu_costs_no_photo_and_is_not_remembered(gpu, caplog):
    gpu.error, enhancer = GpuMemoryError(), make()
    assert calls_on_the_cpu(enhancer, 20) == 20
    assert caplog.text.count("too little free memory") == 1
    gpu.error = None
    assert calls_on_the_cpu(make(), 20) < 20
    assert calls_on_the_cpu(enhancer, 70) < 70
    gpu.error = GpuError("fell off the bus")
    assert enhancer(PHOTO).mean() > 2 * PHOTO.mean()
    assert enhancer.choice.device == "cpu"


def test_an_old_driver_is_named_once_and_a_new_one_is_used(gpu, caplog):
    gpu.driver = (12, 4)
    for _ in range(2):
        assert calls_on_the_cpu(make(), 15) == 15
    assert caplog.text.count("no GPU is used:\n  tensorrt: the driver is too old") == 1
    gpu.driver = (13, 0)
    assert calls_on_the_cpu(make(), 15) < 15


def test_a_slow_gpu_loses_and_races_again_a_week_later(gpu, caplog):
    gpu.call = 2
    assert calls_on_the_cpu(make(), 15) == 15
    assert "2.0 times as long as the CPU" in caplog.text
    gpu.call, gpu.started = 0.1, 0
    assert (calls_on_the_cpu(make(), 15), gpu.started) == (15, 0)
    gpu.now += 8 * 24 * 3600
    assert calls_on_the_cpu(make(), 15) < 15


def test_a_gpu_that_misses_its_gate_is_not_used(gpu, caplog):
    gpu.bias = 0.01
    assert calls_on_the_cpu(make(), 15) == 15
    assert "outside the FP32 gate" in caplog.text


def test_a_video_stays_steady_across_the_move(gpu, monkeypatch):
    photo = dark_photo((96, 128)) // 2
    frames = list(photo + np.random.default_rng(0).integers(0, 4, (8, *photo.shape), np.uint8))
    expected, found = list(Enhancer(device="cpu", precision="fp32").frames(frames)), []
    enhancer = make()
    for result in enhancer.frames(frames):
        found.append(result)
        if len(found) == 4:
            assert enhancer.choice.device == "cpu"
            monkeypatch.setattr(takeover, "_FOR_A_PIXEL", 100)
    assert enhancer.choice == ON_GPU
    differences = np.array(found, float) - expected
    assert np.abs(differences.mean((1, 2))).max() < 0.2
    assert np.abs(differences).mean((1, 2, 3)).max() < 0.5
