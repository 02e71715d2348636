"""A model repository for Triton Inference Server."""

import math
from pathlib import Path

from tpcnet.core.files import write_atomically
from tpcnet.errors import TPCNetError
from tpcnet.graph import INPUT, OUTPUT, GraphInfo

MODEL_NAME = "tpcnet"
DEFAULT_BATCH = 8
_PLATFORMS = {"model.onnx": "onnxruntime_onnx", "model.plan": "tensorrt_plan"}
_QUEUE_MICROSECONDS = 2000
_BATCH_PIXELS = 1920 * 1920  # about 2 GB in FP16


def engine_batch(largest: tuple[int, int]) -> int:
    """An engine always holds the memory of a full batch of its largest size."""
    return max(1, min(DEFAULT_BATCH, _BATCH_PIXELS // math.prod(largest)))


def check_servable(size: tuple[int, int] | None) -> None:
    if size:
        raise TPCNetError(
            "Triton cannot batch a graph that is fixed at one image; export it without --size"
        )


def write_repository(
    root: Path, file_name: str, content: bytes, info: GraphInfo, max_batch: int = DEFAULT_BATCH
) -> Path:
    """Triton batches requests of one size. Returns the model's folder."""
    check_servable(info.size)
    kind, dims = ("UINT8", "-1, -1, 3") if info.uint8 else ("FP32", "3, -1, -1")
    config = f"""\
name: "{MODEL_NAME}"
platform: "{_PLATFORMS[file_name]}"
max_batch_size: {max_batch}
input [ {{ name: "{INPUT}" data_type: TYPE_{kind} dims: [ {dims} ] }} ]
output [ {{ name: "{OUTPUT}" data_type: TYPE_{kind} dims: [ {dims} ] }} ]
dynamic_batching {{ max_queue_delay_microseconds: {_QUEUE_MICROSECONDS} }}
"""
    folder = root / MODEL_NAME
    write_atomically(folder / "1" / file_name, content)
    write_atomically(folder / "config.pbtxt", config.encode())
    return folder
