"""Which backend, device and precision to use: what was asked for, or the fastest that is right."""

import contextlib
import importlib.metadata
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tpcnet.backends import BACKENDS, DEVICES, PLACES, PRECISIONS, Choice, backend_named
from tpcnet.core import hardware
from tpcnet.core.cache import Cached
from tpcnet.core.pixels import Runner
from tpcnet.core.sources import ModelSource
from tpcnet.errors import TPCNetError, UnavailableError
from tpcnet.export.traced import graph_for
from tpcnet.graph import GraphInfo
from tpcnet.graph.session import Evaluator
from tpcnet.inference.trial import Trial
from tpcnet.parity.probes import CHECK_BYTES_PER_PIXEL
from tpcnet.version import __version__

log = logging.getLogger(__name__)

Place = tuple[str, str]  # a backend and a device


@dataclass(frozen=True)
class Request:
    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    is_from_auto: bool = False  # `auto` named this backend, so the user has not vouched for it

    def __post_init__(self) -> None:
        for kind, value, known in (
            ("backend", self.backend, BACKENDS),
            ("device", self.device, DEVICES),
            ("precision", self.precision, PRECISIONS),
        ):
            if value not in ("auto", *known):
                raise TPCNetError(f"unknown {kind} {value!r}; use one of auto, {', '.join(known)}")
        if self.threads is not None and self.threads < 1:
            raise TPCNetError(f"threads must be 1 or more, not {self.threads}")


def choose(
    source: ModelSource, info: GraphInfo | None, request: Request, load: Callable[[Choice], Runner]
) -> Choice:
    """Tries the candidates once for a model and a machine, and remembers the winner.

    `info` is a graph's own. A graph that we did not ship is held against ONNX Runtime, even where
    there is only one candidate. So are INT8 on a CPU, and a GPU that `auto` considers.
    """
    remaining = _candidates(source, info, request)
    options = [next(remaining)]
    memo = Cached("choices", circumstances(source, request, _places(source, request)))
    # Those up to the winner are enough, which spares importing the runtimes after it.
    if isinstance(remembered := memo.read_json(), list):
        options += islice(remaining, len(remembered[1:]))
        if list(map(str, options)) == remembered:
            return options[-1]
    options += remaining
    runs_graph = any(option.backend != "torch" for option in options)
    on_gpu = any(option.device != "cpu" for option in options)
    depends_on_hardware = len(options) > 1 if on_gpu else request.precision == "int8"
    is_doubtful = not source.is_shipped or depends_on_hardware
    needs_judge = source.kind != "engine" and (request.is_from_auto or (runs_graph and is_doubtful))
    if len(options) == 1 and not needs_judge:
        return options[0]
    if len(options) == 1:
        log.info("checking %s on this model (a few seconds, once)", options[0])
    else:
        log.info("finding the fastest backend for this machine (a few seconds, once)")
    if needs_judge and not _judge_fits(info):
        log.warning("too little memory is free to hold %s against ONNX Runtime", source.path)
        return options[0] if len(options) == 1 else Trial(info, load).winner(options)
    trial = Trial(info, load, _judge(source) if needs_judge else None)
    winner = trial.winner(options)
    if not trial.was_disturbed:
        memo.write_json(list(map(str, options[: options.index(winner) + 1])))
    return winner


def circumstances(source: ModelSource, request: Request, places: list[Place]) -> list[object]:
    """All that could change how these places compare."""
    backends = [backend for backend, _ in places] + ["onnxruntime"]
    devices = {device for _, device in places}
    facts: list[object] = [source.digest(), request, __version__]
    facts += map(version_of, dict.fromkeys(backends))
    facts += hardware.cpu_name(), hardware.cpu_flags(), hardware.usable_cores()
    if "cuda" in devices:
        facts += hardware.gpu_name(), hardware.cuda_driver_version()
    if "gpu" in devices:
        with contextlib.suppress(UnavailableError):
            facts.append(_adapter())
    return facts


def _candidates(source: ModelSource, info: GraphInfo | None, request: Request) -> Iterator[Choice]:
    """What fits the request and runs here, likely fastest first. Raises if nothing does."""
    precision, reasons, found = request.precision, [], False
    for name, device in _places(source, request):
        if (name, device) == ("torch", "cpu") and found and request.backend == "auto":
            break  # slow to import and slow to run: a last resort
        try:
            offered = backend_named(name).precisions(device)
            if name == "webgpu" and (request.backend == "auto" or request.is_from_auto):
                _refuse_software_adapter()
        except UnavailableError as error:
            if request.is_from_auto:
                raise
            reasons.append(str(error))
            continue
        if info and (info.precision != "fp32" or source.kind == "engine"):
            offered = (info.precision,)  # it is built in
        elif precision == "auto":
            offered = tuple(each for each in offered if each != "int8")  # only when asked for
        for each in offered:
            if precision in ("auto", each):
                found = True
                yield Choice(name, device, each)
        reasons.append(f"{name} on {device} offers {' and '.join(offered)} for this model")
    if not found:
        wanted = "" if precision == "auto" else f" in {precision}"
        causes = "\n  ".join(dict.fromkeys(reasons))
        raise UnavailableError(f"cannot run {source.path.name}{wanted} as asked:\n  {causes}")


def _places(source: ModelSource, request: Request) -> list[Place]:
    backend, device = request.backend, request.device
    able = {"engine": ["tensorrt"], "onnx": [name for name in BACKENDS if name != "torch"]}
    names = able.get(source.kind, list(BACKENDS))
    if backend not in ("auto", *names):
        raise UnavailableError(f"{backend} cannot run {source.path}; use {' or '.join(names)}")
    devices = {"auto": DEVICES, "gpu": ("cuda", "gpu")}.get(device, (device,))
    fitting = [
        (name, place)
        for name, place in PLACES
        if name in names and backend in ("auto", name) and place in devices
    ]
    if not fitting:
        raise UnavailableError(
            f"{backend} does not run this model on {device}; leave out the device"
        )
    return fitting


def _adapter() -> Any:
    from tpcnet.backends.webgpu import adapter

    return adapter()


def _refuse_software_adapter() -> None:
    if (adapter := _adapter()).is_software:
        raise UnavailableError(
            f"WebGPU finds only {adapter.name}, which runs on the CPU; install the GPU's driver, "
            "or use --backend webgpu to run it all the same"
        )


def _judge(source: ModelSource) -> Runner:
    """Not the `onnxruntime` backend, which respells a graph and so could misread it too."""
    backend_named("onnxruntime").precisions("cpu")  # raises if it is missing
    return Evaluator(graph_for(source))


def _judge_fits(info: GraphInfo | None) -> bool:
    """A fixed graph can be tried only at its own size, however large."""
    size = info and info.size
    return not size or math.prod(size) * CHECK_BYTES_PER_PIXEL <= hardware.free_memory()


def version_of(backend: str) -> str:
    versions = []
    for name in backend_named(backend).DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(importlib.metadata.version(name))
    return ", ".join(versions) or "unknown"
