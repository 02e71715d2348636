"""One request to train: the data, the recipe, and how to run it."""

from dataclasses import dataclass, field
from pathlib import Path

from tpcnet.core.config import ModelConfig
from tpcnet.model import TPCNet
from tpcnet.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    data: list[Path]
    output: Path
    recipe: Recipe = field(default_factory=Recipe)
    config: ModelConfig = field(default_factory=ModelConfig)
    photos: list[Path] = field(default_factory=list)  # folders of unpaired ones
    init: Path | None = None
    init_model: TPCNet | None = None
    device: str = "auto"
    precision: str = "auto"
    compiled: bool = True
    cuda_graph: bool = True
    wall_clock: bool = False  # whether the recipe's minutes count all that the run does
    validations: int = 5
    checkpoint_seconds: float = 60
    pause_after_minutes: float | None = None

    @property
    def state_path(self) -> Path:
        return self.output / "state.safetensors"

    def weights_path(self, name: str) -> Path:
        return self.output / f"{name}.safetensors"
