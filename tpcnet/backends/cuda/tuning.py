"""Choosing each kernel's blocks by timing them on this GPU, once."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import compress

import torch
import triton

from tpcnet.backends.cuda.launches import Launch, Uploaded, Workspace
from tpcnet.compiler.gpu.expressions import Blocks
from tpcnet.compiler.gpu.kernels import Code, candidates
from tpcnet.compiler.gpu.lowering import refusal
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.core.cache import Cached
from tpcnet.core.files import sha256
from tpcnet.core.hardware import usable_cores
from tpcnet.core.patience import ask_to_wait

log = logging.getLogger(__name__)

# Small frames want many small programs, and large ones few loads. Each has its own winners.
SIZES = ((256, 256), (720, 1280))
_SECONDS = 45.0  # no compile starts after this, except one for each kernel
_UNTUNED_SECONDS = 20.0  # an estimate
_REPEATS = 5


def size_class(pixels: int) -> int:
    """The index of the size whose winners suit this many pixels."""
    return min(range(len(SIZES)), key=lambda index: abs(math.log(math.prod(SIZES[index]) / pixels)))


def untuned(plan: Plan) -> list[Code]:
    return [plan.code(kernel, candidates(kernel)[0]) for kernel in plan.kernels]


def tuned(plan: Plan, device: torch.device) -> list[list[Code]]:
    """For each of `SIZES`, the code of every kernel."""
    first = untuned(plan)
    texts = sha256("".join(code.text for code in first).encode())
    options = [candidates(kernel) for kernel in plan.kernels]
    memo = Cached("tunings", texts, options, torch.cuda.get_device_name(device), triton.__version__)
    if (winners := memo.read_json()) is None:
        # FP32 serves deep pixels and judges FP16, and neither is worth a second minute.
        seconds = _SECONDS if plan.precision == "fp16" else 0
        ask_to_wait(max(seconds, _UNTUNED_SECONDS))
        log.info("compiling the %s kernels for this GPU (about a minute, once)", plan.precision)
        times = _time_candidates(Uploaded(plan, device), first, time.monotonic() + seconds)
        winners = [[astuple(min(by, key=by.__getitem__)) for by in each] for each in times]
        memo.write_json(winners)
    codes = {(index, code.blocks): code for index, code in enumerate(first)}
    wanted = [[(index, Blocks(*blocks)) for index, blocks in enumerate(each)] for each in winners]
    for index, blocks in {pair for each in wanted for pair in each} - set(codes):
        codes[index, blocks] = plan.code(plan.kernels[index], blocks)
    return [[codes[pair] for pair in each] for each in wanted]


def _time_candidates(
    uploaded: Uploaded, first: list[Code], deadline: float
) -> list[list[dict[Blocks, float]]]:
    """For each of `SIZES` and each kernel, the seconds of those that were compiled in time."""
    plan, device = uploaded.plan, uploaded.device
    block = torch.zeros(plan.working_bytes(math.prod(SIZES[-1])), dtype=torch.uint8, device=device)
    # The frame's words are all zero, so the first and last kernels touch no image.
    spaces = [Workspace(uploaded, (1, *size), block) for size in SIZES]
    waiting = {code.text: candidates(code.kernel) for code in first}
    # Those that move most come first, since time may run out.
    kernels = {
        code.text: code.kernel for code in sorted(first, key=lambda e: -plan.traffic(e.kernel))
    }
    times: list[dict[str, dict[Blocks, float]]] = [{text: {} for text in kernels} for _ in SIZES]
    for rank in range(max(map(len, waiting.values()))):
        tries = [
            (text, plan.code(kernel, waiting[text][rank]))
            for text, kernel in kernels.items()
            if rank < len(waiting[text]) and (not rank or time.monotonic() < deadline)
        ]
        launches = [spaces[0].launches(code)[0] for _, code in tries]
        built = compile_all(launches, device, deadline if rank else None)
        for (text, code), launch in zip(tries, launches, strict=True):
            if launch not in built:
                if rank:
                    continue
                raise refusal(code.kernel.outputs[0], "does not compile for this GPU, or fit it")
            for space, found in zip(spaces, times, strict=True):
                found[text][code.blocks] = seconds_of(space.launches(code))
    return [[found[code.text] for code in first] for found in times]


def compile_all(
    launches: Sequence[Launch], device: torch.device, deadline: float | None = None
) -> set[Launch]:
    """On every core; Triton keeps them on disk. Gives those that fit, and began by `deadline`."""
    limit = triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]

    def is_usable(launch: Launch) -> bool:
        if deadline and time.monotonic() > deadline:
            return False
        try:
            with torch.cuda.device(device):
                return launch.compile().metadata.shared <= limit
        except (triton.TritonError, RuntimeError) as error:
            log.warning("Triton cannot compile a kernel: %s", str(error).rpartition("\n")[2])
            return False

    distinct = {(each.function, each.warps, each.stages): each for each in launches}.values()
    with ThreadPoolExecutor(usable_cores()) as pool:
        return set(compress(distinct, pool.map(is_usable, distinct)))


def captured(launches: Sequence[Launch], repeats: int = 1) -> torch.cuda.CUDAGraph:
    """On the current stream. They also run once, since a kernel is loaded on its first launch."""
    for launch in launches:
        launch()
    # `torch.cuda.graph` would also wait for the whole GPU, and empty the caller's caches.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for launch in repeats * list(launches):
            launch()
    finally:
        graph.capture_end()
    return graph


def seconds_of(launches: Sequence[Launch]) -> float:
    graph = captured(launches, _REPEATS)
    started, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    started.record()
    graph.replay()
    ended.record()
    ended.synchronize()
    return started.elapsed_time(ended) / 1000 / _REPEATS
