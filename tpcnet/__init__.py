"""Turn dark photos into well-lit ones, fast."""

import importlib
from typing import TYPE_CHECKING

from tpcnet.core.privacy import disable_onnxruntime_telemetry
from tpcnet.errors import (
    GpuError,
    ImageError,
    ModelError,
    ParityError,
    TPCNetError,
    UnavailableError,
)
from tpcnet.inference.enhancer import Enhancer, Stream
from tpcnet.version import __version__

# Each is imported when it is first used, so that a program that only enhances starts quickly.
# None may be named like a module of this package, which would replace it once that was imported.
_DEFERRED = {
    "bench.benchmark": ("benchmark", "BenchmarkResult"),
    "evaluation.evaluate": ("evaluate", "EvaluationResult"),
    "training.progress": ("TrainingResult",),
    "training.train": ("train",),
    "workflows.build": ("build_engine", "EngineResult"),
    "workflows.build_library": ("build_library", "LibraryResult"),
    "workflows.export": ("export_onnx", "ExportResult"),
    "workflows.verify": ("verify", "VerificationResult"),
}

if TYPE_CHECKING:
    from tpcnet.bench.benchmark import BenchmarkResult, benchmark
    from tpcnet.evaluation.evaluate import EvaluationResult, evaluate
    from tpcnet.training.progress import TrainingResult
    from tpcnet.training.train import train
    from tpcnet.workflows.build import EngineResult, build_engine
    from tpcnet.workflows.build_library import LibraryResult, build_library
    from tpcnet.workflows.export import ExportResult, export_onnx
    from tpcnet.workflows.verify import VerificationResult, verify
else:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _DEFERRED.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "BenchmarkResult",
    "EngineResult",
    "Enhancer",
    "EvaluationResult",
    "ExportResult",
    "GpuError",
    "ImageError",
    "LibraryResult",
    "ModelError",
    "ParityError",
    "Stream",
    "TPCNetError",
    "TrainingResult",
    "UnavailableError",
    "VerificationResult",
    "__version__",
    "benchmark",
    "build_engine",
    "build_library",
    "evaluate",
    "export_onnx",
    "train",
    "verify",
]

disable_onnxruntime_telemetry()
