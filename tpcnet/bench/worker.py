"""One contender in a process of its own, so that its memory and its threads are its alone."""

import sys
import time
from pathlib import Path

import psutil

from tpcnet.backends.contract import KernelTime
from tpcnet.bench.contenders import Contender, Setup, prepare
from tpcnet.core.pixels import Image, to_unit
from tpcnet.workflows.isolation import Isolated, Steps


class Worker(Isolated):
    def __init__(self, contender: Contender, setup: Setup, image: Image) -> None:
        super().__init__(_steps, contender, setup, image)

    def warm_up(self) -> Image:
        """Returns the result as floats, for judging parity."""
        return self.ask()

    def time_once(self) -> tuple[float, float | None]:
        """Seconds for the whole call and, on a GPU, for its kernels alone."""
        return self.ask("time")

    def finish(self) -> tuple[int, list[KernelTime]]:
        """Its peak memory, and its profile by kernel."""
        return self.ask("finish")


def _steps(contender: Contender, setup: Setup, image: Image) -> Steps:
    enhance, runner = prepare(contender, setup)
    result = enhance(to_unit(image))
    enhance(image)
    request = yield result
    while request == "time":
        started = time.perf_counter()
        enhance(image)
        seconds = time.perf_counter() - started
        request = yield seconds, runner.last_run().kernel_seconds
    yield runner.last_run().device_bytes or peak_memory(), runner.profile(image[None])


def peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
