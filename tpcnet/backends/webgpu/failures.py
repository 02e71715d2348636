"""The provider's failures, which differ only in their words, as errors that name a remedy."""

import logging
import re

from tpcnet.backends.webgpu.adapters import adapter
from tpcnet.errors import GpuError, GpuMemoryError, TPCNetError

log = logging.getLogger(__name__)

# A failed allocation gives an invalid buffer, and is reported only when that is used.
_OUT_OF_MEMORY = re.compile(r"out.of.(\w+.)?memory|Invalid Buffer|bad.alloc", re.IGNORECASE)
_LOST = re.compile(r"device\W+(is |was )?lost|DEVICE_(LOST|REMOVED|HUNG)", re.IGNORECASE)


def explained(error: Exception) -> GpuError | None:
    """None for an error that is clear already, and is no fault of the device."""
    log.debug("the WebGPU provider failed: %s", str(error))
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return GpuMemoryError()
    if _LOST.search(str(error)):
        return GpuError(
            f"WebGPU lost {adapter().name}, as when its driver restarts or a run takes too long; "
            "try again, lower --max-memory so that each run is shorter, or use --device cpu"
        )
    if isinstance(error, TPCNetError):
        return None
    return GpuError(
        f"WebGPU failed on {adapter().name}; run tpcnet check, or use --device cpu. "
        f"It says: {error}"
    )
