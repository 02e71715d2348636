"""Building a TensorRT engine: one strongly typed path for TensorRT 10, 11 and RTX."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from tpcnet.backends.tensorrt.engine_file import SIDECAR_FORMAT, Engine, describe_profiles
from tpcnet.backends.tensorrt.library import failure, logger_of, start
from tpcnet.backends.tensorrt.lowering import without_fp32_matmul
from tpcnet.backends.tensorrt.profile import Profile
from tpcnet.backends.tensorrt.target import Target, is_rtx
from tpcnet.core.cache import Cached
from tpcnet.core.config import SIDE_MULTIPLE
from tpcnet.core.files import sha256
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.graph import INPUT, Graph

OnProgress = Callable[[str, int, int], None]  # the phase, steps done, steps in all

_ONE_BUILD = threading.Lock()  # the logger, which tells the memory, is the process's


def build_engine(
    trt: ModuleType,
    graph: Graph,
    profiles: Sequence[Profile],
    target: Target,
    source: Path,
    on_progress: OnProgress = lambda *_: None,
) -> Engine:
    """`graph` comes from `lowering.for_engine`, for the same target."""
    if target.is_turing:
        graph, profiles = _for_turing(graph, profiles, source)
    with _ONE_BUILD:
        logger = logger_of(trt)
        logger.errors.clear()
        logger.activations.clear()
        builder = start(trt, "Builder")
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        content = graph.to_bytes()
        if not parser.parse(content):
            found = [str(parser.get_error(index)) for index in range(parser.num_errors)]
            heading = f"TensorRT cannot parse {source}; export it again:"
            raise ModelError("\n".join([heading, *found, logger.take_errors()]))

        config = _config(trt, builder, graph, profiles, target)
        config.progress_monitor = monitor = _monitor(trt, on_progress)
        # TensorRT-RTX times nothing, and NVIDIA says to give it no such cache.
        with contextlib.nullcontext() if is_rtx(trt) else _keeping_timings(trt, config, target):
            plan = builder.build_serialized_network(network, config)
        if monitor.interrupted:
            raise KeyboardInterrupt
        if plan is None:
            message = f"TensorRT could not build {source} for {target.name}; use another backend"
            raise failure(trt, ModelError, message)
        if len(logger.activations) == len(profiles):
            measured = zip(profiles, logger.activations, strict=True)
            profiles = [replace(each, activation_bytes=size) for each, size in measured]
    return Engine(bytes(plan), describe(trt, bytes(plan), graph, profiles, source, target.name))


def describe(
    trt: ModuleType, plan: bytes, graph: Graph, profiles: Sequence[Profile], source: Path, gpu: str
) -> dict[str, Any]:
    return {
        "format_version": SIDECAR_FORMAT,
        "plan_sha256": sha256(plan),
        "built_from": {"file": source.name, "sha256": sha256(source.read_bytes())},
        "built_for": {"library": trt.__name__, "version": trt.__version__, "gpu": gpu},
        "graph": asdict(graph.info),
    } | describe_profiles(profiles, graph.interleaved)


def _config(
    trt: ModuleType, builder: Any, graph: Graph, profiles: Sequence[Profile], target: Target
) -> Any:
    config = builder.create_builder_config()
    config.max_aux_streams = 0  # branches that run side by side take up to twice the memory
    if graph.info.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # it has FP16's precision, and would miss the gate
    if graph.info.precision == "int8":
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # `verify` counts its layers
    for profile in [] if graph.info.size else profiles:
        bounds = builder.create_optimization_profile()
        bounds.set_shape(INPUT, *profile.shapes(graph.interleaved))
        config.add_optimization_profile(bounds)
    if not is_rtx(trt):
        return config
    # Or it may allocate as it runs, which cannot be captured. It can size the memory for a range
    # only where the graph is unflattened.
    if graph.info.form == "simplified" or all(each.is_one_size for each in profiles):
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if target.capabilities:
        config.num_compute_capabilities = len(target.capabilities)
    for index, name in enumerate(target.capabilities):
        if not config.set_compute_capability(getattr(trt.ComputeCapability, name), index):
            message = f"TensorRT-RTX does not build for {target.name}; install [tensorrt] instead"
            raise failure(trt, UnavailableError, message)
    return config


def _for_turing(
    graph: Graph, profiles: Sequence[Profile], source: Path
) -> tuple[Graph, list[Profile]]:
    """At one fixed size, the builder stores whole maps for Turing: over 20 GB of them at 1080p."""
    if graph.info.size:
        raise UnavailableError(
            f"{source} is fixed at one size, which TensorRT-RTX cannot build for SM 75 in any "
            "reasonable memory; export it without --size"
        )

    def as_range(profile: Profile) -> Profile:
        height, width = (max(1, side - SIDE_MULTIPLE) for side in profile.smallest)
        return replace(profile, smallest=(height, width)) if profile.is_one_size else profile

    return without_fp32_matmul(graph), list(map(as_range, profiles))


@contextlib.contextmanager
def _keeping_timings(trt: ModuleType, config: Any, target: Target) -> Iterator[None]:
    cached = Cached("timings", trt.__version__, target.name)
    timings = config.create_timing_cache(cached.read() or b"")
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")  # one that is refused only loses time
        config.set_timing_cache(timings, False)
    yield
    if (learned := timings and timings.serialize()) is not None:
        cached.write(bytes(learned))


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
