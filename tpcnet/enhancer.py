"""The front door: an image in, the same image well lit out."""

import functools
import logging
import math
import threading

import numpy as np

from tpcnet.backends import Choice, backend_named
from tpcnet.config import padded_side
from tpcnet.deploy.cache import graph_for
from tpcnet.deploy.graph import Graph
from tpcnet.deploy.interface import input_shape
from tpcnet.errors import ImageError, ModelError, TPCNetError
from tpcnet.files import StrPath
from tpcnet.hardware import require_memory
from tpcnet.pixels import Image, Runner, from_unit, run_on_images
from tpcnet.selection import candidates, fastest_within_gate
from tpcnet.sources import locate
from tpcnet.strength import apply_strength, check_strength

log = logging.getLogger(__name__)


class Enhancer:
    """Enhances RGB arrays of any size.

    `model` is the shipped default, a checkpoint or an exported graph. `backend`, `precision` and
    `device` are honoured or refused; `auto` takes the fastest that is within its parity gate on
    this machine, and `choice` says which. `colour_space` and `output_gain` are for the authors'
    checkpoints, which do not record them. Threads may share an instance; their calls take turns.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        device: str = "auto",
        strength: float = 1.0,
        colour_space: str | None = None,
        output_gain: float | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise TPCNetError(f"threads must be 1 or more, not {threads}")
        self.strength = check_strength(strength)
        self.source, self._threads = locate(model, colour_space, output_gain), threads
        self._info = self._graph.info if self.source.kind == "onnx" else None
        options = candidates(self.source, self._info, backend, device, precision)
        self.choice: Choice = fastest_within_gate(
            self.source, self._info, options, threads, self._load
        )
        self.runner = self._load(self.choice)
        self._lock = threading.Lock()
        self._most_pixels = 0
        log.info("using %s", self.choice)

    def __call__(self, image: Image, strength: float | None = None) -> Image:
        """H×W×3 RGB, or a batch N×H×W×3; uint8, uint16, or float in [0, 1].

        Returns a new array of the same shape and type.
        """
        strength = self.strength if strength is None else check_strength(strength)
        _check_image(image)
        images = image if image.ndim == 4 else image[None]
        with self._lock:
            self._check_fits(images)
            result = run_on_images(self.runner, images, bool(self._info and self._info.uint8))
        if result.dtype.kind == "f" and not np.isfinite(result).all():
            raise ModelError(f"{self.choice} gave NaN or infinity for this image; use FP32")
        if strength != 1:
            result = apply_strength(images, result, strength)
        if result.dtype.kind == "f":
            result = from_unit(result, image.dtype)
        return result.reshape(image.shape)

    @functools.cached_property
    def _graph(self) -> Graph:
        return graph_for(self.source)

    def _load(self, choice: Choice) -> Runner:
        graph = None if choice.backend == "torch" else self._graph
        return backend_named(choice.backend).load(self.source, graph, choice, self._threads)

    def _check_fits(self, images: Image) -> None:
        count, height, width, _ = images.shape
        info = self._info
        if info and info.size:
            fixed = input_shape(info.uint8, 1, info.size)
            if input_shape(info.uint8, count, (height, width)) != fixed:
                raise ImageError(
                    f"{self.source.path} is fixed at one image of {info.size[0]}x{info.size[1]}, "
                    f"and was given {count} of {height}x{width}; export it without --size"
                )
        padded = (count, padded_side(height), padded_side(width))
        if self.choice.device == "cpu" and math.prod(padded) > self._most_pixels:
            rate = backend_named(self.choice.backend).BYTES_PER_PIXEL[self.choice.precision]
            require_memory(padded, rate, str(self.choice))
            self._most_pixels = math.prod(padded)


def _check_image(image: Image) -> None:
    if not isinstance(image, np.ndarray):
        raise ImageError(f"expected a NumPy array, not {type(image).__name__}; use numpy.asarray")
    if image.ndim not in (3, 4) or image.shape[-1] != 3 or image.size == 0:
        raise ImageError(f"expected RGB shaped (height, width, 3), not an array of {image.shape}")
    if image.dtype.kind == "f":
        low, high = image.min(), image.max()
        if not 0 <= low <= high <= 1:
            raise ImageError(
                f"float pixels must lie in [0, 1], and these run from {low:g} to {high:g}; "
                "scale or clip them, or pass uint8"
            )
    elif image.dtype.kind != "u" or image.dtype.itemsize > 2:
        raise ImageError(f"expected uint8, uint16 or float pixels, not {image.dtype}; convert them")
