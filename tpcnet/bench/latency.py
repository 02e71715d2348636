"""Timing all contenders at one size: same input, warm-up first, turns interleaved."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np

from tpcnet.backends.contract import KernelTime
from tpcnet.bench.contenders import Contender, Setup
from tpcnet.bench.worker import Worker
from tpcnet.core.hardware import free_memory
from tpcnet.core.pixels import Image
from tpcnet.parity.gates import Parity, measure
from tpcnet.workflows.isolation import IsolatedError

log = logging.getLogger(__name__)

_PROCESS_BYTES = 600_000_000
_SETTLE_SECONDS = 0.03  # a runtime's threads spin for a while after a call
_MIN_RUNS, _MAX_RUNS = 3, 100


@dataclass
class Timing:
    contender: Contender
    parity: Parity
    seconds: list[float] = field(default_factory=list)
    kernel_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    profile: list[KernelTime] = field(default_factory=list)

    @property
    def kernel_median(self) -> float | None:
        return float(np.median(self.kernel_seconds)) if self.kernel_seconds else None

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def within_gate(self) -> bool:
        return self.parity.passes(self.contender.choice.precision)


def time_all(
    contenders: list[Contender], setup: Setup, image: Image, expected: Image, seconds_each: float
) -> list[Timing]:
    timings = []
    for group in _groups_that_fit(contenders, image.shape[0] * image.shape[1]):
        with ExitStack() as stack:
            running = []
            for contender in group:
                worker = stack.enter_context(closing(Worker(contender, setup, image)))
                try:
                    running.append(
                        (worker, Timing(contender, measure(worker.warm_up()[None], expected)))
                    )
                except IsolatedError as error:  # such as torch.compile without a C++ compiler
                    cause = str(error).partition("\n")[0]
                    log.warning("left out %s on %s: %s", contender.variant, contender.choice, cause)
            _take_turns(running, seconds_each)
            timings += [timing for _, timing in running]
    return sorted(timings, key=lambda timing: timing.median)


def best_stock(timings: list[Timing], device: str) -> Timing | None:
    return min(_stock(timings, device), key=lambda timing: timing.median, default=None)


def best_stock_kernels(timings: list[Timing], device: str) -> float | None:
    """The least time on the GPU itself, which no stock path's work on the host can flatter."""
    return min(filter(None, (each.kernel_median for each in _stock(timings, device))), default=None)


def _stock(timings: list[Timing], device: str) -> list[Timing]:
    return [
        timing
        for timing in timings
        if timing.contender.is_stock
        and timing.within_gate
        and timing.contender.choice.device == device
    ]


def _take_turns(running: list[tuple[Worker, Timing]], seconds_each: float) -> None:
    for turn in range(_MAX_RUNS):
        for worker, timing in running:
            if turn < _MIN_RUNS or sum(timing.seconds) + turn * _SETTLE_SECONDS < seconds_each:
                time.sleep(_SETTLE_SECONDS)
                whole, kernels = worker.time_once()
                timing.seconds.append(whole)
                timing.kernel_seconds += [] if kernels is None else [kernels]
    for worker, timing in running:
        timing.peak_bytes, timing.profile = worker.finish()


def _groups_that_fit(contenders: list[Contender], pixels: int) -> Iterator[list[Contender]]:
    """One group, unless the contenders together would not fit in memory."""
    group: list[Contender] = []
    room = budget = 0.8 * free_memory()
    for contender in contenders:
        choice = contender.choice
        rate = choice.bytes_per_pixel
        # WebGPU's adapter may share the host's memory.
        needed = _PROCESS_BYTES + (0 if choice.device == "cuda" else rate * pixels)
        if group and needed > room:
            yield group
            group, room = [], budget
        group.append(contender)
        room -= needed
    yield group
