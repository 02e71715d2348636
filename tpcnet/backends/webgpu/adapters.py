"""The adapter that the provider takes. The provider tells nothing of it, so wgpu is asked."""

import contextlib
import functools
import sys
from dataclasses import dataclass

from tpcnet.errors import UnavailableError, require

API = {"darwin": "Metal", "win32": "D3D12"}.get(sys.platform, "Vulkan")

# The provider's own order, when it is asked for high performance.
_KINDS = ("DiscreteGPU", "IntegratedGPU", "CPU", "Unknown")
_PURPOSE = "the webgpu backend"


@dataclass(frozen=True)
class Adapter:
    name: str
    driver: str
    is_software: bool
    largest_buffer: int = 128 << 20  # in bytes; every adapter has this much
    most_workgroups: int = 65_535  # along one axis of a dispatch


@functools.cache
def adapter() -> Adapter:
    require("onnxruntime_ep_webgpu", "gpu", _PURPOSE)
    native = require("wgpu.backends.wgpu_native", "gpu", _PURPOSE)
    # This spares it starting OpenGL. It is too late if the program already uses wgpu.
    with contextlib.suppress(RuntimeError):
        native.extras.set_instance_extras(backends=["Primary"])
    found = [
        each for each in native.gpu.enumerate_adapters_sync() if each.info["backend_type"] == API
    ]
    if not found:
        loader = " and the Vulkan loader (libvulkan1)" * (API == "Vulkan")
        raise UnavailableError(f"no GPU is found through {API}; install its driver{loader}")
    best = min(found, key=lambda each: _KINDS.index(each.info["adapter_type"]))
    return Adapter(
        name=best.info["device"],
        driver=f"{API} {best.info['description']}".strip(),
        is_software=best.info["adapter_type"] == "CPU",
        largest_buffer=min(
            best.limits["max-storage-buffer-binding-size"], best.limits["max-buffer-size"]
        ),
        most_workgroups=best.limits["max-compute-workgroups-per-dimension"],
    )
