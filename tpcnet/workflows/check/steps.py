"""What a check does in its processes. All that touches a runtime or a driver is here."""

import time
from statistics import median

from tpcnet.backends import BACKENDS, Choice, webgpu
from tpcnet.core import hardware
from tpcnet.core.pixels import Image, to_unit
from tpcnet.core.sources import DEFAULT_GRAPH
from tpcnet.errors import TooLargeError, UnavailableError
from tpcnet.graph import load_graph
from tpcnet.graph.session import Evaluator
from tpcnet.inference.enhancer import Enhancer
from tpcnet.parity.probes import dark_photo, extreme_frames
from tpcnet.workflows.check.report import Frame, Times
from tpcnet.workflows.isolation import Steps

_NO_LIMIT_GB = 1e6  # so that only the memory that is really free decides
_TIMED_SECONDS, _MOST_TIMED_CALLS = 1.0, 20


def describe_cuda() -> Steps:
    driver = hardware.cuda_driver_version()
    yield {"cuda_driver": driver and f"{driver[0]}.{driver[1]}"}
    yield {"nvidia_gpu": hardware.gpu_problem() or hardware.gpu_name()}
    yield {}


def describe_webgpu() -> Steps:
    try:
        adapter = webgpu.adapter()
    except UnavailableError:  # the backend's own row says why
        yield {"webgpu_adapter": None}
    else:
        yield {
            "webgpu_adapter": adapter.name,
            "webgpu_driver": adapter.driver,
            "webgpu_is_software": adapter.is_software,
            "webgpu_largest_buffer": adapter.largest_buffer,
        }
    yield {}


def ask_precisions(backend: str, device: str) -> Steps:
    """Its precisions, or why it has none."""
    try:
        yield BACKENDS[backend].precisions(device)
    except UnavailableError as error:
        yield str(error)


def run_reference(frame: Frame) -> Steps:
    yield Evaluator(load_graph(DEFAULT_GRAPH)).enhance(dark_photo(frame.size)[None])


def run_choice(choice: Choice, frame: Frame) -> Steps:
    """The photo's first and last results with the times, or why the photo does not fit whole.

    Other frames go first, so that a replay which leaves the last result in place is found out.
    `Enhancer` raises for any float result that is not finite.
    """
    photo = dark_photo(frame.size)
    extremes = [case.images[0] for case in extreme_frames(frame.size)]
    if frame.in_floats:
        photo, extremes = to_unit(photo), list(map(to_unit, extremes))

    started = time.perf_counter()
    enhancer = Enhancer(
        None, choice.backend, choice.precision, device=choice.device, max_memory=_NO_LIMIT_GB
    )
    if not _fits_whole(enhancer, frame):
        yield "it would go in tiles, for too little memory or too small buffers"
        return
    enhancer(extremes.pop())
    start_up = time.perf_counter() - started
    for extreme in extremes if frame.in_floats else []:
        enhancer(extreme)

    results, seconds = list[Image](), list[float]()
    while sum(seconds) < _TIMED_SECONDS and len(seconds) < _MOST_TIMED_CALLS:
        started = time.perf_counter()
        results[1:] = [enhancer(photo)]
        seconds.append(time.perf_counter() - started)
    yield results, Times(start_up, 1000 * median(seconds), len(seconds))


def _fits_whole(enhancer: Enhancer, frame: Frame) -> bool:
    """Tiles estimate the image's statistics, so the gates do not apply to them."""
    try:
        return bool(enhancer.capacity.images_at_once(1, *frame.size))
    except TooLargeError:
        return False
