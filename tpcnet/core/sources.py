"""The one door for models: what a path holds, told without loading it."""

import filecmp
from dataclasses import dataclass
from pathlib import Path

import safetensors

from tpcnet.core.config import ModelConfig
from tpcnet.core.files import StrPath, sha256
from tpcnet.core.stored import as_record, explaining_damage, read_description
from tpcnet.errors import ModelError

ASSETS = Path(__file__).parents[1] / "assets"
DEFAULT_CHECKPOINT = ASSETS / "default.safetensors"
DEFAULT_GRAPH = ASSETS / "default.onnx"  # the same weights, exported: runs without PyTorch
DEFAULT_RANGES = ASSETS / "default-int8.json"
SAMPLE_PHOTO = ASSETS / "sample.jpg"

CHECKPOINT_FORMAT = 1

_KINDS = {
    ".safetensors": "safetensors",
    ".pth": "pth",
    ".pt": "pth",
    ".ckpt": "pth",
    ".onnx": "onnx",
    ".engine": "engine",
    ".plan": "engine",
    ".so": "library",
}


@dataclass(frozen=True)
class ModelSource:
    """A model file, with the options that an authors' checkpoint cannot record."""

    path: Path
    kind: str
    colour_space: str | None = None
    output_gain: float | None = None

    @property
    def is_checkpoint(self) -> bool:
        return self.kind in ("safetensors", "pth")

    @property
    def is_built(self) -> bool:
        """Compiled for one backend, which alone runs it."""
        return self.kind in ("engine", "library")

    @property
    def is_default(self) -> bool:
        return self == ModelSource(DEFAULT_CHECKPOINT, "safetensors")

    @property
    def is_shipped(self) -> bool:
        """Whether its graph is the one that our own tests hold against every backend."""
        if self.kind == "onnx":
            return filecmp.cmp(self.path, DEFAULT_GRAPH, shallow=False)
        return self.is_default

    def require_checkpoint(self) -> None:
        if not self.is_checkpoint:
            raise ModelError(f"{self.path} is not a checkpoint; give a .safetensors or .pth file")

    def digest(self) -> str:
        return sha256(self.path.read_bytes() + f"{self.colour_space} {self.output_gain}".encode())


def locate(
    model: StrPath | None, colour_space: str | None = None, output_gain: float | None = None
) -> ModelSource:
    path = DEFAULT_CHECKPOINT if model is None else Path(model)
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise ModelError(f"the model {path} {problem}; give the path of a model file")
    kind = _KINDS.get(path.suffix.lower())
    if kind is None:
        raise ModelError(f"{path} is not named like a model; expected one of {', '.join(_KINDS)}")
    source = ModelSource(path, kind, colour_space, output_gain)
    if not source.is_checkpoint and (colour_space is not None or output_gain is not None):
        raise ModelError(
            f"the colour space and gain are built into {path}; set them when you export it"
        )
    return source


def read_checkpoint_config(path: Path) -> ModelConfig:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is truncated or damaged ({error}); fetch it again") from error
    remedy = "give one that tpcnet wrote, or one of the authors' .pth files"
    with explaining_damage(f"{path} is not a tpcnet checkpoint", remedy):
        if "tpcnet" not in metadata:
            raise ValueError("it does not describe a TPCNet")
        fields = read_description(path, metadata["tpcnet"], CHECKPOINT_FORMAT)
        return as_record(_CheckpointDescription, fields).config


@dataclass(frozen=True)
class _CheckpointDescription:
    config: ModelConfig
