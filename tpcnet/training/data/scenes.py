"""Holding out whole scenes, so that validation never sees a room that training saw."""

import random
from pathlib import Path

import numpy as np
import pyvips
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from tpcnet.media.pairs import Pair
from tpcnet.media.photo import read_photo
from tpcnet.training.data.reading import read_each

_SAME_SCENE_CORRELATION = 0.9
_THUMBNAIL_SIDE = 24


def group_by_scene(pairs: list[Pair]) -> list[list[Pair]]:
    """Pairs belong together when their well-lit photos look alike: LOL repeats its scenes."""
    paths = sorted({pair.lit for pair in pairs})
    thumbnails = np.stack(list(read_each(_unit_thumbnail, paths)))
    count, labels = connected_components(thumbnails @ thumbnails.T > _SAME_SCENE_CORRELATION)
    scene_of = dict(zip(paths, labels, strict=True))
    scenes: list[list[Pair]] = [[] for _ in range(count)]
    for pair in pairs:
        scenes[scene_of[pair.lit]].append(pair)
    return scenes


def hold_out(pairs: list[Pair], share: float) -> tuple[list[Pair], list[Pair]]:
    """Training and validation pairs. The cut does not follow the run's seed: runs compare."""
    scenes = group_by_scene(pairs) if share else [pairs]
    random.Random(0).shuffle(scenes)
    count = min(max(1, round(share * len(scenes))), len(scenes) - 1)
    held = {pair for scene in scenes[:count] for pair in scene}
    # One frame of every scene first, so that a cap on their number keeps the variety.
    ranked = sorted(
        (rank, index, pair)
        for index, scene in enumerate(scenes[:count])
        for rank, pair in enumerate(scene[index % len(scene) :] + scene[: index % len(scene)])
    )
    return [pair for pair in pairs if pair not in held], [entry[-1] for entry in ranked]


def _unit_thumbnail(path: Path) -> NDArray[np.float32]:
    image = pyvips.Image.new_from_array(np.ascontiguousarray(read_photo(path).srgb()[..., 1]))
    small = image.cast("float").resize(
        _THUMBNAIL_SIDE / image.width, vscale=_THUMBNAIL_SIDE / image.height, kernel="linear"
    )
    values: NDArray[np.float32] = small.numpy().ravel()
    values = values - values.mean()
    return values / np.float32(max(float(np.linalg.norm(values)), 1e-6))
