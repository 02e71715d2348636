"""Turn dark photos into well-lit ones, fast."""

from tpcnet.core.privacy import disable_onnxruntime_telemetry
from tpcnet.errors import (
    GpuError,
    ImageError,
    ModelError,
    ParityError,
    TPCNetError,
    UnavailableError,
)
from tpcnet.inference.enhancer import Enhancer
from tpcnet.version import __version__

__all__ = [
    "Enhancer",
    "GpuError",
    "ImageError",
    "ModelError",
    "ParityError",
    "TPCNetError",
    "UnavailableError",
    "__version__",
]

disable_onnxruntime_telemetry()
