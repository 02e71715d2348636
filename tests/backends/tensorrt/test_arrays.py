"""Arrays on a simulated GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

from tpcnet import Enhancer, ImageError
from tpcnet.core.pixels import psnr, to_unit
from tpcnet.parity.probes import dark_photo

PHOTOS = [dark_photo((19, 26), exposure) for exposure in (0.3, 1)]
DEFAULT_STREAM = 1


def make():
    return Enhancer(backend="tensorrt", precision="fp32")


@pytest.mark.parametrize("convert", [np.asarray, to_unit])
def test_they_stay_on_the_device_and_on_the_callers_streams(gpu, to_gpu, on_cpu, close, convert):
    enhancer, photos = make(), list(map(convert, PHOTOS))
    outs = [to_gpu(np.zeros_like(photo)) for photo in photos]
    gpu.devices |= {50: 0, 51: 0}
    enhancer(to_gpu(photos[0]), out=outs[0], stream=SimpleNamespace(cuda_stream=50))
    enhancer(to_gpu(photos[1]), out=outs[1], stream=51)
    assert not outs[0].array.any()
    gpu.finish(51)  # which must wait for stream 50, since both use the engine's buffers
    assert close([out.array for out in outs], list(map(on_cpu, photos)))
    assert gpu.calls["cuMemcpyHtoDAsync"] == gpu.calls["cuMemcpyDtoHAsync"] == 0


def test_what_would_crash_a_gpu_is_refused(gpu, to_gpu, on_cpu):
    enhancer, image, strided = make(), to_gpu(PHOTOS[0]), to_gpu(PHOTOS[0])
    strided.array = strided.array[:, ::2]
    for given, out, message in [
        (strided, image, "contiguous"),
        (image, to_gpu(PHOTOS[0][:5]), "like the image"),
        (image, np.zeros_like(PHOTOS[0]), "`out` is in host memory"),
        (image, pytest.importorskip("torch").tensor(PHOTOS[0]), "`out` is in host memory"),
        (image, to_gpu(PHOTOS[0], device=1), "is on GPU 1"),
        (to_gpu(PHOTOS[0], device=1), image, "on GPU 1, and this Enhancer works on GPU 0"),
    ]:
        with pytest.raises(ImageError, match=message):
            enhancer(given, out=out)
    assert not gpu.queues
    with pytest.raises(ImageError, match=r"use backend=.*'tensorrt'"):
        on_cpu(image)


def test_an_enhancer_stays_on_the_gpu_that_was_current_when_it_was_made(gpu, to_gpu, on_cpu, close):
    gpu.contexts.append(gpu.cuDevicePrimaryCtxRetain(1)[1])
    enhancer = make()
    gpu.contexts[:] = [gpu.cuDevicePrimaryCtxRetain(0)[1]]
    image = to_gpu(PHOTOS[1], device=1)
    enhancer(image, out=image)
    gpu.finish(DEFAULT_STREAM)
    assert close(image.array, on_cpu(PHOTOS[1]))


def test_with_no_settings_they_go_to_tensorrt_at_once(gpu, to_gpu, on_cpu, monkeypatch):
    monkeypatch.setattr("tpcnet.inference.trial._SIZE", (48, 48))
    places = [("tensorrt", "cuda"), ("onnxruntime", "cpu")]  # spares the race on the CPU
    monkeypatch.setattr("tpcnet.inference.selection.PLACES", places)
    enhancer = Enhancer()
    image = to_gpu(PHOTOS[1])
    assert enhancer(image, out=image) is image
    gpu.finish(DEFAULT_STREAM)
    assert psnr(image.array, on_cpu(PHOTOS[1])) > 50
