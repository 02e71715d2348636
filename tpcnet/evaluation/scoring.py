"""Scoring a model's results, or finished outputs, with or without ground truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tpcnet.core.pixels import Image, from_unit, to_unit
from tpcnet.errors import ImageError
from tpcnet.evaluation.metrics import Metric
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media import pairs
from tpcnet.media.photo import is_photo, read_photo
from tpcnet.media.relight import relight


@dataclass(frozen=True)
class Item:
    name: str
    given: Path
    truth: Path | None = None
    finished: Path | None = None


def find_items(data: Path, outputs: Path | None = None, well_lit: bool = False) -> list[Item]:
    """With `well_lit`, each ground truth is the input too: it should come back unchanged."""
    if is_photo(data):
        root, items = data.parent, [Item(data.name, data)]
    else:
        root = pairs.find_split(data, "test")
        dark_root = pairs.child(root, pairs.DARK_FOLDERS)
        if dark_root and pairs.child(root, pairs.LIT_FOLDERS):
            found = [(pair.dark, pair.lit) for pair in pairs.find_pairs(data, "test")]
        else:
            found = [(path, None) for path in pairs.photos_under(dark_root or root)]  # type: ignore[misc]
        items = [
            Item(path.relative_to(dark_root or root).as_posix(), path, lit) for path, lit in found
        ]
    if well_lit:
        lit_photos = dict.fromkeys(item.truth or item.given for item in items)
        items = [Item(path.relative_to(root).as_posix(), path, path) for path in lit_photos]
    return _with_outputs(items, outputs) if outputs else items


def score(
    item: Item,
    enhancer: Enhancer | None,
    metrics: dict[str, Metric],
    scale_to_truth: bool = False,
) -> tuple[dict[str, float], list[Image]]:
    """The scores of the result as it would be saved, and a row for a contact sheet."""
    given = read_photo(item.given)
    truth = None if item.truth is None else read_photo(item.truth).srgb()
    try:
        saved = relight(enhancer, given)() if enhancer else read_photo(item.finished or item.given)
        result = saved.srgb()
        if scale_to_truth and truth is not None:
            unit = to_unit(result)
            gain = to_unit(truth).mean() / np.maximum(unit.mean(), np.float32(1e-6))
            result = from_unit(unit * gain, result.dtype)
        scores = {name: metric(result, truth) for name, metric in metrics.items()}
    except ImageError as error:
        raise ImageError(f"{item.given}: {error}") from error
    return scores, [image for image in (given.srgb(), result, truth) if image is not None]


def _with_outputs(items: list[Item], outputs: Path) -> list[Item]:
    partners = pairs.Partners(outputs, pairs.photos_under(outputs))
    matched, faults = [], []
    for item in items:
        found = partners.of(Path(item.name), whole_scene=False)
        if len(found) != 1:
            faults.append(f"{item.name} has {len(found)} outputs in {outputs}")
        elif fault := pairs.size_fault(item.given, found[0]):
            faults.append(fault)
        else:
            matched.append(Item(item.name, item.given, item.truth, found[0]))
    if faults:
        raise pairs.faults_error(faults, "give each input one output of its name and size")
    return matched
