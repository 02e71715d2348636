"""The errors that users are meant to read: each names its cause and its remedy."""

import importlib
from types import ModuleType


class TPCNetError(Exception):
    """Base of every error that bad input or an unsuitable machine can cause."""


class ModelError(TPCNetError):
    """A checkpoint, graph or engine cannot be used."""


class ImageError(TPCNetError, ValueError):
    """An image cannot be read, enhanced or written."""


class TooLargeError(ImageError):
    """An image is over a limit of size."""


class UnavailableError(TPCNetError):
    """A package, device or precision is not to be had on this machine."""


class ParityError(TPCNetError):
    """An artefact is outside its parity gate."""


class GpuError(TPCNetError):
    """CUDA or TensorRT failed."""


class GpuMemoryError(GpuError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "the GPU has too little free memory; stop other programs on it, lower --max-memory "
            "so that the image goes in tiles, or use --device cpu"
        )


def install_hint(extra: str) -> str:
    # A bare `pip install tpcnet[...]` could fetch a stranger's package of that name.
    return f'install it with: pip install ".[{extra}]" (in a clone of tpcnet)'


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(
            f"{purpose} needs the [{extra}] extra ({error}); {install_hint(extra)}"
        ) from error


def require_torch(purpose: str) -> None:
    require("torch", "export", purpose)


def require_training_tools(purpose: str) -> None:
    for module in ("torch", "matplotlib", "scipy"):
        require(module, "train", purpose)


def require_export_tools(purpose: str) -> None:
    for module in ("torch", "onnxscript", "onnxsim"):
        require(module, "export", purpose)
