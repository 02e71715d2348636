"""Holding every usable backend and precision against the reference graph, on this machine.

This process loads no runtime and asks no driver, since either could take the report down with it.
"""

import contextlib
import importlib.metadata
import math
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tpcnet.backends import BACKENDS, Choice
from tpcnet.core.hardware import cpu_name, free_memory, usable_cores
from tpcnet.core.pixels import Image
from tpcnet.parity.gates import describe_gate, measure
from tpcnet.parity.probes import CHECK_BYTES_PER_PIXEL, FULL_HD
from tpcnet.version import __version__
from tpcnet.workflows.check import steps
from tpcnet.workflows.check.report import Frame, Report, Row
from tpcnet.workflows.isolation import Isolated, IsolatedError, Steps

TIMEOUT_SECONDS = 180.0
# TensorRT builds an engine for each size and type of pixel. This way two engines cover both types.
FRAMES = (Frame((250, 333), in_floats=True), Frame(FULL_HD, in_floats=False))

_STAND_IN_SIZES = ((720, 1280), (540, 960), (360, 640))  # where the reference has too little memory
_PROCESS_BYTES = 300_000_000
_PACKAGES = (
    "numpy",
    "onnx",
    "onnxruntime",
    "pyvips",
    "cuda-bindings",
    "cuda-core",
    "triton",
    "wgpu",
)

Place = tuple[str, str]  # a backend and a device


def check(
    places: Sequence[Place],
    timeout: float = TIMEOUT_SECONDS,
    on_row: Callable[[Report], None] = lambda _: None,
) -> Report:
    """A backend's process is ended after `timeout` seconds. `on_row` gets the report so far."""
    started, report = time.monotonic(), Report(_versions(places), _describe_host())
    for row in _rows(places, timeout, report.machine):
        report.rows.append(row)
        report.seconds = time.monotonic() - started
        on_row(report)
    report.finished = True
    return report


def _rows(places: Sequence[Place], timeout: float, machine: dict[str, Any]) -> Iterator[Row]:
    for device, describe in (("cuda", steps.describe_cuda), ("gpu", steps.describe_webgpu)):
        if device not in {each for _, each in places}:
            continue
        with contextlib.closing(Isolated(describe)) as process:
            try:  # in parts, so that a driver that hangs has told its version
                while facts := process.ask(timeout=timeout):
                    machine |= facts
            except IsolatedError as error:
                yield _failure(f"the driver for {device}", None, error)

    choices = []
    for backend, device in places:
        subject = f"{backend} on {device}"
        try:
            offered = _answer(timeout, steps.ask_precisions, backend, device)
        except IsolatedError as error:
            yield _failure(subject, None, error)
            continue
        if isinstance(offered, str):
            yield Row(subject, "unusable", reason=offered)
        else:
            choices += [Choice(backend, device, precision) for precision in offered]

    for frame in FRAMES:
        if frame != FRAMES[0] and machine.get("webgpu_is_software"):
            reason = "its adapter is software, and would take minutes"
            on_software = [choice for choice in choices if choice.device == "gpu"]
            yield from (Row(str(choice), "skipped", frame, reason) for choice in on_software)
            choices = [choice for choice in choices if choice not in on_software]
        if choices:
            yield from _rows_at(frame, choices, timeout)


def _rows_at(wanted: Frame, choices: list[Choice], timeout: float) -> Iterator[Row]:
    free = free_memory()
    sizes = [wanted.size, *(size for size in _STAND_IN_SIZES if size < wanted.size)]
    size = next((size for size in sizes if _reference_bytes(size) <= free), None)
    if size != wanted.size:
        needed = _reference_bytes(wanted.size)
        reason = f"it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free"
        yield Row("the reference", "skipped", wanted, reason)
    if size is None:
        return
    frame = Frame(size, wanted.in_floats)
    try:
        expected = _answer(max(timeout, TIMEOUT_SECONDS), steps.run_reference, frame)
    except IsolatedError as error:
        yield _failure("the reference", frame, error)
        return
    for choice in choices:
        yield _judged(choice, frame, expected, timeout)


def _reference_bytes(size: tuple[int, int]) -> int:
    return _PROCESS_BYTES + CHECK_BYTES_PER_PIXEL * math.prod(size)


def _judged(choice: Choice, frame: Frame, expected: Image, timeout: float) -> Row:
    try:
        answer = _answer(timeout, steps.run_choice, choice, frame)
    except IsolatedError as error:
        return _failure(str(choice), frame, error)
    if isinstance(answer, str):
        return Row(str(choice), "skipped", frame, answer)
    results, times = answer
    parity = measure(np.stack(results), expected)
    if parity.passes(choice.precision):
        return Row(str(choice), "ok", frame, parity=parity, times=times)
    reason = f"outside the {describe_gate(choice.precision)}: {parity}"
    return Row(str(choice), "wrong", frame, reason, parity=parity, times=times)


def _answer(timeout: float, work: Callable[..., Steps], *arguments: Any) -> Any:
    with contextlib.closing(Isolated(work, *arguments)) as process:
        return process.ask(timeout=timeout)


def _failure(subject: str, frame: Frame | None, error: IsolatedError) -> Row:
    remedy = "; if it is only slow, raise --timeout" if error.failure == "hung" else ""
    return Row(subject, error.failure, frame, f"{error}{remedy}", error.output)


def _describe_host() -> dict[str, Any]:
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "free_gigabytes": round(free_memory() / 1e9, 1),
    }


def _versions(places: Sequence[Place]) -> dict[str, str]:
    runtimes = [name for backend, _ in places for name in BACKENDS[backend].distributions]
    versions = {"tpcnet": __version__}
    for name in (*runtimes, *_PACKAGES):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
