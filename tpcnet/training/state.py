"""Everything a run needs to carry on, in one file that is replaced atomically."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from tpcnet.core.config import ModelConfig
from tpcnet.core.files import write_atomically
from tpcnet.core.stored import as_record, explaining_damage, read_description
from tpcnet.model.checkpoint import tensor_faults
from tpcnet.training.progress import Progress
from tpcnet.training.recipe import Recipe

STATE_FORMAT = 1
_METADATA_KEY = "tpcnet_training"
_ORIGIN = {"data", "first weights", "number of processes"}


@dataclass
class _Description:
    config: ModelConfig
    recipe: Recipe
    origin: dict[str, Any]  # what else must not change when the run resumes
    progress: Progress

    def __post_init__(self) -> None:
        if self.origin.keys() != _ORIGIN:
            raise ValueError(f"its origin must hold {', '.join(sorted(_ORIGIN))}")


@dataclass
class State(_Description):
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
    metadata = {_METADATA_KEY: json.dumps(description)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_state(path: Path) -> State:
    groups: dict[str, dict[str, Tensor]] = {"model": {}, "average": {}, "optimiser": {}}
    with explaining_damaged_state(path), safetensors.safe_open(path, "pt") as file:
        if _METADATA_KEY not in (metadata := file.metadata() or {}):
            raise ValueError("it does not describe a run")
        fields = read_description(path, metadata[_METADATA_KEY], STATE_FORMAT)
        described = as_record(_Description, fields)
        for name in file.keys():  # noqa: SIM118 (not a dict)
            group, _, key = name.partition("/")
            if group not in groups:
                raise ValueError(f"unknown tensor {name}")
            groups[group][key] = file.get_tensor(name).clone()
        for group in ("model", "average"):
            if faults := tensor_faults(groups[group], described.config):
                raise ValueError(f"its {group} tensors differ: {faults}")
    return State(**vars(described), groups=groups)


@contextmanager
def explaining_damaged_state(path: Path) -> Iterator[None]:
    remedy = "start again in another folder, with --init on the newest weights"
    with explaining_damage(f"{path} is damaged or is no training state", remedy):
        try:
            yield
        except safetensors.SafetensorError as error:
            raise ValueError(error) from error
