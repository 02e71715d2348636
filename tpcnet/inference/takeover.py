"""`auto` starts on the CPU, and a GPU takes over once the work repays its start-up.

Nobody tells us how much work is to come. So the time spent without a GPU is its credit, and it may
keep the user waiting for as long as that: a short job never waits, and a long one waits at most as
long as it has already run.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tpcnet.backends import PLACES
from tpcnet.core import hardware
from tpcnet.core.cache import Cached
from tpcnet.core.patience import Patience, TooLongAWait, ask_to_wait, within
from tpcnet.errors import ImageError, ParityError, TPCNetError, UnavailableError
from tpcnet.inference import parts
from tpcnet.inference.placement import Placement
from tpcnet.inference.selection import circumstances
from tpcnet.parity.probes import dark_photo

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Shape = tuple[int, ...]

# Estimates, in seconds. A backend adds its own, for what it has to build.
_FINDING = 0.5  # the driver and its GPU
_STARTING = 2.0  # a runtime that has won here before
_TRYING = 10.0  # one that has still to pass its gate and win its race
_RETRYING = 60.0  # of work without a GPU that failed, since memory may have come free by then
_FOR_A_PIXEL = 1e-6  # on one core
_VERDICT_LASTS = 7 * 24 * 3600  # a GPU may have lost because another program kept it busy

_RACE_SIZE = (720, 1280)  # on a small frame, launches cost more than arithmetic
_KEPT_SHAPES = 1000


class Takeover:
    """Gives each job to the first GPU backend that it can afford, or else to the CPU."""

    def __init__(self, cpu: Placement) -> None:
        self.cpu = self.current = cpu
        devices = ("cuda", "gpu") if hardware.cuda_driver_version() else ("gpu",)
        self._offers = [_Offer(cpu, name, device) for name, device in PLACES if device in devices]
        self._reasons: dict[str, str] = {}  # why a backend is out of the running
        self._said: set[str] = set()

    def run(self, shape: Shape, job: Callable[[Placement], Result]) -> Result:
        """`job` works on N×H×W×3 pixels, and may be started again elsewhere."""
        cores = self.cpu.request.threads or hardware.usable_cores()
        on_cpu = math.prod(shape[:3]) * _FOR_A_PIXEL / cores
        passed_over: list[_Offer] = []

        def run_on(placement: Placement) -> Result:
            started = time.monotonic()
            result = job(placement)
            for offer in passed_over:
                offer.credit += time.monotonic() - started
            self._move_to(placement)
            return result

        for offer in list(self._offers):
            try:
                return offer.run(shape, on_cpu, run_on)
            except TooLongAWait:
                pass
            except (UnavailableError, ParityError) as error:
                self._offers.remove(offer)
                self._reasons[offer.backend] = str(error)
            except (ImageError, MemoryError) as error:  # the CPU may have room for this one
                self._say(f"{offer.backend} cannot take every image, so some go elsewhere", error)
            except (RuntimeError, TPCNetError) as error:
                offer.rest()
                self._say(f"{offer.backend} failed, and will be tried again later", error)
            passed_over.append(offer)
        result = run_on(self.cpu)
        self._explain_idle_gpu()
        return result

    def _move_to(self, placement: Placement) -> None:
        if placement is not self.current and self.current is self.cpu:
            self.cpu.release()
        self.current = placement
        if placement is not self.cpu and (choice := str(placement.choice)) not in self._said:
            self._said.add(choice)
            log.info("using %s, now that the work repays its start-up", choice)

    def _say(self, event: str, error: Exception) -> None:
        if event not in self._said:
            self._said.add(event)
            log.warning("%s: %s", event, error)

    def _explain_idle_gpu(self) -> None:
        """Each explanation is given once on a machine, not once for each photo."""
        if not self._offers:
            lines = [f"{backend}: {reason}" for backend, reason in self._reasons.items()]
            text = "\n  ".join(["no GPU is used:", *lines])
        elif self._said:
            return
        else:
            text = (
                "a GPU takes over only when a job is long enough to repay its start-up; "
                "--device gpu uses it at once"
            )
        if text not in self._said:
            self._said.add(text)
            if not (memo := Cached("choices", text)).read_json():
                log.info(text)
                memo.write_json(True)


class _Offer:
    """One GPU backend, which is loaded and tried only as far as its credit pays for."""

    def __init__(self, cpu: Placement, backend: str, device: str) -> None:
        self.backend, self.credit = backend, 0.0
        self._cpu = cpu
        self._request = replace(cpu.request, backend=backend, device=device, is_from_auto=True)
        self._verdict: Cached | None = None
        self._has_started = self._has_won = False
        self._placement: Placement | None = None
        self._waits: dict[Shape | None, float] = {}  # those refused; under None, that for opening

    def run(self, shape: Shape, on_cpu: float, job: Callable[[Placement], Result]) -> Result:
        """Raises `TooLongAWait` until the credit and this job's own time cover the wait."""
        key = shape if self._has_won else None
        # A size that comes only once must pay for its own engine.
        credit = self.credit if key is None or key in self._waits else min(self.credit, 0)
        patience = Patience(allowed := credit + on_cpu)
        if (wait := self._waits.get(key, 0)) > allowed:
            raise TooLongAWait(wait)
        try:
            with within(patience):
                result = job(self._open())
        except TooLongAWait as refusal:
            if len(self._waits) >= _KEPT_SHAPES:
                self._waits.clear()
            self._waits[shape if self._has_won else None] = refusal.seconds
            raise
        finally:
            self.credit -= min(max(self.credit, 0), allowed - patience.seconds_left)
        self._waits.pop(shape, None)
        return result

    def rest(self) -> None:
        """Drops all that it holds, since a failure may have left it broken."""
        self._placement, self.credit = None, -_RETRYING

    def _open(self) -> Placement:
        cpu, model = self._cpu, self._cpu.model
        if self._verdict is None:
            ask_to_wait(_FINDING)
            places = [(each.backend, each.device) for each in (self._request, cpu.choice)]
            self._verdict = Cached(
                "choices", "race", circumstances(model.source, self._request, places)
            )
        if not self._has_started:
            verdict = self._fresh_verdict()
            if verdict is not None:
                _require_win(verdict)
            ask_to_wait(_TRYING if verdict is None else _STARTING)
            self._has_started = True
        self._placement = self._placement or Placement(model, self._request, cpu.max_memory)
        if not self._has_won:
            if (verdict := self._fresh_verdict()) is None:
                verdict = _race_seconds(self._placement) / _race_seconds(cpu)
                self._verdict.write_json({"ratio": verdict, "time": time.time()})
            _require_win(verdict)
            self._has_won = True
        return self._placement

    def _fresh_verdict(self) -> float | None:
        """The GPU's time over the CPU's."""
        match self._verdict and self._verdict.read_json():
            case {"ratio": float(ratio), "time": float(when)}:
                return ratio if ratio < 1 or time.time() - when < _VERDICT_LASTS else None
        return None


def _require_win(ratio: float) -> None:
    if ratio >= 1:
        raise UnavailableError(f"it took {ratio:.1f} times as long as the CPU")


def _race_seconds(placement: Placement) -> float:
    """The whole way from bytes to bytes. The first run pays for what is built or compiled."""
    info, capacity = placement.model.info, placement.capacity_for(shallow=True)
    frame, seconds = dark_photo((info and info.size) or _RACE_SIZE)[None], []
    for _ in range(3):
        started = time.perf_counter()
        parts.start(frame, capacity, 1, shallow=True)()
        seconds.append(time.perf_counter() - started)
    return min(seconds)
