"""A function of tensors as one CUDA graph. A step is thousands of small kernels, and launching
them one by one takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

from tpcnet.errors import UnavailableError

TensorFunction = Callable[[list[Tensor]], list[Tensor]]

_REHEARSALS = 2  # so that cuDNN has chosen its kernels, and each library has its workspace


class Replayed:
    """The function must change nothing, read no value on the host and get the same shapes always.

    Each call overwrites the results of the one before.
    """

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        if self._graph is None:
            self._inputs = [each.clone() for each in inputs]
            self._graph = self._capture()
        torch._foreach_copy_(self._inputs, inputs)
        self._graph.replay()
        return self._outputs

    def _capture(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(_REHEARSALS):
                self._function(self._inputs)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=stream):
                self._outputs = self._function(self._inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            raise UnavailableError(
                f"the step cannot be captured ({cause}); pass --no-cuda-graph"
            ) from error
        return graph
