"""Arrays that live on a GPU, from any library that speaks DLPack or the CUDA array interface."""

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.core.utils import StridedMemoryView

from tpcnet.backends.nvidia.driver import Context, device_holding
from tpcnet.errors import ImageError

_DEFAULT_STREAM = 1  # how both protocols, and the driver, spell the legacy default stream


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def view_of(array: Any, stream: int) -> DeviceArray:
    """Work on `stream` will wait for whatever is still writing the array."""
    try:
        view = StridedMemoryView.from_any_interface(array, stream)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ImageError(f"cannot read this array on the GPU ({error}); pass plain data") from error
    shape, dtype = tuple(view.shape), np.dtype(view.dtype)
    if dtype not in (np.uint8, np.float32):
        raise ImageError(f"on a GPU, expected uint8 or float32 pixels, not {dtype}; convert them")
    packed = np.cumprod((1, *shape[:0:-1]))[::-1]
    strides = packed if view.strides is None else view.strides
    if any(side > 1 and a != b for side, a, b in zip(shape, strides, packed, strict=False)):
        raise ImageError("an array on the GPU must be contiguous; make it so first")
    return DeviceArray(int(view.ptr), shape, dtype)


def check_device(array: DeviceArray, gpu: Context) -> None:
    """A stream's handle does not say whose it is, so another GPU's work would not be waited for."""
    if (device := device_holding(array.address)) != gpu.device:
        raise ImageError(
            f"the array is on GPU {device}, and this Enhancer works on GPU {gpu.device}; move the "
            f"array, or make an Enhancer while GPU {device} is current (torch.cuda.set_device)"
        )


def stream_handle(stream: Any, array: Any) -> int:
    """Without `stream`, the one that the array's library is using."""
    if stream is None and _library(array) == "torch":
        stream = importlib.import_module("torch").cuda.current_stream(array.device)
    elif stream is None:
        stream = getattr(array, "__cuda_array_interface__", {}).get("stream") or 0
    for name in ("cuda_stream", "ptr", "handle"):  # PyTorch; CuPy; PyCUDA and cuda.core
        if hasattr(stream, name):
            return int(getattr(stream, name)) or _DEFAULT_STREAM
    return int(stream) or _DEFAULT_STREAM


def empty_like(array: Any) -> Any:
    """From the array's own library, so that the result is of a type that the caller knows."""
    module = {"pycuda": "pycuda.gpuarray"}.get(_library(array), _library(array))
    make = getattr(importlib.import_module(module), "empty_like", None)
    if make is None:
        raise ImageError(f"cannot make a new {type(array).__name__}; pass one as `out`")
    return make(array)


def _library(array: Any) -> str:
    return type(array).__module__.partition(".")[0]
