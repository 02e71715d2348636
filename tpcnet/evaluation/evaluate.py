"""Scoring a model, or finished outputs, on a whole data set."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tpcnet.backends import Choice
from tpcnet.core.files import StrPath, check_output, json_number, write_json
from tpcnet.core.pixels import Image
from tpcnet.errors import TPCNetError, UnavailableError, require_training_tools
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.formats import format_of_name
from tpcnet.media.sheets import thumbnail, write_sheet
from tpcnet.workflows.arguments import (
    OnProgress,
    as_count,
    as_list,
    as_number,
    as_path,
    ignore,
    one_of,
    optional_path,
)

if TYPE_CHECKING:
    from tpcnet.evaluation.metrics import Metric

log = logging.getLogger(__name__)

_WITH_TRUTH, _WITHOUT_TRUTH = ("psnr", "ssim", "lpips", "lpips-vgg"), ("niqe", "musiq", "pi")
METRICS = _WITH_TRUTH + _WITHOUT_TRUTH
_SHEET_ROWS = 24


@dataclass(frozen=True)
class EvaluationResult:
    images: dict[str, dict[str, float]]  # by the image's name, then by metric
    mean: dict[str, float]
    model: Path | None  # None for finished outputs
    choice: Choice | None  # what the model ran on
    strength: float
    scaled_to_truth: bool

    def record(self) -> dict[str, Any]:
        """As it is written to JSON."""
        return {
            "model": self.model and {"file": self.model.name, "runs_on": str(self.choice)},
            "strength": self.strength,
            "scaled_to_ground_truth": self.scaled_to_truth,
            "mean": _for_json(self.mean),
            "images": {name: _for_json(each) for name, each in self.images.items()},
        }


def evaluate(
    data: StrPath,
    model: StrPath | None = None,
    *,
    outputs: StrPath | None = None,
    metrics: str | Iterable[str] | None = None,
    json: StrPath | None = None,
    sheet: StrPath | None = None,
    well_lit: bool = False,
    scale_to_truth: bool = False,
    niqe_model: StrPath | None = None,
    strength: float = 1.0,
    backend: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    threads: int | None = None,
    max_memory: float | None = None,
    colour_space: str | None = None,
    output_gain: float | None = None,
    on_progress: OnProgress | None = None,
) -> EvaluationResult:
    """Scores a model, or the finished `outputs`, on paired folders or photos: `tpcnet eval`.

    A default metric whose weights cannot be had is left out with a warning. One that is named in
    `metrics` raises `UnavailableError`. The options from `strength` on are those of `Enhancer`.
    """
    data, model = as_path("data", data), optional_path("model", model)
    outputs, niqe_model = optional_path("outputs", outputs), optional_path("niqe_model", niqe_model)
    json, sheet = optional_path("json", json), optional_path("sheet", sheet)
    named = [one_of("metric", name, METRICS) for name in as_list(metrics)]
    strength = as_number("the strength", strength, zero=True)
    threads = None if threads is None else as_count("threads", threads)
    max_memory = None if max_memory is None else as_number("max_memory", max_memory)
    output_gain = None if output_gain is None else as_number("output_gain", output_gain)
    if outputs and (model or strength != 1):
        raise TPCNetError("--outputs runs no model; leave out --model and --strength")
    if sheet:
        format_of_name(sheet)
    require_training_tools("eval")
    from tpcnet.evaluation.scoring import find_items, score

    items = find_items(data, outputs, well_lit)
    paired = items[0].truth is not None
    if not paired and (scale_to_truth or set(named) & set(_WITH_TRUTH)):
        raise TPCNetError(f"{data} has no ground truth; use {', '.join(_WITHOUT_TRUTH)}")
    read = [path for item in items for path in (item.given, item.truth, item.finished) if path]
    for output in filter(None, (json, sheet)):
        check_output(output, filter(None, [*read, model, niqe_model]))
    enhancer = None
    if not outputs:
        enhancer = Enhancer(
            model,
            backend,
            precision,
            threads,
            device=device,
            strength=strength,
            max_memory=max_memory,
            colour_space=colour_space,
            output_gain=output_gain,
        )
    usable = _load_metrics(named, paired, niqe_model)

    scores, rows = {}, list[list[Image]]()
    for index, item in enumerate(items):
        scores[item.name], row = score(item, enhancer, usable, scale_to_truth)
        if sheet and index * _SHEET_ROWS // len(items) >= len(rows):
            rows.append(list(map(thumbnail, row)))
        (on_progress or ignore)("scoring", index + 1, len(items))
    result = EvaluationResult(
        scores,
        {name: fmean(each[name] for each in scores.values()) for name in usable},
        enhancer.source.path if enhancer else None,
        enhancer.choice if enhancer else None,
        strength,
        bool(scale_to_truth),
    )
    if json:
        write_json(json, result.record())
    if sheet:
        write_sheet(rows, sheet)
    return result


def _load_metrics(named: list[str], paired: bool, niqe_model: Path | None) -> dict[str, "Metric"]:
    from tpcnet.evaluation.metrics import load_metric

    usable, reasons = {}, []
    for name in named or (_WITH_TRUTH[:3] if paired else _WITHOUT_TRUTH):
        try:
            usable[name] = load_metric(name, niqe_model)
        except UnavailableError as error:
            if named:
                raise
            reasons.append(f"{name}: {error}")
    if not usable:
        raise UnavailableError("\n  ".join(["no metric is usable here:", *reasons]))
    for reason in reasons:
        log.warning("leaving out %s", reason)
    return usable


def _for_json(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: json_number(value) for name, value in scores.items()}
