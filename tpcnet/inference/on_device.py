"""Enhancing an array that lives on a GPU, without a copy to the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tpcnet.backends.contract import Runner, Task
from tpcnet.core.pixels import check_shape
from tpcnet.errors import ImageError, require
from tpcnet.inference.capacity import Capacity

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def is_on_gpu(image: Any) -> bool:
    if isinstance(image, np.ndarray):
        return False
    if hasattr(image, "__dlpack_device__"):
        return image.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(image, "__cuda_array_interface__")


def enhance_on_gpu(
    runner: Runner, capacity_for: Callable[[Any], Capacity], image: Any, out: Any, stream: Any
) -> Any:
    """Returns as soon as the work is on `stream`. The pixels' type decides which runner works."""
    if not (gpu := runner.gpu):
        raise ImageError(
            f"{runner.choice} cannot read an array on the GPU; use backend='cuda' or "
            "'tensorrt', or copy the array to the host"
        )
    require("cuda.core", "cuda", "an array on the GPU")
    from tpcnet.backends.nvidia import arrays

    if out is not None and not is_on_gpu(out):
        raise ImageError("`out` is in host memory; pass an array on the image's GPU, or none")
    handle = arrays.stream_handle(stream, image)
    with gpu:
        source = arrays.view_of(image, handle)
        check_shape(source.shape)
        capacity = capacity_for(source.dtype)
    runner = capacity.runner
    gpu = runner.gpu or gpu
    with gpu:
        arrays.check_device(source, gpu)
        out = arrays.empty_like(image) if out is None else out
        target = arrays.view_of(out, handle)
        if (target.shape, target.dtype) != (source.shape, source.dtype):
            raise ImageError(f"`out` must be {source.dtype} of {source.shape}, like the image")
        arrays.check_device(target, gpu)

    count, height, width, _ = (1, *source.shape)[-4:]
    of_bytes = source.dtype == np.uint8
    as_stored = of_bytes and runner.model.takes_bytes
    if not as_stored and (reason := runner.why_rigid()):
        raise ImageError(
            f"this model cannot take {source.dtype} pixels on the GPU: {reason}; "
            "export it with --uint8, and pass uint8"
        )
    if as_stored:
        task = runner.task_for(height, width, of_bytes)
    else:
        task = Task.ENHANCE_BYTES if of_bytes else Task.ENHANCE_FLOATS
    if not (step := capacity.images_at_once(count, height, width, task)):
        raise ImageError(f"{height}x{width} pixels need tiles; pass the image as a NumPy array")
    for first in range(0, count, step):
        offset = first * height * width * 3 * source.dtype.itemsize
        shape = (min(step, count - first), height, width, 3)
        runner.enqueue(task, shape, source.address + offset, target.address + offset, handle)
    return out
