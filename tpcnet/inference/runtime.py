"""A model on one backend at one precision, with each form of its graph loaded when first needed."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tpcnet.backends import Choice, GraphRunner, backend_named
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.backends.tensorrt.profile import Profile
from tpcnet.core.pixels import Image, Runner, as_input, from_network
from tpcnet.core.sources import ModelSource
from tpcnet.errors import ImageError, ModelError
from tpcnet.export.traced import graph_for
from tpcnet.graph import Graph, GraphInfo, load_graph
from tpcnet.graph.int8.ranges import ranges_for
from tpcnet.graph.interface import with_uint8_ends, without_ends

Form = Callable[[Graph], Graph]


def _as_it_is(graph: Graph) -> Graph:
    return graph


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

    @property
    def takes_only_bytes(self) -> bool:
        """An engine for bytes does not, if one for floats can be built from its graph."""
        return self.model.takes_bytes and (not self.model.engine or bool(self.why_fixed()))

    def stored_profile(self, height: int, width: int, of_bytes: bool) -> Profile | None:
        """The profile of the engine file that takes such an image, if one does."""
        engine = self.model.engine
        if not engine or (engine.info.uint8 and not of_bytes and not self.takes_only_bytes):
            return None
        return engine.profile_for((height, width))

    def form(self, form: Form) -> GraphRunner:
        if isinstance(self.runner, GraphRunner) and (own := self.runner.in_form(form)):
            return own
        if form not in self._forms:
            # On the first runner's GPU, whichever one is current by now.
            with getattr(self.runner, "gpu", contextlib.nullcontext()):
                self._forms[form] = self._load(form(self.bare_graph))
        self._turn_to(self._forms[form])
        return self._forms[form]

    def runner_for(self, height: int, width: int, of_bytes: bool) -> tuple[Runner, bool]:
        """For whole images, and whether it takes bytes."""
        runner, takes_bytes = self.runner, self.model.takes_bytes
        if self.model.engine and not self.stored_profile(height, width, of_bytes):
            return self.form(with_uint8_ends if of_bytes else _as_it_is), of_bytes
        if self.model.engine and takes_bytes and not of_bytes:
            raise ImageError(
                f"{self.model.source.path} takes uint8 only, and no engine for deeper pixels can "
                f"be built: {self.why_fixed()}; build one from a graph exported without --uint8, "
                "with --keep-interface"
            )
        converts = isinstance(runner, GraphRunner) and runner.converts_pixels
        if converts and of_bytes and not (takes_bytes or self.why_fixed()):
            return self.form(with_uint8_ends), True
        self._turn_to(runner)
        return runner, takes_bytes

    def submit(self, images: Image) -> Callable[[], Image]:
        """Starts on N×H×W×3. The result gives unclipped floats, or the bytes of a uint8 graph."""
        _, height, width, _ = images.shape
        runner, takes_bytes = self.runner_for(height, width, images.dtype == np.uint8)
        batch = as_input(images, takes_bytes)
        if isinstance(runner, GraphRunner):
            outputs = runner.submit(batch)
        else:
            outputs = functools.partial(list, [runner(batch)])
        if takes_bytes:
            return lambda: outputs()[0]
        return lambda: from_network(outputs()[0], height, width)

    def release(self) -> None:
        """Gives back all working memory. The next run takes it again."""
        self._release_all_but(None)

    def _load(self, graph: Graph | None) -> Any:
        backend = backend_named(self.choice.backend)
        return backend.load(self.model.source, graph, self.choice, self._threads)

    def _turn_to(self, runner: Runner) -> None:
        if runner is not self.last_used:
            self._release_all_but(runner)
        self.last_used = runner

    def _release_all_but(self, kept: Runner | None) -> None:
        """Each runner holds working memory of its own."""
        for runner in (self.runner, *self._forms.values()):
            if runner is not kept and hasattr(runner, "release"):
                runner.release()
