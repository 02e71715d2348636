"""Importing the runtimes with their telemetry off. Both report home by default."""

import importlib
import os
import sys
from types import ModuleType


def disable_onnxruntime_telemetry() -> None:
    """Read once, when ONNX Runtime starts, which other libraries may cause: so set it early."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def disable_hub_telemetry() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def import_openvino() -> ModuleType:
    """`import openvino` imports its model converter, which sends an event. We never convert."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[converter]
