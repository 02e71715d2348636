"""The one runner for runtimes that take ONNX. It rewrites the graph for each task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from tpcnet.backends import Choice
from tpcnet.backends.contract import LastRun, Pending, Runner, Task, finished
from tpcnet.backends.model import Model
from tpcnet.core.pixels import Array
from tpcnet.graph import Graph
from tpcnet.graph.grid import for_tiles
from tpcnet.graph.interface import with_float_ends, with_uint8_ends, without_ends
from tpcnet.graph.lifting import lift
from tpcnet.graph.statistics import Parts, measuring, measuring_first_scale, parts_of

_WITH_ENDS = {Task.ENHANCE_BYTES: with_uint8_ends, Task.ENHANCE_FLOATS: with_float_ends}
_WITH_STATISTICS = {
    Task.MEASURE: measuring,
    Task.MEASURE_FIRST_SCALE: measuring_first_scale,
    Task.TILE: for_tiles,
}


class Session(ABC):
    """One graph, loaded in a runtime. This is all that such a backend has to write."""

    converts_pixels = False  # as in `Runner`

    @abstractmethod
    def run(self, *inputs: Array) -> list[Array]:
        """The image comes first. The outputs are new arrays."""

    @abstractmethod
    def release(self) -> None: ...

    def submit(self, *inputs: Array) -> Pending:
        return finished(self.run(*inputs))

    def largest_batch(self, height: int, width: int) -> int | None:
        return None

    def last_run(self) -> LastRun:
        return LastRun()

    def layers_in_int8(self) -> int | None:
        return None


Opened = TypeVar("Opened", bound=Session)


class OnnxRunner(Runner, Generic[Opened]):
    """A task's session is opened when first needed. Only the last one used holds memory."""

    def __init__(
        self,
        model: Model,
        choice: Choice,
        open_session: Callable[[Graph], Opened],
        lower: Callable[[Graph], Graph] = lambda graph: graph,
        first: Opened | None = None,
    ) -> None:
        """`lower` changes the graph before any task does, while it can still be lifted.

        `first` is a session that was built beforehand. By default it is for the stored task.
        """
        super().__init__(model, choice)
        self._open_session, self._sessions = open_session, dict[Task, Opened]()
        self._lower = lower
        self._first = self.last_used = first or self._session_for(self.stored_task)
        self.converts_pixels = self._first.converts_pixels

    def _submit(self, task: Task, *inputs: Array) -> Pending:
        return self._turn_to(self._session_for(task)).submit(*inputs)

    def release(self) -> None:
        self.last_used.release()

    def statistics_parts(self) -> Parts:
        return parts_of(lift(self.model.graph))

    def largest_batch(self, task: Task, height: int, width: int) -> int | None:
        return self._first.largest_batch(height, width)

    def last_run(self) -> LastRun:
        return self.last_used.last_run()

    def layers_in_int8(self) -> int | None:
        return self.last_used.layers_in_int8()

    def graph_for(self, task: Task) -> Graph:
        graph = self.model.graph_in(self.choice.precision)
        if graph.info.uint8:
            if task is Task.ENHANCE_BYTES:
                return self._lower(graph)
            graph = without_ends(graph)
        lowered = self._lower(graph)
        if task in _WITH_STATISTICS:
            return _WITH_STATISTICS[task](lowered, lift(graph))
        return _WITH_ENDS[task](lowered) if task in _WITH_ENDS else lowered

    def _session_for(self, task: Task) -> Opened:
        if task not in self._sessions:
            self._sessions[task] = self._open_session(self.graph_for(task))
        return self._sessions[task]

    def _turn_to(self, session: Opened) -> Opened:
        if session is not self.last_used:
            self.last_used.release()
            self.last_used = session
        return session
