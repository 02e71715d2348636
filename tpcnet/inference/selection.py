"""Which backend, device and precision to use: what was asked for, or the fastest that is right."""

import functools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tpcnet.backends import (
    BACKENDS,
    DEVICES,
    PLACES,
    PRECISIONS,
    Choice,
    backends_for,
    devices_meant_by,
)
from tpcnet.backends.devices import facts_about, require_hardware
from tpcnet.backends.model import Model
from tpcnet.core import hardware
from tpcnet.core.cache import Cached
from tpcnet.core.pixels import RunBatch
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
            ("backend", self.backend, tuple(BACKENDS)),
            ("device", self.device, DEVICES),
            ("precision", self.precision, PRECISIONS),
        ):
            if value not in ("auto", *known):
                raise TPCNetError(f"unknown {kind} {value!r}; use one of auto, {', '.join(known)}")
        if self.threads is not None and self.threads < 1:
            raise TPCNetError(f"threads must be 1 or more, not {self.threads}")


def choose(model: Model, request: Request) -> Choice:
    """Tries the candidates once for a model and a machine, and remembers the winner.

    A graph that we did not ship is held against ONNX Runtime, even where there is only one
    candidate. So are INT8 on a CPU, and a GPU that `auto` considers.
    """
    source, info = model.source, model.info
    load = functools.partial(Choice.load, model=model, threads=request.threads)
    remaining = _candidates(model, request)
    options = [next(remaining)]
    memo = Cached("choices", circumstances(source, request, _places(source, request)))
    # Those up to the winner are enough, which spares importing the runtimes after it.
    if isinstance(remembered := memo.read_json(), list):
        options += islice(remaining, len(remembered[1:]))
        if list(map(str, options)) == remembered:
            return options[-1]
    options += remaining
    runs_graph = any(BACKENDS[option.backend].runs_graphs for option in options)
    on_gpu = any(option.device != "cpu" for option in options)
    depends_on_hardware = len(options) > 1 if on_gpu else request.precision == "int8"
    is_doubtful = not source.is_shipped or depends_on_hardware
    needs_judge = not source.is_built and (request.is_from_auto or (runs_graph and is_doubtful))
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
    devices = [device for _, device in places] + ["cpu"]
    facts: list[object] = [source.digest(), request, __version__]
    facts += (BACKENDS[name].version() for name in dict.fromkeys(backends))
    return facts + list(map(facts_about, dict.fromkeys(devices)))


def _candidates(model: Model, request: Request) -> Iterator[Choice]:
    """What fits the request and runs here, likely fastest first. Raises if nothing does."""
    source, info = model.source, model.info
    precision, reasons, found = request.precision, [], False
    for name, device in _places(source, request):
        is_last_resort = device == "cpu" and BACKENDS[name].is_last_resort_on_cpu
        if is_last_resort and found and request.backend == "auto":
            continue
        try:
            offered = BACKENDS[name].precisions(device)
            if request.backend == "auto" or request.is_from_auto:
                require_hardware(name, device)
        except UnavailableError as error:
            if request.is_from_auto:
                raise
            reasons.append(str(error))
            continue
        if info and (info.precision != "fp32" or source.kind == "engine"):
            offered = (info.precision,)  # it is built in
        elif model.library:
            offered = tuple(each for each in offered if each in model.library.precisions)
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
    names = backends_for(source.kind)
    if backend not in ("auto", *names):
        raise UnavailableError(f"{backend} cannot run {source.path}; use {' or '.join(names)}")
    devices = devices_meant_by(device)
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


def _judge(source: ModelSource) -> RunBatch:
    """Not the `onnxruntime` backend, which respells a graph and so could misread it too."""
    BACKENDS["onnxruntime"].precisions("cpu")  # raises if it is missing
    return Evaluator(graph_for(source))


def _judge_fits(info: GraphInfo | None) -> bool:
    """A fixed graph can be tried only at its own size, however large."""
    size = info and info.size
    return not size or math.prod(size) * CHECK_BYTES_PER_PIXEL <= hardware.free_memory()
