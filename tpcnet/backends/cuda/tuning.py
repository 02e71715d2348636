"""Choosing each kernel's blocks by timing them on this GPU, once."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import torch
import triton

from tpcnet.backends.cuda.launches import Launch, Uploaded, Workspace
from tpcnet.compiler.gpu.expressions import Blocks
from tpcnet.compiler.gpu.frame import Word
from tpcnet.compiler.gpu.kernels import Code, candidates
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.core.cache import Cached
from tpcnet.core.files import sha256
from tpcnet.core.hardware import usable_cores
from tpcnet.core.patience import ask_to_wait

log = logging.getLogger(__name__)

# Small frames want many small programs, and large ones few loads. Each has its own winners.
SIZES = ((256, 256), (720, 1280))
SECONDS = 50.0  # no compile starts after this, except one for each kernel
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
        ask_to_wait(SECONDS)
        log.info("compiling and tuning the kernels for this GPU (about a minute, once)")
        times = time_candidates(Uploaded(plan, device), first)
        winners = [[astuple(min(by, key=by.__getitem__)) for by in each] for each in times]
        memo.write_json(winners)
    codes = {(index, code.blocks): code for index, code in enumerate(first)}
    wanted = [[(index, Blocks(*blocks)) for index, blocks in enumerate(each)] for each in winners]
    for index, blocks in {pair for each in wanted for pair in each} - set(codes):
        codes[index, blocks] = plan.code(plan.kernels[index], blocks)
    return [[codes[pair] for pair in each] for each in wanted]


def time_candidates(uploaded: Uploaded, first: list[Code]) -> list[list[dict[Blocks, float]]]:
    """For each of `SIZES` and each kernel, the seconds of those that were compiled in time."""
    plan, deadline = uploaded.plan, time.monotonic() + SECONDS
    pixels = math.prod(SIZES[-1])
    block = torch.zeros(plan.working_bytes(pixels), dtype=torch.uint8, device=uploaded.device)
    spaces = [Workspace(uploaded, (1, *size), block) for size in SIZES]
    uploaded.frame[Word.HEIGHT] = 0  # so that the first and last kernels touch no image
    distinct = {code.text: code for code in first}
    # The kernels that move most come first, since time may run out.
    heaviest = sorted(distinct.values(), key=lambda code: -plan.traffic(code.kernel))
    tries = [
        (rank, code, each) for code in heaviest for rank, each in enumerate(candidates(code.kernel))
    ]
    tries.sort(key=lambda each: each[0])

    def compiled(rank: int, code: Code, blocks: Blocks) -> Code | None:
        if rank and time.monotonic() > deadline:
            return None
        code = plan.code(code.kernel, blocks) if rank else code
        with torch.cuda.device(uploaded.device):
            for launch in spaces[0].launches(code):
                launch.compile()
        return code

    with ThreadPoolExecutor(usable_cores()) as pool:
        codes = list(pool.map(lambda each: compiled(*each), tries))
    times: list[dict[str, dict[Blocks, float]]] = [{text: {} for text in distinct} for _ in SIZES]
    for (rank, original, blocks), code in zip(tries, codes, strict=True):
        try:
            for space, found in zip(spaces, times, strict=True) if code else ():
                assert code
                found[original.text][blocks] = seconds_of(space.launches(code))
        except triton.OutOfResources:
            if not rank:
                raise
    return [[found[code.text] for code in first] for found in times]


def compile_all(launches: Sequence[Launch], device: torch.device) -> None:
    """On every core. Triton keeps them in its own cache, so this is quick from then on."""

    def compile_one(launch: Launch) -> None:
        with torch.cuda.device(device):
            launch.compile()

    distinct = {(each.function, each.warps, each.stages): each for each in launches}
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(compile_one, distinct.values()))


def captured(launches: Sequence[Callable[[], None]]) -> torch.cuda.CUDAGraph:
    """`torch.cuda.graph` would also wait for the whole GPU, and empty the caller's caches."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for launch in launches:
                launch()
        finally:
            graph.capture_end()
    return graph


def seconds_of(launches: Sequence[Launch]) -> float:
    for launch in launches:
        launch()
    graph = captured(_REPEATS * list(launches))
    started, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    started.record()
    graph.replay()
    ended.record()
    ended.synchronize()
    return started.elapsed_time(ended) / 1000 / _REPEATS
