"""The model that a backend is asked to run."""

import functools

from tpcnet.backends.llvm.library_file import read_library
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.core.sources import ModelSource
from tpcnet.errors import ModelError
from tpcnet.export.traced import graph_for
from tpcnet.graph import Graph, GraphInfo, load_graph
from tpcnet.graph.int8.ranges import ranges_for


class Model:
    """A model file, and what can be told about it or made from it."""

    def __init__(self, source: ModelSource, graph: Graph | None = None) -> None:
        """`graph`, which was made from that file, runs in its place."""
        self.source, self._graph = source, graph
        self.engine = load_engine(source.path) if source.kind == "engine" else None
        self.info: GraphInfo | None = self.engine.info if self.engine else None
        self.library = read_library(source.path) if source.kind == "library" else None
        if self.library:
            self.info = self.library.description.graph
        if graph or source.kind == "onnx":
            self.info = self.graph.info

    @property
    def takes_bytes(self) -> bool:
        return bool(self.info and self.info.uint8)

    @property
    def runs_in_fp32(self) -> bool:
        """False where a lower precision is built in."""
        return self.info is None or self.info.precision == "fp32"

    @functools.cached_property
    def graph(self) -> Graph:
        if self.library:
            raise ModelError(f"{self.source.path} holds compiled code, and no graph")
        if self.engine is None:
            return self._graph or graph_for(self.source)
        if (file := self.engine.graph_file(self.source.path)) is None:
            name = self.engine.description["built_from"]["file"]
            raise ModelError(f"{name}, from which it was built, is not beside {self.source.path}")
        return load_graph(file)

    @functools.cached_property
    def _int8_graph(self) -> Graph:
        if self.graph.info.precision == "int8":
            return self.graph
        from tpcnet.graph.int8.quantise import quantise

        return quantise(self.graph, ranges_for(self.graph).layers)

    def graph_in(self, precision: str) -> Graph:
        """INT8 is written into a graph. Any other precision is its runtime's work."""
        return self._int8_graph if precision == "int8" else self.graph

    def why_rigid(self) -> str | None:
        """Why its graph cannot be rewritten for another task, or None if it can."""
        try:
            info = self.library.description.graph if self.library else self.graph.info
        except ModelError as error:
            return str(error)
        if info.form == "plain":
            return "its graph is the plain baseline"
        return "its graph is fixed at one size" if info.size else None
