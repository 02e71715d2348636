"""What this machine is, asked without importing any runtime."""

import ctypes
import functools
import math
import os
import platform
import sys
from pathlib import Path

import proclimits
import psutil

from tpcnet.errors import ImageError


@functools.cache
def _cpu_fields() -> dict[str, str]:
    listing = Path("/proc/cpuinfo")
    first_core = listing.read_text().split("\n\n")[0] if listing.exists() else ""
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def cpu_name() -> str:
    return _cpu_fields().get("model name") or platform.processor() or platform.machine()


def cpu_flags() -> list[str]:
    return (_cpu_fields().get("flags") or _cpu_fields().get("Features", "")).split()


def cpu_has_bf16() -> bool:
    """Known on Linux only; elsewhere, False."""
    return any(flag.endswith("bf16") for flag in cpu_flags())


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min(allowed or 1, psutil.cpu_count(logical=False) or allowed or 1)
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


def cores_in_quota() -> int | None:
    """None without a container's CPU quota: a runtime's own choice of threads is then best."""
    return usable_cores() if proclimits.get_cpu_limit() else None


def free_memory() -> int:
    """In bytes, within a container's limit and those of `ulimit -v` and `ulimit -d`."""
    rooms = [int(psutil.virtual_memory().available)]
    if budget := proclimits.get_memory_budget():
        rooms.append(budget.available)
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                rooms.append(max(0, limit - taken))
    return min(rooms)


def require_memory(shape: tuple[int, ...], bytes_per_pixel: int, task: str) -> None:
    """Refuse at once a batch of N×H×W×3 for which the system would kill us later."""
    count, height, width = shape[:3]
    needed, free = bytes_per_pixel * count * height * width, free_memory()
    if needed > free:
        raise ImageError(
            f"{height}x{width} pixels need about {needed / 1e9:.1f} GB for {task}, and "
            f"{free / 1e9:.1f} GB is free; scale the image down to "
            f"{free / bytes_per_pixel / count / 1e6:.1f} megapixels, or free some memory"
        )


def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def gpu_problem() -> str | None:
    """Why no NVIDIA GPU can be used here, or None if one can."""
    try:
        status = _driver().cuInit(0)
    except OSError:
        return "no NVIDIA driver is installed"
    return f"the NVIDIA driver finds no GPU (CUDA error {status})" if status else None


def gpu_name() -> str:
    if gpu_problem():
        return "none"
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if _driver().cuCtxGetDevice(ctypes.byref(device)):  # the program has not chosen one
        _driver().cuDeviceGet(ctypes.byref(device), 0)
    _driver().cuDeviceGetName(name, len(name), device)
    return name.value.decode()


def cuda_driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver runs, such as (12, 4). None without a driver."""
    version = ctypes.c_int()
    try:
        _driver().cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000, version.value % 1000 // 10


def may_have_gpu() -> bool:
    """Starts no driver, which can take a second. Nearly every Mac and Windows PC has one."""
    if sys.platform != "linux" or cuda_driver_version():
        return True
    return any(Path("/dev/dri").glob("renderD*"))
