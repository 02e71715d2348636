"""tpcnet as one stage of a PyCUDA program: its context, its arrays and its stream."""

import numpy as np
import pycuda.autoinit  # noqa: F401 (makes the context, which must come before the Enhancer)
from pycuda import driver, gpuarray

import tpcnet

enhancer = tpcnet.Enhancer(backend="tensorrt", precision="fp16")
stream = driver.Stream()

frame = np.random.default_rng(0).integers(0, 20, (720, 1280, 3), np.uint8)
dark = gpuarray.to_gpu_async(frame, stream=stream)
bright = enhancer(dark, stream=stream)  # returns at once; later work on `stream` sees the result
stream.synchronize()
print(f"mean level: {frame.mean():.0f} before, {bright.get().mean():.0f} after")
