"""Which engine does a task: the one in the model's file, or one that is built from its graph."""

from types import ModuleType

from tpcnet.backends import Choice
from tpcnet.backends.adapter import OnnxRunner
from tpcnet.backends.contract import Memory, Pending, Task
from tpcnet.backends.model import Model
from tpcnet.backends.nvidia.driver import Context
from tpcnet.backends.tensorrt.engines import BuiltOnDemand, EngineSession, FromFile
from tpcnet.backends.tensorrt.lowering import for_engine
from tpcnet.backends.tensorrt.profile import Profile
from tpcnet.backends.tensorrt.target import target_for
from tpcnet.core.pixels import Array
from tpcnet.errors import ImageError
from tpcnet.graph.interface import input_shape, size_in

_BUFFER_BYTES = 72  # for each pixel: floats in and out, for the engine and two frames


class TensorRtRunner(OnnxRunner[EngineSession]):
    runs_ahead = True
    gpu: Context

    def __init__(self, trt: ModuleType, model: Model, choice: Choice) -> None:
        self.gpu = gpu = Context()
        path = model.source.path
        with gpu:
            target = target_for(trt)
        super().__init__(
            model,
            choice,
            lambda graph: BuiltOnDemand(trt, gpu, graph, choice.precision, path),
            lambda graph: for_engine(graph, choice.precision, target),
            FromFile(trt, gpu, model.engine, path) if model.engine else None,
        )

    @property
    def takes_only_bytes(self) -> bool:
        """An engine for bytes does not, if one for floats can be built from its graph."""
        return self.model.takes_bytes and (not self.model.engine or bool(self.why_rigid()))

    def task_for(self, height: int, width: int, of_bytes: bool) -> Task:
        task, path = super().task_for(height, width, of_bytes), self.model.source.path
        if not (engine := self.model.engine):
            return task
        is_too_deep = self.model.takes_bytes and not of_bytes
        if self._stored_profile(task, height, width) and not is_too_deep:
            return task
        if not (reason := self.why_rigid()):
            return Task.ENHANCE_BYTES if of_bytes else Task.ENHANCE
        if is_too_deep:
            raise ImageError(
                f"{path} takes uint8 only, and no engine for deeper pixels can be built: {reason}; "
                "build one from a graph exported without --uint8, with --keep-interface"
            )
        smallest = engine.profiles[0].smallest
        bound = "min" if height < smallest[0] or width < smallest[1] else "max"
        raise ImageError(
            f"{path} serves {engine.sizes}. {height}x{width} is outside that, and no other engine "
            f"can be built: {reason}; build it again with --{bound}-size {height}x{width}"
        )

    def _submit(self, task: Task, *inputs: Array) -> Pending:
        return self._engine_for(task, inputs[0].shape).submit(*inputs)

    def enqueue(
        self, task: Task, shape: tuple[int, ...], source: int, target: int, stream: int
    ) -> None:
        self._engine_for(task, shape).enqueue(shape, source, target, stream)

    def memory_for(self, task: Task, count: int, height: int, width: int) -> Memory | None:
        buffers = count * height * width * _BUFFER_BYTES
        if not (profile := self._stored_profile(task, height, width)):
            return Memory(self._first.engine_bytes(count, height, width), buffers)
        if profile.activation_bytes:  # a version 1 sidecar does not record them
            return Memory(profile.activation_bytes, buffers, is_preset=True)
        return None

    def free_memory(self) -> int:
        return self.gpu.free_memory()

    def largest_batch(self, task: Task, height: int, width: int) -> int | None:
        profile = self._stored_profile(task, height, width)
        return profile.max_batch if profile else None

    def _stored_profile(self, task: Task, height: int, width: int) -> Profile | None:
        """The profile of the engine file that serves this, if one does."""
        if not self.model.engine or task is not self.stored_task:
            return None
        interleaved = self.model.takes_bytes
        fed = input_shape(interleaved, 1, (height, width))  # so padded sizes give the same answer
        for profile in self.model.engine.profiles:
            smallest, _, largest = profile.shapes(interleaved)
            if all(low <= at <= high for low, at, high in zip(smallest, fed, largest, strict=True)):
                return profile
        return None

    def _engine_for(self, task: Task, shape: tuple[int, ...]) -> EngineSession:
        is_stored = self._stored_profile(task, *size_in(self.model.takes_bytes, shape))
        return self._turn_to(self._first if is_stored else self._session_for(task))
