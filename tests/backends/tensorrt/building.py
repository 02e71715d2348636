"""Real engines, for tests that only need to see that a graph builds."""

from tpcnet.backends.tensorrt.builder import build_engine
from tpcnet.backends.tensorrt.library import import_library
from tpcnet.backends.tensorrt.lowering import for_engine
from tpcnet.backends.tensorrt.profile import default_profiles
from tpcnet.backends.tensorrt.target import target_for
from tpcnet.core.sources import DEFAULT_GRAPH


def real_engine(graph, precision, capabilities=(), on_progress=lambda *_: None, rewrite=None):
    """For 1080p and below, or for the graph's own size."""
    trt = import_library()
    target = target_for(trt, capabilities)
    lowered, profiles = for_engine(graph, precision, target), default_profiles(graph.info)[:1]
    lowered = rewrite(lowered) if rewrite else lowered
    return build_engine(trt, lowered, profiles, target, DEFAULT_GRAPH, on_progress)
