"""Starting ONNX Runtime's WebGPU provider, and opening sessions on it."""

import functools
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import onnx

from tpcnet.backends.webgpu.adapters import adapter
from tpcnet.errors import UnavailableError
from tpcnet.graph.session import Provider, open_session

log = logging.getLogger(__name__)

_OPTIONS = {
    "powerPreference": "high-performance",
    "preferredLayout": "NHWC",  # its convolutions then work on four channels at once
    # The default cache rounds sizes up, and keeps no buffer over 160 MB: each such map would be
    # allocated anew, and be freed only when the GPU has caught up.
    "storageBufferCacheMode": "simple",
    # A buffer is free again only once its commands are submitted. 16 would take 30% more memory.
    "maxNumPendingDispatches": "2",
    # Left out, it turns validation off, and a failed allocation would go unnoticed.
    "validationMode": "basic",
}
_STDERR = 2


@functools.cache
def computes_in_fp16() -> bool:
    """Tried, since the provider's shader compiler decides it too. Raises if nothing runs at all."""
    name = adapter().name
    with _starting():
        try:
            _negate("float", np.float32)
        except Exception as error:  # its exceptions share no narrower base
            raise UnavailableError(
                f"WebGPU does not start on {name}; update its driver. It says: {error}"
            ) from error
        try:
            _negate("float16", np.float16)
        except Exception as error:
            log.debug("%s has no FP16: %s", name, error)
            return False
    return True


def _negate(element_type: str, dtype: type) -> None:
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> probe ({element_type}[4] x) '
        f"=> ({element_type}[4] y) {{ y = Neg(x) }}"
    )
    open_session(proto, 1, provider=provider()).run(None, {"x": np.ones(4, dtype)})


@functools.cache
def provider() -> Provider:
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin

    def devices() -> list[Any]:
        return [d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name()]

    # Or each failed allocation would print a line, and a run has hundreds.
    onnxruntime.set_default_logger_severity(4)
    if not devices():  # the program may have registered it
        onnxruntime.register_execution_provider_library("tpcnet-webgpu", plugin.get_library_path())
    # Which of them does not matter: the options choose the adapter.
    return Provider(devices()[0], _OPTIONS)


@contextmanager
def _starting() -> Iterator[None]:
    """The provider reads its environment only as it starts, and prints its notes only then."""
    # Or it would offer nothing where ONNX Runtime overlooks the GPU, or there is only software.
    settings = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    if not adapter().is_software:
        # If it rejects the GPU's driver, it must not move on to software without a word.
        settings["VK_LOADER_DRIVERS_DISABLE"] = "*lvp*,*swiftshader*"
    with ExitStack() as undo, tempfile.TemporaryFile() as notes:
        for name in settings.keys() - os.environ.keys():
            os.environ[name] = settings[name]
            undo.callback(os.environ.pop, name)
        undo.callback(os.close, stderr := os.dup(_STDERR))
        undo.callback(os.dup2, stderr, _STDERR)
        os.dup2(notes.fileno(), _STDERR)
        yield
        undo.close()
        notes.seek(0)
        log.debug("the WebGPU provider says: %s", notes.read().decode(errors="replace"))
