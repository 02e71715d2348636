"""Work in a process of its own, so that a crash or a hang there costs only that work."""

import faulthandler
import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from tpcnet.errors import TPCNetError

Failure = Literal["failed", "crashed", "hung"]
Steps = Generator[Any, Any, None]  # yields each answer, and is sent each later request

_SECONDS_TO_END = 3
_KEPT_OUTPUT_BYTES = 8000


class IsolatedError(TPCNetError):
    """The work gave no answer. `output` is the end of what it printed, tracebacks included."""

    def __init__(self, failure: Failure, message: str, output: str) -> None:
        super().__init__(message)
        self.failure, self.output = failure, output


class Isolated:
    """Runs `steps(*arguments)` in a new process, as far as its next `yield` for each `ask`."""

    def __init__(self, steps: Callable[..., Steps], *arguments: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tpcnet-", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "output")
        self._log.touch()
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, self._log, steps, arguments))
        self._process.start()
        far_end.close()

    def ask(self, request: Any = None, timeout: float | None = None) -> Any:
        """The first request is None."""
        try:
            self._pipe.send(request)
            if not self._pipe.poll(timeout):
                self._stop()
                raise self._error("hung", f"no answer within {timeout:g} seconds")
            answer, message = self._pipe.recv()
        except (EOFError, OSError) as error:
            self._process.join(_SECONDS_TO_END)
            raise self._error("crashed", _cause_of_death(self._process.exitcode)) from error
        if message is not None:
            raise self._error("failed", message)
        return answer

    def close(self) -> None:
        self._stop()
        self._pipe.close()
        self._folder.cleanup()

    def _stop(self) -> None:
        for stop in (self._process.terminate, self._process.kill):
            stop()
            self._process.join(_SECONDS_TO_END)

    def _error(self, failure: Failure, message: str) -> IsolatedError:
        with self._log.open("rb") as log:
            if self._log.stat().st_size > _KEPT_OUTPUT_BYTES:
                log.seek(-_KEPT_OUTPUT_BYTES, os.SEEK_END)
                log.readline()  # half a path could not be told for one, and so not hidden
            return IsolatedError(failure, message, log.read().decode(errors="replace"))


def _serve(
    pipe: Connection, log: Path, steps: Callable[..., Steps], arguments: tuple[Any, ...]
) -> None:
    with log.open("ab") as file:  # by descriptor, since drivers print past Python
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable(all_threads=False)
    if os.name == "posix":  # tells where it hung
        faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    warnings.simplefilter("ignore")
    try:
        running = steps(*arguments)
        while True:
            pipe.send((running.send(pipe.recv()), None))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        traceback.print_exc()
        name = "" if isinstance(error, TPCNetError) else f"{type(error).__name__}: "
        pipe.send((None, name + str(error).strip()))


def _cause_of_death(status: int | None) -> str:
    if status is None or status >= 0:
        return f"its process ended with status {status}"
    if -status == signal.SIGKILL:
        return "its process was killed, probably for lack of memory"
    return f"its process died of signal {-status} ({signal.strsignal(-status)})"
