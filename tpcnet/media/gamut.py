"""RGB in any colour space to the sRGB that the network knows, and its result back again.

    space = space_of_codes(primaries, transfer, name)
    bright = space.from_srgb(enhancer(space.to_srgb(dark)), dark)

The network sees each colour clipped to sRGB, as an sRGB screen shows it. What the clipping took
is given back to the result, brightened as its pixel was.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tpcnet.core.pixels import Image
from tpcnet.errors import ImageError

Chromaticities = tuple[float, ...]  # x and y of red, green, blue and white

D50 = np.array([0.9642, 1.0, 0.8249])  # the white that ICC profiles are adapted to
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_PART_ROWS, _PIXELS_AT_ONCE = 64, 1 << 14  # their floats stay in the cache
_REACH = 2  # of the mean that tells colour from noise, in pixels
_ROUNDING = 1e-6  # of float32, with room to spare
_STEPS = 65535  # of the tables from light to values
# A channel with this share of its pixel's brightest is well inside the gamut.
_INSIDE = 0.15


@dataclass(frozen=True)
class Curve:
    """From stored values to light, both from 0 to 1, in ICC's terms.

    It is (a·x + b)^gamma + e from x = d up, and c·x + f below; or else evenly spaced samples.
    """

    gamma: float = 1.0
    a: float = 1.0
    b: float = 0.0
    c: float = 0.0
    d: float = 0.0
    e: float = 0.0
    f: float = 0.0
    samples: bytes = b""  # float32; as bytes they are quick to hash

    def light(self, values: Image) -> Image:
        if self.samples:
            samples = np.frombuffer(self.samples, np.float32)
            return np.interp(values, np.linspace(0, 1, len(samples)), samples)
        power = np.maximum(self.a * values + self.b, 0) ** self.gamma + self.e
        return np.where(values >= self.d, power, self.c * values + self.f).clip(0, 1)


SRGB_CURVE = Curve(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


@dataclass(frozen=True)
class Space:
    colorants: tuple[tuple[float, ...], ...]  # the matrix from linear RGB to XYZ under D50
    curves: tuple[Curve, ...]  # of red, green and blue

    @classmethod
    def of(cls, chromaticities: Chromaticities, curve: Curve) -> "Space":
        x, y = np.reshape(chromaticities, (4, 2)).T
        points = np.array([x, y, 1 - x - y])
        primaries, white = points[:, :3], points[:, 3] * (1 / float(y[3]))
        to_xyz = primaries * np.linalg.solve(primaries, white)
        to_d50 = np.linalg.inv(_BRADFORD) * (_BRADFORD @ D50 / (_BRADFORD @ white)) @ _BRADFORD
        return cls(tuple(map(tuple, (to_d50 @ to_xyz).tolist())), (curve,) * 3)

    @property
    def is_sound(self) -> bool:
        """Its curves rise, and its primaries make colours and a white. A damaged tag's may not."""
        with np.errstate(all="ignore"):
            lights = [curve.light(np.linspace(0, 1, 256)) for curve in self.curves]
        rise = all(np.isfinite(light).all() and light[-1] > light[0] + 0.5 for light in lights)
        white = np.linalg.solve(SRGB.colorants, self.colorants).sum(1)
        return bool(rise and abs(np.linalg.det(self.colorants)) > 1e-3 and white.min() > 0.1)

    @functools.cached_property
    def is_srgb(self) -> bool:
        """To within a level, since the common sRGB profiles each round it in their own way."""
        levels = np.linspace(0, 1, 256)
        low, high = (SRGB_CURVE.light(levels + step / 255) for step in (-1, 1))
        lights = [_light(curve, len(levels)) for curve in self.curves]
        same_curves = all(((low <= light) & (light <= high)).all() for light in lights)
        return same_curves and np.allclose(self._matrix, np.eye(3), atol=0.004)

    def to_srgb(self, rgb: Image, dtype: DTypeLike = np.uint16) -> Image:
        """H×W×3, uint8 or uint16, as the network needs it. If it is sRGB, the same array.

        The default has 16 bits whatever `rgb` has: rounding a dark picture twice would band it.
        """
        return rgb if self.is_srgb else self.convert(rgb, SRGB, dtype)

    def convert(self, rgb: Image, target: "Space", dtype: DTypeLike) -> Image:
        """Colours that `target` does not have are clipped."""
        converted = np.empty(rgb.shape, dtype)
        matrix = np.linalg.solve(target._matrix, self._matrix)
        for place in _parts(rgb):
            target._store(matrix @ self._load(rgb[place]), converted[place])
        return converted

    def from_srgb(self, result: Image, original: Image, dtype: DTypeLike | None = None) -> Image:
        """The network's `result` for `to_srgb(original)`, in this space and `original`'s type."""
        if self.is_srgb:
            return result
        rgb = np.empty(original.shape, dtype or original.dtype)
        inverse = np.linalg.inv(self._matrix)
        for place in _parts(rgb):
            light = SRGB._load(result[place])
            around = self._matrix @ self._load(surrounded := _with_surroundings(original, place))
            if around.min() < -_ROUNDING or around.max() > 1 + _ROUNDING:
                _restore_clipped(light, around.reshape(3, *surrounded.shape[:2]))
            self._store(inverse @ light, rgb[place])
        return rgb

    @functools.cached_property
    def _matrix(self) -> Image:
        """To linear sRGB. Its rows sum to 1, so that grey stays grey."""
        matrix = np.linalg.solve(SRGB.colorants, self.colorants)
        return (matrix / matrix.sum(1, keepdims=True)).astype(np.float32)

    def _load(self, pixels: Image) -> Image:
        """Three rows of light."""
        light = np.empty((3, *pixels.shape[:2]), np.float32)
        for channel, curve in enumerate(self.curves):
            table = _light(curve, np.iinfo(pixels.dtype).max + 1)
            table.take(pixels[..., channel], out=light[channel], mode="clip")
        return light.reshape(3, -1)

    def _store(self, light: Image, pixels: Image) -> None:
        """It uses `light` up."""
        np.sqrt(light.clip(0, 1, out=light), out=light)
        light *= _STEPS
        steps = np.rint(light, out=light).astype(np.intp).reshape(3, *pixels.shape[:2])
        for channel, curve in enumerate(self.curves):
            pixels[..., channel] = _values(curve, pixels.dtype).take(steps[channel], mode="clip")


