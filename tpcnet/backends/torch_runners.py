"""Running a PyTorch network on arrays: directly on the CPU, through CUDA graphs on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tpcnet.backends import raising_memory_errors
from tpcnet.backends.recent import RecentShapes
from tpcnet.core.hardware import cores_in_quota
from tpcnet.core.pixels import Image, Runner
from tpcnet.errors import ImageError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_LAYOUT = torch.channels_last
_WARM_UP_RUNS = 3


def runner_for(network: nn.Module, device: str, threads: int | None) -> Runner:
    network.to(device)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=_LAYOUT)
    if device == "cuda":
        return CudaGraphRunner(network)

    quota = cores_in_quota()

    @torch.no_grad()
    @raising_memory_errors()
    def run(batch: Image) -> Image:
        with _thread_count(threads or (quota and min(quota, torch.get_num_threads()))):
            return (
                network(torch.from_numpy(batch).contiguous(memory_format=_LAYOUT)).float().numpy()
            )

    return run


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


class CudaGraphRunner:
    """One CUDA graph for each shape: at small sizes, launches cost more than arithmetic."""

    reports_full_memory = True

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._stream = torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())  # the weights' upload
        self._captured = RecentShapes[_Captured]()
        self._started, self._ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    @torch.no_grad()
    def __call__(self, batch: Image) -> Image:
        with torch.cuda.stream(self._stream):
            captured = self._captured.use(batch.shape, self._capture)
            captured.input.copy_(torch.from_numpy(batch))
            self._started.record()
            captured.graph.replay()
            self._ended.record()
            return captured.output.cpu().numpy()

    def release(self) -> None:
        self._captured.clear()

    def kernel_seconds(self) -> float:
        """Of the last call, without its copies."""
        return float(self._started.elapsed_time(self._ended)) / 1000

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
