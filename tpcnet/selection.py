"""Which backend, device and precision to use: what was asked for, or the fastest that is right."""

import contextlib
import importlib.metadata
import json
import logging
import math
from collections.abc import Callable
from dataclasses import asdict

from tpcnet import hardware
from tpcnet.backends import BACKENDS, DEVICES, PLACES, PRECISIONS, Choice, backend_named
from tpcnet.deploy.cache import graph_for
from tpcnet.deploy.graph import GraphInfo
from tpcnet.deploy.probes import CHECK_BYTES_PER_PIXEL
from tpcnet.deploy.session import Evaluator
from tpcnet.errors import TPCNetError, UnavailableError
from tpcnet.files import cache_dir, sha256, write_json
from tpcnet.pixels import Runner
from tpcnet.sources import ModelSource
from tpcnet.trial import Trial
from tpcnet.version import __version__

log = logging.getLogger(__name__)


def candidates(
    source: ModelSource, info: GraphInfo | None, backend: str, device: str, precision: str
) -> list[Choice]:
    """What fits the request and runs here, likely fastest first. `info` is a graph's own."""
    for kind, value, known in (
        ("backend", backend, BACKENDS),
        ("device", device, DEVICES),
        ("precision", precision, PRECISIONS),
    ):
        if value not in ("auto", *known):
            raise TPCNetError(f"unknown {kind} {value!r}; use one of auto, {', '.join(known)}")
    found: list[Choice] = []
    reasons = []
    for name, place in _places(source, backend, device):
        if (name, place) == ("torch", "cpu") and found and backend == "auto":
            break  # slow to import and slow to run: a last resort
        try:
            offered = backend_named(name).precisions(place)
        except UnavailableError as error:
            reasons.append(str(error))
            continue
        if info and (info.precision != "fp32" or source.kind == "engine"):
            offered = (info.precision,)  # it is built in
        elif precision == "auto":
            offered = tuple(each for each in offered if each != "int8")  # only when asked for
        found += [Choice(name, place, each) for each in offered if precision in ("auto", each)]
        reasons.append(f"{name} on {place} offers {' and '.join(offered)} for this model")
    if not found:
        wanted = "" if precision == "auto" else f" in {precision}"
        causes = "\n  ".join(dict.fromkeys(reasons))
        raise UnavailableError(f"cannot run {source.path.name}{wanted} as asked:\n  {causes}")
    return found


def _places(source: ModelSource, backend: str, device: str) -> list[tuple[str, str]]:
    able = {"engine": ["tensorrt"], "onnx": [name for name in BACKENDS if name != "torch"]}
    names = able.get(source.kind, list(BACKENDS))
    if backend not in ("auto", *names):
        raise UnavailableError(f"{backend} cannot run {source.path}; use {' or '.join(names)}")
    fitting = [
        (name, place)
        for name, place in PLACES
        if name in names and backend in ("auto", name) and device in ("auto", place)
    ]
    if not fitting:
        raise UnavailableError(
            f"{backend} does not run this model on {device}; leave out the device"
        )
    return fitting


def fastest_within_gate(
    source: ModelSource,
    info: GraphInfo | None,
    options: list[Choice],
    threads: int | None,
    load: Callable[[Choice], Runner],
) -> Choice:
    """Tries the options once for a model and a machine, and remembers the winner.

    A graph that we did not ship is held against ONNX Runtime, even where there is only one option.
    """
    runs_graph = source.kind != "engine" and any(option.backend != "torch" for option in options)
    needs_judge = runs_graph and not source.is_shipped
    if len(options) == 1 and not needs_judge:
        return options[0]
    backends = [option.backend for option in options] + ["onnxruntime"] * needs_judge
    versions = [__version__, *map(version_of, backends)]
    cpu = [hardware.cpu_name(), hardware.cpu_flags(), hardware.usable_cores(), threads]
    question = [source.digest(), options, versions, cpu, hardware.gpu_name()]
    path = cache_dir() / "choices" / f"{sha256(repr(question).encode())[:32]}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        if (remembered := Choice(**json.loads(path.read_text()))) in options:
            return remembered
    if len(options) == 1:
        log.info("checking %s on this model (a few seconds, once)", options[0])
    else:
        log.info("finding the fastest backend for this machine (a few seconds, once)")
    if needs_judge and not _judge_fits(info):
        log.warning("too little memory is free to hold %s against ONNX Runtime", source.path)
        return options[0] if len(options) == 1 else Trial(info, load).winner(options)
    winner = Trial(info, load, _judge(source) if needs_judge else None).winner(options)
    with contextlib.suppress(OSError):  # a read-only cache costs time, nothing more
        write_json(path, asdict(winner))
    return winner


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
