"""A request to train, from plain values to a checked job."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tpcnet.core.config import PARTS, ModelConfig
from tpcnet.core.files import StrPath
from tpcnet.core.sources import DEFAULT_CHECKPOINT
from tpcnet.errors import TPCNetError, require_training_tools
from tpcnet.training.progress import Progress, TrainingResult
from tpcnet.training.recipe import PRESETS, RETIRED_PRESETS, Recipe
from tpcnet.workflows.arguments import (
    Paths,
    as_count,
    as_list,
    as_number,
    as_path,
    as_paths,
    as_source,
    ignore,
    one_of,
)

TRAINING_DEVICES, TRAINING_PRECISIONS = ("auto", "cpu", "cuda"), ("auto", "fp32", "bf16")
DEFAULT_RUN = Path("runs/tpcnet")

_LENGTHS = ("minutes", "steps", "epochs")
_weight, _share = partial(as_number, zero=True), partial(as_number, zero=True, most=1)
# What a caller may change in a preset, each with its check.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("steps", "epochs", "batch", "crop", "max_side"), as_count),
    **dict.fromkeys(("minutes", "learning_rate"), as_number),
    **dict.fromkeys(("validation_share", "made_share", "photo_share"), _share),
    **dict.fromkeys(("ssim", "edge", "perceptual", "tint", "peak_penalty"), _weight),
    "seed": partial(as_count, least=0),
}


def train(
    data: Paths,
    output: StrPath = DEFAULT_RUN,
    *,
    photos: Paths | None = None,
    preset: str | None = None,
    init: StrPath | None = None,
    without: str | Iterable[str] = (),
    minutes: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    wall_clock: bool = False,
    pause_after: float | None = None,
    save_every: float = 60,
    validations: int = 5,
    device: str = "auto",
    precision: str = "auto",
    compile: bool = True,
    cuda_graph: bool = True,
    batch: int | None = None,
    crop: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    max_side: int | None = None,
    validation_share: float | None = None,
    made_share: float | None = None,
    photo_share: float | None = None,
    ssim: float | None = None,
    edge: float | None = None,
    perceptual: float | None = None,
    tint: float | None = None,
    peak_penalty: float | None = None,
    colour_space: str | None = None,
    output_gain: float | None = None,
    on_step: Callable[[Progress], None] | None = None,
) -> TrainingResult:
    """Trains or fine-tunes on paired folders: `tpcnet train`. The same call resumes a stopped run.

    `photos` are folders of unpaired photos, whose shadows the network learns to lift.
    `init` is a checkpoint, or "default" for the shipped one. The options from `batch` to
    `peak_penalty` change the preset. `pause_after` is in minutes, and `save_every` in seconds.
    Under torchrun, only the first process calls `on_step` and writes files.
    """
    changes = {name: value for name, value in locals().items() if name in _CHECKS}
    recipe = _recipe(preset or ("general" if init is None else "finetune"), changes)
    if not (folders := as_paths("data", data)):
        raise TPCNetError("data names no folder; give one that holds dark and well-lit photos")
    parts = tuple(one_of("part", part, PARTS) for part in as_list(without))
    if init is not None and parts:
        raise TPCNetError("a checkpoint fixes the network's parts; leave out --without or --init")
    if output_gain is not None and init is None:
        raise TPCNetError("--output-gain describes a checkpoint; give it with --init")
    if wall_clock and minutes is None:
        raise TPCNetError("--wall-clock says how minutes are counted; give it with --minutes")
    first = DEFAULT_CHECKPOINT if init == "default" else init
    source = None if first is None else as_source("init", first, colour_space, output_gain)
    settings: dict[str, Any] = {
        "output": as_path("output", output),
        "photos": as_paths("photos", photos),
        "wall_clock": bool(wall_clock),
        "cuda_graph": bool(cuda_graph),
        "config": ModelConfig(colour_space or "ycbcr", without=parts),
        "device": one_of("device", device, TRAINING_DEVICES),
        "precision": one_of("precision", precision, TRAINING_PRECISIONS),
        "validations": as_count("validations", validations),
        "checkpoint_seconds": as_number("save_every", save_every, zero=True),
    }
    if pause_after is not None:
        settings["pause_after_minutes"] = as_number("pause_after", pause_after)
    require_training_tools("train")
    from tpcnet.model.checkpoint import load_source
    from tpcnet.training import loop
    from tpcnet.training.job import Job

    if source:
        settings |= {"init": source.path, "init_model": load_source(source)}
    job = Job(folders, recipe=recipe, compiled=bool(compile), **settings)
    return loop.train(job, on_step or ignore)


def _recipe(preset: str, changes: dict[str, Any]) -> Recipe:
    """A change to None leaves the preset's value."""
    given = {name: _CHECKS[name](name, each) for name, each in changes.items() if each is not None}
    if len(given.keys() & _LENGTHS) > 1:
        raise TPCNetError("give only one of minutes, steps and epochs")
    if given.get("made_share"):
        given["vary_scenes"] = True
    if isinstance(preset, str) and preset in RETIRED_PRESETS:
        return replace(RETIRED_PRESETS[preset], **given)
    return replace(PRESETS[one_of("preset", preset, PRESETS)], **given)
