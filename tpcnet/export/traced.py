"""The graph for any model source. Tracing takes half a minute, so each is traced once."""

import contextlib
import logging
import pickle
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tpcnet.core.files import cache_dir, sha256
from tpcnet.core.hardware import usable_cores
from tpcnet.core.sources import DEFAULT_GRAPH, ModelSource
from tpcnet.errors import ModelError, require_export_tools
from tpcnet.graph import Graph, load_graph

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
_SHAPES_THE_GRAPH = ("model/*.py", "export/rewrites/*.py", "export/trace.py", "core/config.py")
_TRACE_PLAIN = (
    "import pickle, sys; from tpcnet.export.traced import traced; "
    "traced(pickle.loads(bytes.fromhex(sys.argv[1])), plain=True)"
)


def graph_for(source: ModelSource) -> Graph:
    if source.is_checkpoint:
        return load_graph(DEFAULT_GRAPH) if source.is_default else traced(source)
    return load_graph(source.path)


def traced(source: ModelSource, plain: bool = False) -> Graph:
    """The FP32 graph of a checkpoint, checked against it."""
    path = _cached_at(source, plain)
    with contextlib.suppress(OSError, ModelError):
        return load_graph(path)

    require_export_tools(f"turning {source.path.name} into a graph")
    from tpcnet.export.trace import trace
    from tpcnet.model.checkpoint import load_source
    from tpcnet.parity.probes import standard_cases
    from tpcnet.parity.reference import require_parity

    reference = load_source(source)
    form = "plain" if plain else "simplified"
    log.info("tracing the %s graph of %s (about a minute, once)", form, source.path.name)
    graph = trace(reference, plain)
    require_parity(graph, reference, standard_cases(None, full_hd=False))
    with contextlib.suppress(OSError):  # a read-only cache costs time, nothing more
        graph.save(path)
    return graph


@contextlib.contextmanager
def tracing_plain_meanwhile(source: ModelSource) -> Iterator[None]:
    """A trace uses one core, so a second fills the cache. If it fails, `traced` will say why."""
    if usable_cores() < 2 or _cached_at(source, plain=True).exists():
        yield
        return
    command = [sys.executable, "-P", "-c", _TRACE_PLAIN, pickle.dumps(source).hex()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            yield
        except BaseException:
            child.kill()
            raise


def _cached_at(source: ModelSource, plain: bool) -> Path:
    code = [file.read_bytes() for glob in _SHAPES_THE_GRAPH for file in sorted(_PACKAGE.glob(glob))]
    key = sha256(b"".join([*code, f"{source.digest()} {plain}".encode()]))
    return cache_dir() / "graphs" / f"{key[:32]}.onnx"
