"""Building a TensorRT engine: one strongly typed path for TensorRT 10, 11 and RTX."""

import contextlib
import functools
import importlib
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from tpcnet.backends.tensorrt.engine_file import SIDECAR_FORMAT, Engine
from tpcnet.backends.tensorrt.profile import Profile
from tpcnet.core.files import cache_dir, sha256, write_atomically
from tpcnet.core.hardware import gpu_name, gpu_problem
from tpcnet.errors import ModelError, UnavailableError, install_hint
from tpcnet.graph import INPUT, Graph

log = logging.getLogger(__name__)

LIBRARIES = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt_rtx"}

OnProgress = Callable[[str, int, int], None]  # the phase, steps done, steps in all


def import_library(library: str = "auto") -> ModuleType:
    """`auto` is TensorRT where it can build, which takes a GPU, and else TensorRT-RTX."""
    reasons = []
    for name in LIBRARIES if library == "auto" else [library]:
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


def build_engine(
    trt: ModuleType,
    graph: Graph,
    profile: Profile,
    source: Path,
    on_progress: OnProgress = lambda *_: None,
) -> Engine:
    logger = logger_of(trt)
    errors = logger.errors
    errors.clear()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    content = graph.to_bytes()
    if not parser.parse(content):
        found = [str(parser.get_error(index)) for index in range(parser.num_errors)]
        raise ModelError(
            "\n".join([f"TensorRT cannot parse {source}; export it again:", *found, *errors])
        )

    config = builder.create_builder_config()
    if graph.info.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # it has FP16's precision, and would miss the gate
    if graph.info.precision == "int8":
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # `verify` counts its layers
    if graph.info.size is None:
        bounds = builder.create_optimization_profile()
        bounds.set_shape(INPUT, *profile.shapes(graph.interleaved))
        config.add_optimization_profile(bounds)

    rtx = trt.__name__ == "tensorrt_rtx"
    target = _rtx_target(trt, config) if rtx else gpu_name()
    timings = (
        cache_dir() / "timings" / sha256(f"{trt.__name__} {trt.__version__} {target}".encode())[:32]
    )
    timing_cache = config.create_timing_cache(timings.read_bytes() if timings.exists() else b"")
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):
        timing_cache = config.create_timing_cache(b"")  # a damaged one only loses time
        config.set_timing_cache(timing_cache, False)
    config.progress_monitor = monitor = _monitor(trt, on_progress)

    plan = builder.build_serialized_network(network, config)
    if monitor.interrupted:
        raise KeyboardInterrupt
    if plan is None:
        advice = "if it ran out of memory, lower --max-size or --max-batch"
        raise ModelError("\n".join([f"TensorRT could not build {source}; {advice}:", *errors]))
    if (learned := timing_cache and timing_cache.serialize()) is not None:
        with contextlib.suppress(OSError):
            write_atomically(timings, bytes(learned))

    return Engine(bytes(plan), describe(trt, bytes(plan), graph, profile, source, target))


def describe(
    trt: ModuleType, plan: bytes, graph: Graph, profile: Profile, source: Path, gpu: str
) -> dict[str, Any]:
    shapes = profile.shapes(graph.interleaved)
    return {
        "format_version": SIDECAR_FORMAT,
        "plan_sha256": sha256(plan),
        "built_from": {"file": source.name, "sha256": sha256(source.read_bytes())},
        "built_for": {"library": trt.__name__, "version": trt.__version__, "gpu": gpu},
        "graph": asdict(graph.info),
        "input_shapes": dict(zip(("min", "opt", "max"), shapes, strict=True)),
    }


def _rtx_target(trt: ModuleType, config: Any) -> str:
    """TensorRT-RTX builds ahead of time for every RTX GPU, or for the one that is here."""
    if gpu_problem():
        return "any RTX GPU (Ampere or later)"
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    return gpu_name()


@functools.cache  # TensorRT keeps the first logger that it is given, for the life of the process
def logger_of(trt: Any) -> Any:
    """Its `errors` collects what TensorRT reports."""

    class Collector(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)

    logger = Collector()
    logger.errors = []
    return logger


def _monitor(trt: Any, on_progress: OnProgress) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        interrupted = False

        def phase_start(self, phase: str, _parent: str | None, steps: int) -> None:
            totals[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                on_progress(phase, step + 1, totals[phase])
            except KeyboardInterrupt:  # an exception cannot cross TensorRT's own code
                self.interrupted = True
            return not self.interrupted

        def phase_finish(self, phase: str) -> None:
            totals.pop(phase, None)

    totals: dict[str, int] = {}
    return Monitor()
