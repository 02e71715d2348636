"""TensorRT itself: which of its builds runs here, and what it reports."""

import functools
import importlib
import importlib.metadata
import logging
import re
from types import ModuleType
from typing import Any

from tpcnet.core.hardware import cuda_driver_version, gpu_problem
from tpcnet.errors import GpuError, GpuMemoryError, TPCNetError, UnavailableError, install_hint

log = logging.getLogger(__name__)

LIBRARIES = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt_rtx"}

_FIRST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA
_ACTIVATIONS = re.compile(r"Total Activation Memory: (\d+)")
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|insufficient (memory|workspace)", re.IGNORECASE)
_OF_THE_GPU = re.compile(r"cuda (runtime|driver|error|init)|driver version", re.IGNORECASE)


def import_library(library: str = "auto") -> ModuleType:
    """`auto` is TensorRT where it can build, which takes a GPU, and else TensorRT-RTX."""
    reasons = []
    for name in LIBRARIES if library == "auto" else [library]:
        if problem := _driver_problem(name):
            reasons.append(problem)
            continue
        try:
            trt = importlib.import_module(LIBRARIES[name])
        except ImportError as error:
            reasons.append(f"{name} cannot be imported ({error}); {install_hint(name)}")
            continue
        if name == "tensorrt" and (problem := gpu_problem()):
            reasons.append(f"tensorrt builds only on a GPU, and {problem}")
        elif name == "tensorrt" and int(trt.__version__.split(".")[0]) < 10:
            reasons.append(f"tensorrt {trt.__version__} is too old; install version 10 or 11")
        else:
            return trt
    raise UnavailableError("\n  ".join(["no TensorRT is usable here:", *reasons]))


def _driver_problem(name: str) -> str | None:
    """Only a wheel's name tells which CUDA it is for. A system's own TensorRT fits its driver."""
    if gpu_problem() or not (driver := cuda_driver_version()):
        return None
    needed = min((cuda for cuda in _FIRST_DRIVERS if _is_installed(f"{name}-cu{cuda}")), default=0)
    if driver[0] >= needed:
        return None
    other = f', or install ".[{name}-cu12]" in its place' if driver[0] == 12 else ""
    return (
        f"{name} is built for CUDA {needed}, and the NVIDIA driver runs CUDA {driver[0]}."
        f"{driver[1]} at most; update the driver to {_FIRST_DRIVERS[needed]} or later{other} "
        "(see docs/deployment.md)"
    )


def _is_installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


def start(trt: ModuleType, kind: str) -> Any:
    """A `Builder` or a `Runtime`."""
    logger = logger_of(trt)
    try:
        return getattr(trt, kind)(logger)
    except TypeError as error:  # how the bindings report that CUDA did not start
        causes = logger.take_errors()
        if _OUT_OF_MEMORY.search(causes):
            raise GpuMemoryError from error
        raise UnavailableError(
            f"{trt.__name__} {trt.__version__} does not start on this NVIDIA driver, which is "
            "most often too old for it; update the driver, or install the build for its CUDA "
            f"version (see docs/deployment.md)\n  TensorRT says: {causes}"
        ) from error


def failure(trt: ModuleType, kind: type[TPCNetError], message: str) -> TPCNetError:
    """Of `kind`, unless TensorRT's errors lay it on the GPU's memory or its driver."""
    causes = logger_of(trt).take_errors()
    if _OUT_OF_MEMORY.search(causes):
        return GpuMemoryError()
    if _OF_THE_GPU.search(causes):
        kind, message = (
            GpuError,
            "CUDA failed under TensorRT; see nvidia-smi, and update the driver",
        )
    return kind(f"{message}\n  TensorRT says: {causes}")


@functools.cache  # TensorRT keeps the first logger that it is given, for the life of the process
def logger_of(trt: Any) -> Any:
    """It collects `errors`, and `activations`: the bytes of each profile that is built."""

    class Collector(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)
            elif found := _ACTIVATIONS.search(message):  # without a GPU, nothing else tells
                self.activations.append(int(found[1]))

        def take_errors(self) -> str:
            causes = "\n".join(self.errors)
            self.errors.clear()
            return causes

    logger = Collector()
    logger.errors, logger.activations = [], []
    return logger
