"""The graph for any model source. Tracing takes about a minute, so each is traced once."""

import contextlib
import logging
import pickle
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tpcnet.core.cache import Cached
from tpcnet.core.files import sha256
from tpcnet.core.hardware import usable_cores
from tpcnet.core.sources import DEFAULT_GRAPH, ModelSource
from tpcnet.errors import require_export_tools
from tpcnet.graph import Graph, load_graph, parse_graph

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
    return parse_graph(
        _cached(source, plain).read_or_make(lambda: _trace(source, plain)), source.path
    )


def _trace(source: ModelSource, plain: bool) -> bytes:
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
    return graph.to_bytes()


@contextlib.contextmanager
def tracing_plain_meanwhile(source: ModelSource) -> Iterator[None]:
    """A trace uses one core, so a second fills the cache. If it fails, `traced` will say why."""
    if usable_cores() < 2 or _cached(source, plain=True).path.exists():
        yield
        return
    command = [sys.executable, "-P", "-c", _TRACE_PLAIN, pickle.dumps(source).hex()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            yield
        except BaseException:
            child.kill()
            raise


def _cached(source: ModelSource, plain: bool) -> Cached:
    code = [file.read_bytes() for glob in _SHAPES_THE_GRAPH for file in sorted(_PACKAGE.glob(glob))]
    return Cached("graphs", sha256(b"".join(code)), source.digest(), plain)