def _parts(rgb: Image) -> Iterator[tuple[slice, slice]]:
    height, width, _ = rgb.shape
    columns = min(width, _PIXELS_AT_ONCE // min(height, _PART_ROWS))
    rows = _PIXELS_AT_ONCE // columns
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            yield slice(top, min(top + rows, height)), slice(left, min(left + columns, width))


def _with_surroundings(rgb: Image, place: tuple[slice, slice]) -> Image:
    """`_REACH` more pixels on each side. Past the picture's edge, the last ones are repeated."""
    wider = tuple(slice(max(0, side.start - _REACH), side.stop + _REACH) for side in place)
    missing = [
        (max(0, _REACH - side.start), max(0, side.stop + _REACH - length))
        for side, length in zip(place, rgb.shape, strict=False)
    ]
    return np.pad(rgb[wider], [*missing, (0, 0)], "edge") if any(map(any, missing)) else rgb[wider]


@functools.lru_cache(32)
def _light(curve: Curve, count: int) -> Image:
    """For each stored value. Black is no light, as with a viewer's black point compensation."""
    light = np.maximum.accumulate(curve.light(np.linspace(0, 1, count)))
    return ((light - light[0]) / (1 - light[0])).astype(np.float32)


@functools.lru_cache(32)
def _values(curve: Curve, dtype: np.dtype[np.integer]) -> Image:
    """For even steps in the square root of light, which are fine enough in the shadows."""
    light, first = np.unique(_light(curve, _STEPS + 1), return_index=True)
    values = np.interp(np.linspace(0, 1, _STEPS + 1) ** 2, light, first / _STEPS)
    return np.rint(values * np.iinfo(dtype).max).astype(dtype)


def _restore_clipped(result: Image, around: Image) -> None:
    """In linear sRGB: three rows, and three planes of the original with its surroundings.

    If the network changed nothing, `result` becomes the original.
    """
    original = around[:, _REACH:-_REACH, _REACH:-_REACH].reshape(3, -1)
    seen = original.clip(0, 1)
    brightest, was = np.maximum(result.max(0), 1e-9), np.maximum(seen.max(0), 1e-9)
    own_loss = (original - seen) / was
    # Noise in the shadows falls outside the gamut too, and must not come back brightened. So the
    # more a pixel was brightened, the more its surroundings say what it has lost.
    size = 2 * _REACH + 1
    height, width = (side - size + 1 for side in around.shape[1:])
    down = functools.reduce(np.add, (around[:, top : top + height] for top in range(size)))
    nearby = functools.reduce(np.add, (down[..., left : left + width] for left in range(size)))
    nearby = nearby.reshape(3, -1)
    loss = np.minimum(nearby, 0) / np.maximum(nearby.max(0), 1e-9)
    loss += (own_loss - loss) * np.minimum(was / brightest, 1)
    # A colour that the network moved well inside the gamut stays there.
    at_edge = np.maximum(1 - result / (_INSIDE * brightest), loss > 0)
    result += loss * at_edge * brightest


# By ITU-T H.273's numbers. Any other number says nothing, and is taken for sRGB.
_D65, _C = (0.3127, 0.3290), (0.310, 0.316)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
PRIMARIES: dict[int, Chromaticities] = {
    1: (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *_D65),  # sRGB and BT.709
    4: (0.670, 0.330, 0.210, 0.710, 0.140, 0.080, *_C),  # NTSC of 1953
    5: (0.640, 0.330, 0.290, 0.600, 0.150, 0.060, *_D65),  # PAL
    **dict.fromkeys((6, 7), (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *_D65)),  # SMPTE C
    8: (0.681, 0.319, 0.243, 0.692, 0.145, 0.049, *_C),  # film
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65),  # BT.2020
    10: (1, 0, 0, 1, 0, 0, 1 / 3, 1 / 3),  # XYZ
    11: (*_P3, 0.314, 0.351),  # DCI-P3
    12: (*_P3, *_D65),  # Display P3
    22: (0.630, 0.340, 0.295, 0.605, 0.155, 0.077, *_D65),  # EBU 3213
}
# BT.709 and its like describe a camera. Screens show their values as they show sRGB's.
_CURVES = {4: Curve(2.2), 5: Curve(2.8), 8: Curve(1.0), 17: Curve(2.6)}
_UNLEARNED = {9: "logarithmic", 10: "logarithmic", 16: "HDR (PQ)", 18: "HDR (HLG)"}

SRGB = Space.of(PRIMARIES[1], SRGB_CURVE)


def check_transfer(transfer: int, name: object) -> None:
    if transfer in _UNLEARNED:
        raise ImageError(
            f"{name} is {_UNLEARNED[transfer]}, which the network has not learned; "
            "tone-map it to SDR first"
        )


def space_of_codes(primaries: int, transfer: int, name: object) -> Space:
    """By ITU-T H.273's numbers, as video, HEIC, AVIF and PNG give them. HDR is refused."""
    check_transfer(transfer, name)
    return Space.of(PRIMARIES.get(primaries, PRIMARIES[1]), _CURVES.get(transfer, SRGB_CURVE))
