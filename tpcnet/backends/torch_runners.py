"""Running a PyTorch network on arrays: directly on the CPU, through CUDA graphs on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tpcnet.backends import Choice
from tpcnet.backends.contract import (
    LastRun,
    Memory,
    Pending,
    Runner,
    Task,
    finished,
    raising_memory_errors,
)
from tpcnet.backends.model import Model
from tpcnet.backends.recent import RecentShapes
from tpcnet.core.hardware import cores_in_quota
from tpcnet.core.pixels import Array
from tpcnet.errors import ImageError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_LAYOUT = torch.channels_last
_WARM_UP_RUNS = 3


def runner_for(network: nn.Module, model: Model, choice: Choice, threads: int | None) -> Runner:
    network.to(choice.device)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=_LAYOUT)
    if choice.device == "cuda":
        return CudaGraphRunner(network, model, choice)
    return _CpuRunner(network, model, choice, threads)


class _NetworkRunner(Runner):
    def __init__(self, network: nn.Module, model: Model, choice: Choice) -> None:
        super().__init__(model, choice)
        self._network = network

    def why_rigid(self) -> str:
        return "the torch backend runs no graph"


class _CpuRunner(_NetworkRunner):
    def __init__(
        self, network: nn.Module, model: Model, choice: Choice, threads: int | None
    ) -> None:
        super().__init__(network, model, choice)
        self._threads, self._quota = threads, cores_in_quota()

    @torch.no_grad()
    @raising_memory_errors()
    def _submit(self, task: Task, *inputs: Array) -> Pending:
        batch = torch.from_numpy(inputs[0]).contiguous(memory_format=_LAYOUT)
        within_quota = self._quota and min(self._quota, torch.get_num_threads())
        with _thread_count(self._threads or within_quota):
            return finished([self._network(batch).float().numpy()])

    def release(self) -> None:
        """It holds no memory between runs."""


@contextmanager
def _thread_count(threads: int | None) -> Iterator[None]:
    """PyTorch's setting belongs to the whole program, so it is put back."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    input: Tensor
    output: Tensor


class CudaGraphRunner(_NetworkRunner):
    """One CUDA graph for each shape: at small sizes, launches cost more than arithmetic."""

    def __init__(self, network: nn.Module, model: Model, choice: Choice) -> None:
        super().__init__(network, model, choice)
        self._stream = torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())  # the weights' upload
        self._captured = RecentShapes[_Captured]()
        self._started, self._ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    @torch.no_grad()
    def _submit(self, task: Task, *inputs: Array) -> Pending:
        (batch,) = inputs
        with torch.cuda.stream(self._stream):
            captured = self._captured.use(batch.shape, self._capture)
            captured.input.copy_(torch.from_numpy(batch))
            self._started.record()
            captured.graph.replay()
            self._ended.record()
            return finished([captured.output.cpu().numpy()])

    def release(self) -> None:
        self._captured.clear()

    def memory_for(self, task: Task, count: int, height: int, width: int) -> Memory | None:
        return None

    def last_run(self) -> LastRun:
        seconds = self._started.elapsed_time(self._ended) / 1000
        return LastRun(seconds, torch.cuda.max_memory_reserved())

    def _capture(self, shape: tuple[int, ...]) -> _Captured:
        try:
            # TF32 has FP16's precision, and would miss the FP32 gate.
            with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
                static = torch.zeros(shape, device="cuda").contiguous(memory_format=_LAYOUT)
                for _ in range(_WARM_UP_RUNS):
                    self._network(static)
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(
                    graph, stream=self._stream, capture_error_mode="thread_local"
                ):
                    output = self._network(static).float().contiguous()
        except torch.OutOfMemoryError as error:
            self._captured.clear()
            raise ImageError(
                f"the GPU has too little free memory for {shape[2]}x{shape[3]} pixels; "
                "scale the image down, or use the CPU"
            ) from error
        return _Captured(graph, static, output)
