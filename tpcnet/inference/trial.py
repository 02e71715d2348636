"""Racing the ways to run a model on the sample photo, and dropping those that get it wrong."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tpcnet.backends import BACKENDS, Choice
from tpcnet.core.hardware import cpu_name
from tpcnet.core.pixels import Image, RunBatch, run_on_images
from tpcnet.errors import GpuError, ModelError, ParityError, TPCNetError, UnavailableError
from tpcnet.graph import GraphInfo
from tpcnet.parity.findings import enforce, judge_each
from tpcnet.parity.probes import Case, dark_photo, extreme_frames

log = logging.getLogger(__name__)

_SIZE = (128, 192)
_EXPOSURES = (0.3, 1.0, 3.0)
_CLEAR_WIN = 0.8  # a busy moment must not overturn the usual order for good


class Trial:
    def __init__(
        self,
        info: GraphInfo | None,
        load: Callable[[Choice], RunBatch],
        judge: RunBatch | None = None,
    ) -> None:
        """`judge` runs the graph as it is written. A graph that we did not ship needs one."""
        size = (info and info.size) or _SIZE
        self._load, self._takes_bytes = load, bool(info and info.uint8)
        self.was_disturbed = False  # by a failure that may pass, such as a full GPU
        self._photos = [
            Case("the sample photo", dark_photo(size, each)[None]) for each in _EXPOSURES
        ]
        self._extremes = extreme_frames(size)
        self._has_judge, self._judge_rounds = bool(judge), bool(info and info.precision != "fp32")
        self._expected = [
            run_on_images(judge, photo.images, self._takes_bytes) for photo in self._photos if judge
        ]
        if not all(np.isfinite(each).all() for each in self._expected):
            raise ModelError(
                "the model gives NaN or infinity for the sample photo; use an earlier checkpoint, "
                "or export the graph again"
            )

    def winner(self, options: list[Choice]) -> Choice:
        """`options` come in their usual order of speed.

        All are held against the judge, or else against the most trusted one in FP32. With neither,
        the precision was asked for, and only speed counts.
        """
        in_fp32 = [option for option in options if option.precision == "fp32"]
        safest = max(in_fp32, key=lambda option: BACKENDS[option.backend].trust, default=None)
        times: dict[Choice, float] = {}
        if safest and not self._has_judge:
            self._expected, times[safest] = self._run(safest, self._photos)
        winner, best, timed = None, math.inf, set[tuple[str, str]]()
        failures: list[Exception] = []
        for option in options:
            if option not in times and _cannot_win(option, timed):
                continue
            try:
                extremes = self._extremes if safest and option != safest else []
                seconds = times.get(option) or self._checked_seconds(option, extremes)
            except (RuntimeError, TPCNetError) as error:
                failures.append(error)
                self.was_disturbed |= not isinstance(error, ParityError | UnavailableError)
                if len(options) > 1:
                    _say_passed_over(option, error)
                continue
            timed.add((option.backend, option.device))
            if seconds < _CLEAR_WIN * best:
                winner, best = option, seconds
        if winner:
            return winner
        if isinstance(failures[-1], TPCNetError):
            raise failures[-1]
        if options[-1].device != "cpu":
            raise GpuError(f"{options[-1]} failed ({failures[-1]}); run tpcnet check")
        raise UnavailableError(
            f"none of {', '.join(map(str, options))} works ({failures[-1]}); see tpcnet info"
        )

    def _checked_seconds(self, option: Choice, extremes: list[Case]) -> float:
        """Raises `ParityError` for an option that misses its gate."""
        # A looser gate could hide that a backend misreads the graph. A GPU is spared this, since
        # another engine takes minutes to build.
        is_lowered = option.precision != "fp32" and not self._judge_rounds
        if self._has_judge and is_lowered and option.device == "cpu":
            self._checked_seconds(replace(option, precision="fp32"), [])
        results, seconds = self._run(option, self._photos + extremes)
        if self._expected:
            cases, expected = self._photos + extremes, [*self._expected, *[None] * len(extremes)]
            findings = judge_each(cases, results, expected, option.precision, self._judge_rounds)
            remedy = "use --precision fp32" if is_lowered else _remedy_for_misreading(option)
            enforce(findings, str(option), remedy)
        return seconds

    def _run(self, option: Choice, frames: list[Case]) -> tuple[list[Image], float]:
        runner, results, seconds = self._load(option), [], []
        for frame in frames:
            started = time.perf_counter()
            results.append(run_on_images(runner, frame.images, self._takes_bytes))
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


def _say_passed_over(option: Choice, error: Exception) -> None:
    if isinstance(error, UnavailableError):  # not for this model
        log.debug("passing over %s: %s", option, error)
    elif isinstance(error, ParityError):
        log.info("passing over %s: %s", option, str(error).rpartition(";")[0])
    else:  # such as a full GPU
        log.warning("passing over %s, which failed: %s", option, error)


def _remedy_for_misreading(option: Choice) -> str:
    other = "openvino" if option.backend == "onnxruntime" else "onnxruntime"
    return f"it does not run the graph as written, so use --backend {other}, or export it again"
