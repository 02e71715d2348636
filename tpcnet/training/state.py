"""Everything a run needs to carry on, in one file that is replaced atomically."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from tpcnet.core.config import ModelConfig
from tpcnet.core.files import write_atomically
from tpcnet.core.sources import check_format
from tpcnet.errors import ModelError
from tpcnet.training.recipe import Recipe

STATE_FORMAT = 1


@dataclass
class Progress:
    step: int = 0
    total_steps: int = 0
    seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.step >= self.total_steps


@dataclass
class State:
    config: ModelConfig
    recipe: Recipe
    origin: dict[str, Any]  # what else must not change: the data, the first weights, the processes
    progress: Progress
    groups: dict[str, dict[str, Tensor]]  # the model, its average and the optimiser


def save_state(state: State, path: Path) -> None:
    description = {
        "format_version": STATE_FORMAT,
        "config": asdict(state.config),
        "recipe": asdict(state.recipe),
        "origin": state.origin,
        "progress": asdict(state.progress),
    }
    tensors = {
        f"{group}/{key}": value.detach().cpu().contiguous()
        for group, members in state.groups.items()
        for key, value in members.items()
    }
    metadata = {"tpcnet_training": json.dumps(description)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_state(path: Path) -> State:
    groups: dict[str, dict[str, Tensor]] = {"model": {}, "average": {}, "optimiser": {}}
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["tpcnet_training"])
            check_format(path, description["format_version"], STATE_FORMAT)
            for name in file.keys():  # noqa: SIM118 (not a dict)
                group, key = name.split("/")
                groups[group][key] = file.get_tensor(name).clone()
        return State(
            ModelConfig.from_dict(description["config"]),
            Recipe(**description["recipe"]),
            description["origin"],
            Progress(**description["progress"]),
            groups,
        )
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path} is damaged or is no training state; start again in another folder, "
            "with --init on the newest weights"
        ) from error
