"""One contender in a process of its own, so that its memory and its threads are its alone."""

import multiprocessing
import sys
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from tpcnet.bench.contenders import Contender, Setup, prepare
from tpcnet.errors import TPCNetError
from tpcnet.pixels import Image, to_unit


class WorkerError(TPCNetError):
    """A contender could not run; the others go on."""


class Worker:
    def __init__(self, contender: Contender, setup: Setup, image: Image) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, contender, setup, image))
        self._process.start()
        far_end.close()

    def warm_up(self) -> Image:
        """Returns the result as floats, for judging parity."""
        return self._ask("warm up")

    def time_once(self) -> tuple[float, float | None]:
        """Seconds for the whole call and, on a GPU, for its kernels alone."""
        return self._ask("time")

    def peak_memory(self) -> int:
        return self._ask("memory")

    def close(self) -> None:
        self._process.terminate()
        self._process.join()
        self._pipe.close()

    def _ask(self, request: str) -> Any:
        try:
            self._pipe.send(request)
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise WorkerError("its process died, probably for lack of memory") from error
        if isinstance(answer, WorkerError):
            raise answer
        return answer


def _serve(pipe: Connection, contender: Contender, setup: Setup, image: Image) -> None:
    warnings.simplefilter("ignore")
    try:
        pipe.recv()
        enhance, runner = prepare(contender, setup)
        result = enhance(to_unit(image))
        enhance(image)
        pipe.send(result)
        while pipe.recv() == "time":
            started = time.perf_counter()
            enhance(image)
            seconds = time.perf_counter() - started
            pipe.send((seconds, getattr(runner(), "kernel_seconds", lambda: None)()))
        on_gpu = getattr(runner(), "device_bytes", None)
        pipe.send(on_gpu() if on_gpu else peak_memory(contender.choice.device))
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:  # such as torch.compile without a C++ compiler
        pipe.send(WorkerError(str(error).strip().partition("\n")[0] or repr(error)))


def peak_memory(device: str) -> int:
    if device == "cuda":
        import torch

        return torch.cuda.max_memory_reserved()
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
