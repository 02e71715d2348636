"""All training photos in one tensor on the device, and whole batches of crops cut from it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
import torch
from numpy.typing import NDArray
from torch import Tensor

from tpcnet.core.hardware import free_memory
from tpcnet.errors import TPCNetError
from tpcnet.media.pairs import Pair
from tpcnet.media.photo import photo_size, read_photo
from tpcnet.training.data.chance import Chance
from tpcnet.training.data.exposure import evening_gains, expose
from tpcnet.training.data.reading import read_each
from tpcnet.training.recipe import Recipe

_MEMORY_SHARE = 0.6  # the rest is for the network's activations
_PROBES = 28  # along each axis, to estimate a photo's statistics


def load_rgb(path: Path, max_side: int | None) -> NDArray[Any]:
    rgb = read_photo(path).srgb()
    height, width = _capped_size(rgb.shape[:2], max_side)
    if (height, width) == rgb.shape[:2]:
        return rgb
    image = pyvips.Image.new_from_array(np.ascontiguousarray(rgb))
    scaled = image.resize(width / image.width, vscale=height / image.height)
    return np.asarray(scaled.numpy()).reshape(height, width, 3)


class PairStore:
    """Each data set is drawn from equally often, however many pairs it has."""

    def __init__(
        self,
        sets: list[list[Pair]],
        device: torch.device,
        recipe: Recipe,
        unpaired: Sequence[Path] = (),
    ) -> None:
        self._recipe, max_side = recipe, recipe.max_side
        paired = [pair for data_set in sets for pair in data_set]
        pairs = [*paired, *(Pair(path, path) for path in unpaired)]
        self._pair_count, self.has_unpaired = len(paired), bool(unpaired)
        paths = list(dict.fromkeys(path for pair in pairs for path in (pair.dark, pair.lit)))
        sizes = {path: _capped_size(photo_size(path), max_side) for path in paths}
        ends = np.cumsum([height * width for height, width in sizes.values()]).tolist()
        starts = dict(zip(paths, [0, *ends], strict=False))

        self.pixels = _allocate(ends[-1], torch.uint8, device)
        photos = read_each(lambda path: load_rgb(path, max_side), paths)
        for path, end, rgb in zip(paths, ends, photos, strict=True):
            if rgb.dtype == np.uint16 and self.pixels.dtype == torch.uint8:
                # Signed, since PyTorch cannot index uint16; 255 * 257 wraps to all ones.
                self.pixels = _allocate(ends[-1], torch.int16, device).copy_(self.pixels).mul_(257)
            if self.pixels.dtype == torch.int16:
                rgb = (rgb.astype(np.uint16) * (257 if rgb.dtype == np.uint8 else 1)).view(np.int16)
            self.pixels[starts[path] : end] = torch.tensor(rgb.reshape(-1, 3))

        rows = [(starts[pair.dark], starts[pair.lit], *sizes[pair.dark]) for pair in pairs]
        self._table = torch.tensor(rows, device=device)
        weights = [1 / len(data_set) for data_set in sets for _ in data_set]
        self._weights = torch.tensor(weights, device=device)
        uses = Counter(pair.lit for pair in paired)
        self._lit_weights = torch.tensor([1 / uses[pair.lit] for pair in paired], device=device)
        self._gains = None
        if recipe.exposure_spread is not None:
            *by_set, alone = self._table.split([*map(len, sets), len(unpaired)])
            gains = [
                evening_gains(*self._overview(rows), recipe.exposure_spread) for rows in by_set
            ]
            self._gains = torch.cat([*gains, torch.ones(len(alone), 1, 1, 1, device=device)])

    def __len__(self) -> int:
        return self._pair_count

    def crops(
        self, chance: Chance, lit_only: Tensor, unpaired: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Dark and well-lit crops of the same places, flipped and turned at random.

        Samples marked `lit_only` draw on all well-lit photos alike, whatever their data set.
        Those marked `unpaired` draw on the photos that have no partner.
        """
        recipe, side = self._recipe, self._recipe.crop
        by_photo, by_set = (
            torch.multinomial(weights, chance.batch, True, generator=chance.generator)
            for weights in (self._lit_weights, self._weights)
        )
        chosen = torch.where(lit_only.flatten(), by_photo, by_set)
        if unpaired is not None:
            alone = chance.uniform(len(self), len(self._table)).long().flatten()
            chosen = torch.where(unpaired.flatten(), alone.clamp(max=len(self._table) - 1), chosen)
        dark_start, lit_start, height, width = self._table[chosen].T[..., None, None, None]
        stride, spread = torch.ones_like(chance.uniform()), torch.zeros_like(chance.uniform())
        mosaic = torch.zeros_like(stride, dtype=torch.bool)
        if recipe.vary_scale:
            whole = (torch.minimum(height, width) / side).clamp(min=1)
            zoomed = whole ** chance.uniform(-0.2, 1.3).clamp(max=1)
            stride = torch.where(chance.happens(0.7), zoomed, stride)
            # Averaging four taps hides noise, and one tap keeps it: real photos come both ways.
            spread = chance.happens(0.6) * (stride != 1) * stride.clamp(min=2) / 4
            # The network's statistics are global. Parts from all over a photo show it those of
            # the whole photo, at a scale where one crop would see a corner.
            mosaic = chance.happens(0.6) & (stride < whole / 2)

        places = [
            [_positions(chance, side, extent, stride, mosaic) for extent in (height, width)]
            for _ in range(recipe.crop_draws)
        ]
        rows, columns = self._most_typical(places, self._table[chosen])
        turns = 0.0 if recipe.upright else 0.5
        rows = torch.where(chance.happens(turns), rows.flip(3), rows).transpose(2, 3)
        columns = torch.where(chance.happens(0.5), columns.flip(3), columns)
        taps = torch.cat([-spread, spread], 1) if recipe.vary_scale else spread
        rows, columns = _nearest(rows + taps, height), _nearest(columns + taps, width)
        offsets = ((rows * width)[:, :, None] + columns[:, None]).flatten(1, 2)
        offsets = torch.where(chance.happens(turns), offsets.transpose(2, 3), offsets)
        dark, lit = self._gather(dark_start + offsets), self._gather(lit_start + offsets)
        return dark, lit if self._gains is None else expose(lit, self._gains[chosen])

    def _most_typical(self, places: list[list[Tensor]], pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The network sets exposure by the whole photo, so a crop unlike it teaches noise."""
        if len(places) == 1:
            return places[0][0], places[0][1]

        def look(dark: Tensor) -> Tensor:
            return torch.cat(torch.std_mean(dark, (2, 3)), 1)

        step = max(1, self._recipe.crop // _PROBES)
        drawn = [self._sample(pairs, *(axis[..., ::step] for axis in each))[0] for each in places]
        unlike = torch.stack([look(dark) for dark in drawn]) - look(self._overview(pairs)[0])
        best = unlike.square().sum(2).argmin(0)[:, None, None, None]
        rows, columns = (torch.cat(axis, 1) for axis in zip(*places, strict=True))
        return rows.take_along_dim(best, 1), columns.take_along_dim(best, 1)

    def _overview(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        height, width = pairs.T[2:, :, None, None, None]
        evenly = (torch.arange(_PROBES, device=pairs.device) + 0.5) / _PROBES
        return self._sample(pairs, evenly * height, evenly * width)

    def _sample(self, pairs: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        dark_start, lit_start, height, width = pairs.T[..., None, None, None]
        offsets = _nearest(rows, height).transpose(2, 3) * width + _nearest(columns, width)
        return self._gather(dark_start + offsets), self._gather(lit_start + offsets)

    def _gather(self, offsets: Tensor) -> Tensor:
        values = self.pixels[offsets]
        unit = values / 255 if values.dtype == torch.uint8 else (values.int() & 0xFFFF) / 65535
        return unit.mean(1).permute(0, 3, 1, 2)


def _positions(chance: Chance, side: int, extent: Tensor, stride: Tensor, mosaic: Tensor) -> Tensor:
    """Where to sample along one axis. A mosaic jumps, partway, to a place further on."""
    steps = torch.arange(side, device=chance.device)
    room = (extent - (side - 1) * stride).clamp(min=0)
    starts = (chance.uniform(channels=2) * room).floor()
    first, second = torch.where(mosaic, starts.sort(1).values, starts).chunk(2, 1)
    jumped = mosaic & (steps > chance.uniform(0.3, 0.7) * side)
    return torch.where(jumped, second, first) + steps * stride


def _nearest(positions: Tensor, extent: Tensor) -> Tensor:
    return torch.minimum((positions + 0.5).long().clamp(min=0), extent - 1)


def _capped_size(size: tuple[int, ...], max_side: int | None) -> tuple[int, int]:
    scale = min(1.0, max_side / max(size)) if max_side else 1.0
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _allocate(pixels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    needed = 3 * pixels * dtype.itemsize
    cuda = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if cuda else free_memory()
    if needed > _MEMORY_SHARE * free:
        raise TPCNetError(
            f"the photos need {needed / 1e9:.1f} GB on {device}, and {free / 1e9:.1f} GB is free; "
            "scale them down with --max-side, or use fewer"
        )
    return torch.zeros(pixels, 3, dtype=dtype, device=device)
