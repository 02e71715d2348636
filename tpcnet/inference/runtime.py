"""A model on one backend at one precision, with each form of its graph loaded when first needed."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tpcnet.backends import Choice, GraphRunner, backend_named
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.core.pixels import Image, Runner, as_input, from_network
from tpcnet.core.sources import ModelSource
from tpcnet.errors import ModelError
from tpcnet.export.traced import graph_for
from tpcnet.graph import Graph, GraphInfo, load_graph
from tpcnet.graph.int8.ranges import ranges_for
from tpcnet.graph.interface import with_uint8_ends, without_ends

Form = Callable[[Graph], Graph]


class Model:
    """A model file, and what can be told about it or made from it."""

    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.engine = load_engine(source.path) if source.kind == "engine" else None
        self.info: GraphInfo | None = self.engine.info if self.engine else None
        if source.kind == "onnx":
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
        if self.engine is None:
            return graph_for(self.source)
        if (file := self.engine.graph_file(self.source.path)) is None:
            name = self.engine.description["built_from"]["file"]
            raise ModelError(f"{name}, from which it was built, is not beside {self.source.path}")
        return load_graph(file)

    @functools.cached_property
    def int8_graph(self) -> Graph:
        if self.graph.info.precision == "int8":
            return self.graph
        from tpcnet.graph.int8.quantise import quantise

        return quantise(self.graph, ranges_for(self.graph).layers)


class Runtime:
    def __init__(self, model: Model, choice: Choice, threads: int | None) -> None:
        self.model, self.choice, self._threads = model, choice, threads
        self._forms: dict[Form, GraphRunner] = {}
        as_stored = choice.backend == "torch" or model.engine
        self.runner: Runner = self._load(None if as_stored else self.graph)
        self.last_used = self.runner

    @property
    def graph(self) -> Graph:
        return self.model.int8_graph if self.choice.precision == "int8" else self.model.graph

    @property
    def bare_graph(self) -> Graph:
        """It takes padded floats, whatever the model takes."""
        return without_ends(self.graph) if self.graph.info.uint8 else self.graph

    def why_fixed(self) -> str | None:
        """Why the graph can take no other form, or None if it can."""
        if self.choice.backend == "torch":
            return "the torch backend runs no graph"
        try:
            info = self.model.graph.info
        except ModelError as error:
            return str(error)
        if info.form == "plain":
            return "its graph is the plain baseline"
        return "its graph is fixed at one size" if info.size else None

    def form(self, form: Form) -> GraphRunner:
        if isinstance(self.runner, GraphRunner) and (own := self.runner.in_form(form)):
            return own
        if form not in self._forms:
            self._forms[form] = self._load(form(self.bare_graph))
        runner = self.last_used = self._forms[form]
        if self.choice.device == "cpu":
            self._release_all_but(runner)
        return runner

    def submit(self, images: Image) -> Callable[[], Image]:
        """Starts on N×H×W×3. The result gives unclipped floats, or the bytes of a uint8 graph."""
        runner, takes_bytes = self.runner, self.model.takes_bytes
        converts = isinstance(runner, GraphRunner) and runner.converts_pixels
        if converts and images.dtype == np.uint8 and not (takes_bytes or self.why_fixed()):
            runner, takes_bytes = self.form(with_uint8_ends), True
        elif self.last_used is not runner and self.choice.device == "cpu":
            self._release_all_but(runner)
        self.last_used, batch = runner, as_input(images, takes_bytes)
        if isinstance(runner, GraphRunner):
            outputs = runner.submit(batch)
        else:
            outputs = functools.partial(list, [runner(batch)])
        if takes_bytes:
            return lambda: outputs()[0]
        return lambda: from_network(outputs()[0], *images.shape[1:3])

    def release(self) -> None:
        """Gives back all working memory. The next run takes it again."""
        self._release_all_but(None)

    def _load(self, graph: Graph | None) -> Any:
        backend = backend_named(self.choice.backend)
        return backend.load(self.model.source, graph, self.choice, self._threads)

    def _release_all_but(self, kept: Runner | None) -> None:
        """Each runner holds working memory of its own."""
        for runner in (self.runner, *self._forms.values()):
            if runner is not kept and hasattr(runner, "release"):
                runner.release()
