"""Memory, and what a driver may do to us. Where shaders are skipped, results mean nothing."""

import gc
from unittest import mock

import numpy as np
import pytest

from tests.backends.webgpu.faulty_driver import on_faulty_driver
from tpcnet import Enhancer, GpuError, ImageError, UnavailableError
from tpcnet.backends import Choice, webgpu
from tpcnet.inference import takeover
from tpcnet.parity.probes import dark_photo

pytestmark = pytest.mark.webgpu

PHOTO = dark_photo((16, 24))
SLACK = 0.15e9  # the weights, and the unused parts of the blocks that small buffers share


def idle_enhancer(driver, precision="fp16"):
    driver.skips_shaders = True
    return Enhancer(backend="webgpu", precision=precision)


@on_faulty_driver
def test_memory_is_as_estimated_and_is_given_back(driver):
    for precision, rate in webgpu.BYTES_PER_PIXEL.items():
        enhancer, driver.peak = idle_enhancer(driver, precision), 0
        for _ in range(2):
            enhancer(dark_photo((400, 600)))
        assert 0.9 * rate * 400 * 600 < driver.peak < rate * 400 * 600 + SLACK, driver.peak
        if precision == "fp16":
            enhancer.capacity.release()
        else:
            del enhancer
            gc.collect()
        assert driver.allocated == 0, driver.allocated


@on_faulty_driver
def test_a_full_gpu_gets_tiles_and_then_a_clear_error(driver):
    enhancer, photo = idle_enhancer(driver), dark_photo((400, 640))
    driver.budget = 500_000_000
    assert enhancer(photo).shape == photo.shape
    driver.budget = 0
    with pytest.raises(ImageError, match="free some memory"):
        enhancer(photo)


@on_faulty_driver
def test_no_failed_allocation_goes_unnoticed_or_spoils_the_next_run(driver):
    runner, batch = idle_enhancer(driver).runner, np.zeros((1, 3, 96, 128), np.float32)
    for countdown in (0, 5):
        driver.allocations_until_failure = countdown
        with pytest.raises(GpuError, match="too little free memory"):
            runner(batch)
        assert driver.allocated == 0, driver.allocated
    runner(batch)


@on_faulty_driver
def test_a_lost_device_is_explained_and_started_again(driver):
    enhancer = Enhancer(backend="webgpu", precision="fp32")
    before, driver.submits_until_lost = enhancer(PHOTO), 20
    with pytest.raises(GpuError, match=r"WebGPU lost llvmpipe.*try again"):
        enhancer(PHOTO)
    assert driver.allocated == 0, driver.allocated
    assert np.array_equal(enhancer(PHOTO), before)


@on_faulty_driver
def test_a_gpu_without_fp16_is_taken_when_asked_for_and_raced_by_auto(driver):
    driver.poses_as_gpu = driver.lacks_fp16 = True
    with pytest.raises(UnavailableError, match="webgpu on gpu offers fp32"):
        Enhancer(backend="webgpu", precision="fp16")
    on_gpu = Choice("webgpu", "gpu", "fp32")
    with mock.patch("tpcnet.inference.trial._SIZE", PHOTO.shape[:2]):
        asked = Enhancer(device="gpu")
        assert asked.choice == on_gpu, asked.choice
        lost, said = run_auto(precision="fp32")
        assert lost.choice.device == "cpu"
        assert "times as long as the CPU" in said, said
        with mock.patch.object(takeover, "_race_seconds", side_effect=[1.0, 2.0]):
            won, _ = run_auto(precision="fp32", threads=1)  # another request, so another race
        assert won.choice == on_gpu, won.choice


def test_a_software_adapter_is_taken_only_by_name(monkeypatch):
    if not webgpu.adapter().is_software:
        pytest.skip("needs a software adapter")
    monkeypatch.setattr(takeover, "_race_seconds", lambda _: pytest.fail("it was raced"))
    enhancer, said = run_auto(precision="fp32")
    assert enhancer.choice.device == "cpu"
    assert "which runs on the CPU" in said
    with pytest.raises(UnavailableError, match="use --backend webgpu"):
        Enhancer(device="gpu")


def run_auto(**options):
    """As in a job long enough to repay any start-up. Also gives what was said."""
    with (
        mock.patch("tpcnet.inference.enhancer.may_have_gpu", return_value=True),
        mock.patch.multiple(takeover, _FOR_A_PIXEL=1.0, _RACE_SIZE=PHOTO.shape[:2]),
        mock.patch.object(takeover, "log") as log,
    ):
        enhancer = Enhancer(**options)
        enhancer(PHOTO)
    return enhancer, str(log.mock_calls)
