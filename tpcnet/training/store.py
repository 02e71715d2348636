"""All training photos in one tensor on the device, and whole batches of crops cut from it."""

from pathlib import Path
from typing import Any

import numpy as np
import pyvips
import torch
from numpy.typing import NDArray
from torch import Tensor

from tpcnet.errors import TPCNetError
from tpcnet.hardware import free_memory
from tpcnet.media.pairs import Pair
from tpcnet.media.photo import photo_size, read_photo
from tpcnet.training.chance import Chance

_MEMORY_SHARE = 0.6  # the rest is for the network's activations


def load_rgb(path: Path, max_side: int | None) -> NDArray[Any]:
    rgb = read_photo(path).rgb
    height, width = _capped_size(rgb.shape[:2], max_side)
    if (height, width) == rgb.shape[:2]:
        return rgb
    image = pyvips.Image.new_from_array(np.ascontiguousarray(rgb))
    scaled = image.resize(width / image.width, vscale=height / image.height)
    return np.asarray(scaled.numpy()).reshape(height, width, 3)


class PairStore:
    """Each data set is drawn from equally often, however many pairs it has."""

    def __init__(self, sets: list[list[Pair]], device: torch.device, max_side: int | None) -> None:
        pairs = [pair for data_set in sets for pair in data_set]
        paths = list(dict.fromkeys(path for pair in pairs for path in (pair.dark, pair.lit)))
        sizes = {path: _capped_size(photo_size(path), max_side) for path in paths}
        ends = np.cumsum([height * width for height, width in sizes.values()]).tolist()
        starts = dict(zip(paths, [0, *ends], strict=False))

        self.pixels = _allocate(ends[-1], torch.uint8, device)
        for path, end in zip(paths, ends, strict=True):
            rgb = load_rgb(path, max_side)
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

    def __len__(self) -> int:
        return len(self._table)

    def crops(self, chance: Chance, side: int, vary_scale: bool) -> tuple[Tensor, Tensor]:
        """Dark and well-lit crops of the same places, flipped and turned at random."""
        chosen = torch.multinomial(self._weights, chance.batch, True, generator=chance.generator)
        dark_start, lit_start, height, width = self._table[chosen].T[..., None, None, None]
        stride, spread = torch.ones_like(chance.uniform()), torch.zeros_like(chance.uniform())
        mosaic = torch.zeros_like(stride, dtype=torch.bool)
        if vary_scale:
            whole = (torch.minimum(height, width) / side).clamp(min=1)
            zoomed = whole ** chance.uniform(-0.2, 1.3).clamp(max=1)
            stride = torch.where(chance.happens(0.7), zoomed, stride)
            # Averaging four taps hides noise, and one tap keeps it: real photos come both ways.
            spread = chance.happens(0.6) * (stride != 1) * stride.clamp(min=2) / 4
            # The network's statistics are global. Parts from all over a photo show it those of
            # the whole photo, at a scale where one crop would see a corner.
            mosaic = chance.happens(0.6) & (stride < whole / 2)

        rows = _positions(chance, side, height, stride, mosaic).transpose(2, 3)
        columns = _positions(chance, side, width, stride, mosaic)
        taps = torch.cat([-spread, spread], 1) if vary_scale else spread
        rows, columns = _nearest(rows + taps, height), _nearest(columns + taps, width)
        offsets = ((rows * width)[:, :, None] + columns[:, None]).flatten(1, 2)
        offsets = torch.where(chance.happens(0.5), offsets.transpose(2, 3), offsets)
        return self._gather(dark_start + offsets), self._gather(lit_start + offsets)

    def _gather(self, offsets: Tensor) -> Tensor:
        values = self.pixels[offsets]
        unit = values / 255 if values.dtype == torch.uint8 else (values.int() & 0xFFFF) / 65535
        return unit.mean(1).permute(0, 3, 1, 2)


def _positions(chance: Chance, side: int, extent: Tensor, stride: Tensor, mosaic: Tensor) -> Tensor:
    """Where to sample along one axis. A mosaic jumps, partway, to another place."""
    steps = torch.arange(side, device=chance.device)
    room = (extent - (side - 1) * stride).clamp(min=0)
    first, second = (chance.uniform() * room).floor(), (chance.uniform() * room).floor()
    jumped = mosaic & (steps > chance.uniform(0.3, 0.7) * side)
    positions = torch.where(jumped, second, first) + steps * stride
    return torch.where(chance.happens(0.5), positions.flip(3), positions)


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
