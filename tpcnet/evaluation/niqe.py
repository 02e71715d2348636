"""NIQE (Mittal, Soundararajan and Bovik, 2013): how far an image is from pristine statistics."""

import math
from pathlib import Path

import numpy as np
from scipy import ndimage, special

from tpcnet.core.pixels import Image, to_unit
from tpcnet.errors import ImageError, ModelError

_BLOCK = 96
_SHAPES = np.arange(0.2, 10.001, 0.001)
_MOMENT_RATIOS = (
    special.gamma(2 / _SHAPES) ** 2 / special.gamma(1 / _SHAPES) / special.gamma(3 / _SHAPES)
)
_HALVING_TAPS = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256  # MATLAB's antialiased bicubic


class Niqe:
    def __init__(self, pristine_model: Path) -> None:
        try:
            with np.load(pristine_model) as model:
                self._mean, self._covariance = model["mu_pris_param"][0], model["cov_pris_param"]
                self._window = model["gaussian_window"]
        except (KeyError, ValueError, TypeError, EOFError) as error:
            raise ModelError(f"{pristine_model} is not NIQE's niqe_pris_params.npz") from error

    def __call__(self, image: Image) -> float:
        rows, columns = image.shape[0] // _BLOCK, image.shape[1] // _BLOCK
        if rows * columns < 2:
            raise ImageError(f"NIQE needs at least {_BLOCK}x{2 * _BLOCK} pixels")
        unit = to_unit(image[: rows * _BLOCK, : columns * _BLOCK])
        luma = np.rint(16 + unit @ np.array([65.481, 128.553, 24.966]))
        features = np.hstack(
            [self._features(luma, _BLOCK), self._features(_halve(luma), _BLOCK // 2)]
        )
        whole = features[np.isfinite(features).all(1)]
        if len(whole) < 2:
            raise ImageError("NIQE is not defined for an image without texture")
        offset = self._mean - np.nanmean(features, 0)
        spread = np.linalg.pinv((self._covariance + np.cov(whole, rowvar=False)) / 2)
        return math.sqrt(offset @ spread @ offset)

    def _features(self, luma: Image, block: int) -> Image:
        mean = ndimage.convolve(luma, self._window, mode="nearest")
        variance = ndimage.convolve(luma * luma, self._window, mode="nearest") - mean * mean
        contrast = (luma - mean) / (np.sqrt(np.abs(variance)) + 1)
        tiles = contrast.reshape(-1, block, luma.shape[1] // block, block).swapaxes(1, 2)
        tiles = tiles.reshape(-1, block, block)
        shape, left, right = _fit_asymmetric_gaussian(tiles)
        features = [shape, (left + right) / 2]
        for neighbour in ((0, 1), (1, 0), (1, 1), (1, -1)):
            shape, left, right = _fit_asymmetric_gaussian(tiles * np.roll(tiles, neighbour, (1, 2)))
            centre = (right - left) * special.gamma(2 / shape) / special.gamma(1 / shape)
            features += [shape, centre, left, right]
        return np.stack(features, 1)


def _fit_asymmetric_gaussian(tiles: Image) -> tuple[Image, Image, Image]:
    """By matching moments: each tile's shape, and its scale on either side of zero."""
    values = tiles.reshape(len(tiles), -1)
    squares = values * values
    with np.errstate(all="ignore"):  # a flat tile has no fit, and is left out
        left, right = (
            np.sqrt((squares * side).sum(1) / side.sum(1)) for side in (values < 0, values > 0)
        )
        skew = left / right
        ratio = np.abs(values).mean(1) ** 2 / squares.mean(1)
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = np.interp(ratio, _MOMENT_RATIOS, _SHAPES)
    scale = np.sqrt(special.gamma(1 / shape) / special.gamma(3 / shape))
    return shape, left * scale, right * scale


def _halve(luma: Image) -> Image:
    for axis in (0, 1):
        smooth = ndimage.correlate1d(luma, _HALVING_TAPS, axis, mode="reflect")
        luma = smooth.take(range(1, luma.shape[axis], 2), axis)
    return luma
