"""A graph on the adapter, within its limits."""

import functools
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from onnx import helper

from tpcnet.backends.onnxruntime import OrtSession
from tpcnet.backends.webgpu.adapters import adapter
from tpcnet.backends.webgpu.failures import explained
from tpcnet.backends.webgpu.provider import provider
from tpcnet.core.config import padded_side
from tpcnet.core.pixels import Array
from tpcnet.errors import TooLargeError, UnavailableError
from tpcnet.graph import Graph
from tpcnet.graph.editing import element_types
from tpcnet.graph.interface import size_in
from tpcnet.graph.session import shapes_of

_PROBE = (64, 64)
_PIXELS_IN_WORKGROUP = 32  # of a convolution

Result = TypeVar("Result")


class WebGpuSession(OrtSession):
    """All sessions of a process share one device, which keeps its buffers until the last closes."""

    converts_pixels = True

    _all: ClassVar[weakref.WeakSet["WebGpuSession"]] = weakref.WeakSet()
    _device_lock: ClassVar = threading.RLock()

    def __init__(self, graph: Graph) -> None:
        self._graph, self._holds_buffers = graph, False
        # One thread, since the CPU only does arithmetic on sizes.
        start = functools.partial(super().__init__, graph, 1, provider())
        with self._device_lock:
            self._on_device(start)
            self._all.add(self)
            _refuse_pixels_on_cpu(graph, self._session)

    def run(self, *inputs: Array) -> list[Array]:
        count, size = len(inputs[0]), size_in(self._graph.interleaved, inputs[0].shape)
        if count > self.largest_batch(*size):
            raise TooLargeError(
                f"{count} of {size[0]}x{size[1]} pixels are more than {adapter().name} takes at "
                "once; use a smaller size, or another backend"
            )
        with self._device_lock:
            self._holds_buffers = True
            return self._on_device(functools.partial(super().run, *inputs))

    def largest_batch(self, height: int, width: int) -> int:
        """Past either limit the provider splits buffers or dispatches, in some shaders only."""
        sides, (probe, probe_bytes) = (padded_side(height), padded_side(width)), self._largest_map
        # A map may grow with one side alone, so a side below the probe's saves nothing for sure.
        largest_map = probe_bytes * math.prod(map(max, sides, probe)) / math.prod(probe)
        workgroups = math.prod(sides) / _PIXELS_IN_WORKGROUP
        limits = adapter()
        return int(min(limits.largest_buffer / largest_map, limits.most_workgroups / workgroups))

    def release(self) -> None:
        with self._device_lock:
            if self._holds_buffers:  # or every shader would be compiled again for nothing
                self._close_device()

    def _close_device(self) -> None:
        for session in self._all:
            OrtSession.release(session)
            session._holds_buffers = False

    def _on_device(self, work: Callable[[], Result]) -> Result:
        """A failure spoils the device: it is lost, or its cache holds buffers that do not exist."""
        try:
            return work()
        except Exception as error:  # the provider's exceptions share no narrower base
            failure = explained(error)
            if failure is None:
                raise
        # Only here is the error gone, and with its traceback the last hold on the session.
        self._close_device()
        raise failure

    @functools.cached_property
    def _largest_map(self) -> tuple[tuple[int, ...], int]:
        """A padded size, and the bytes of the largest value for one image of that size."""
        graph, size = self._graph, self._graph.info.size or _PROBE
        values = [name for node in graph.pixel_nodes() for name in node.output]
        shapes, types = shapes_of(graph, values, size), element_types(graph.proto)
        return tuple(map(padded_side, size)), max(
            math.prod(shapes[name]) * helper.tensor_dtype_to_np_dtype(types[name]).itemsize
            for name in values
            if len(shapes[name]) > 1  # not the vector of statistics, which does not grow
        )


def _refuse_pixels_on_cpu(graph: Graph, session: Any) -> None:
    on_pixels = {node.name for node in graph.pixel_nodes()}
    missing = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
        if part.ep_name == "CPUExecutionProvider" and node.name in on_pixels
    }
    if missing:
        raise UnavailableError(
            f"WebGPU cannot run this graph's {', '.join(sorted(missing))}; use another backend"
        )
