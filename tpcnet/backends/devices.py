"""What stands behind a device's name on this machine."""

import contextlib

from tpcnet.backends.cuda import is_interpreted
from tpcnet.core import hardware
from tpcnet.errors import UnavailableError


def facts_about(device: str) -> list[object]:
    """All that could change how fast, or how right, a backend is there."""
    if device == "cpu":
        return [hardware.cpu_name(), hardware.cpu_flags(), hardware.usable_cores()]
    if device == "cuda":
        return [hardware.gpu_name(), hardware.cuda_driver_version()]
    from tpcnet.backends.webgpu import adapter

    with contextlib.suppress(UnavailableError):
        return [adapter()]
    return []


def require_hardware(backend: str, device: str) -> None:
    """A GPU that is only software serves a user who names its backend, and no one else."""
    if backend == "cuda" and is_interpreted():
        raise UnavailableError(
            "TRITON_INTERPRET is set, so the cuda backend would run on the CPU; unset it, "
            "or use --backend cuda to run it all the same"
        )
    if device != "gpu":
        return
    from tpcnet.backends.webgpu import adapter

    if adapter().is_software:
        raise UnavailableError(
            f"WebGPU finds only {adapter().name}, which runs on the CPU; install the GPU's driver, "
            "or use --backend webgpu to run it all the same"
        )
