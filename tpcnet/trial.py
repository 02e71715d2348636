"""Racing the ways to run a model against each other, on the sample photo."""

import logging
import math
import time
from collections.abc import Callable

from tpcnet.backends import Choice
from tpcnet.deploy.graph import GraphInfo
from tpcnet.deploy.parity import Parity, describe_gate, measure
from tpcnet.deploy.probes import dark_photo, extreme_frames
from tpcnet.errors import GpuError, ImageError, ModelError, UnavailableError
from tpcnet.hardware import cpu_name
from tpcnet.pixels import Image, Runner, run_on_images, to_unit

log = logging.getLogger(__name__)

_SIZE = (128, 192)
_EXPOSURES = (0.3, 1.0, 3.0)
_TRUSTED = ("onnxruntime", "openvino", "torch", "tensorrt", "llvm")
_CLEAR_WIN = 0.8  # a busy moment must not overturn the usual order for good


class Trial:
    def __init__(self, info: GraphInfo | None, load: Callable[[Choice], Runner]) -> None:
        size = (info and info.size) or _SIZE
        self._load, self._takes_bytes = load, bool(info and info.uint8)
        self._photos = [dark_photo(size, exposure)[None] for exposure in _EXPOSURES]
        self._extremes = [case.images for case in extreme_frames(size)]

    def winner(self, options: list[Choice]) -> Choice:
        """`options` come in their usual order of speed.

        All are held against one in FP32, as the export held its graph against the reference.
        Where no option is FP32, the precision was asked for, and only speed is judged.
        """
        in_fp32 = [option for option in options if option.precision == "fp32"]
        exact = min(in_fp32, key=lambda option: _TRUSTED.index(option.backend), default=None)
        expected, exact_seconds = self._run(exact, self._photos) if exact else ([], math.inf)
        winner, best, timed = None, math.inf, set[tuple[str, str]]()
        for option in options:
            if option != exact and _cannot_win(option, timed):
                continue
            seconds = exact_seconds if option == exact else self._seconds(option, expected)
            timed |= {(option.backend, option.device)} if seconds < math.inf else set()
            if seconds < _CLEAR_WIN * best:
                winner, best = option, seconds
        if winner is None:
            raise UnavailableError(f"none of {', '.join(map(str, options))} works; see tpcnet info")
        return winner

    def _seconds(self, option: Choice, expected: list[Image]) -> float:
        """Infinite for an option that fails, or misses its gate."""
        try:
            results, seconds = self._run(option, self._photos + self._extremes * bool(expected))
        except UnavailableError as error:  # not for this model
            log.debug("passing over %s: %s", option, error)
            return math.inf
        except (RuntimeError, GpuError, ImageError, ModelError) as error:  # such as a full GPU
            log.warning("passing over %s, which failed: %s", option, error)
            return math.inf
        if expected and (miss := _first_miss(results, expected, option.precision)):
            log.info("%s is outside the %s: %s", option, describe_gate(option.precision), miss)
            return math.inf
        return seconds

    def _run(self, option: Choice, frames: list[Image]) -> tuple[list[Image], float]:
        runner, results, seconds = self._load(option), [], []
        for frame in frames:
            started = time.perf_counter()
            results.append(run_on_images(runner, frame, self._takes_bytes))
            seconds.append(time.perf_counter() - started)
        return results, min(seconds)


def _cannot_win(option: Choice, timed: set[tuple[str, str]]) -> bool:
    """Given the backends and devices that have passed. Each try costs a first run a second."""
    if option.device == "cpu" and ("llvm", "cpu") in timed:
        # Some of Intel's CPUs are slow at our BF16, and have matrix units that OpenVINO uses.
        if "Intel" not in cpu_name():
            return True
        if option.backend == "llvm":
            return False
    return (option.backend, option.device) in timed


def _first_miss(results: list[Image], expected: list[Image], precision: str) -> Parity | None:
    """Results beyond the expected ones need only be finite."""
    wanted = expected + results[len(expected) :]
    parities = (measure(found, to_unit(each)) for found, each in zip(results, wanted, strict=True))
    return next((parity for parity in parities if not parity.passes(precision)), None)
