"""A live video through the network, into a pipe or a file. Only the picture is kept."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

from tpcnet.core.files import replacing
from tpcnet.core.pixels import Image
from tpcnet.errors import ImageError, TPCNetError
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.live_source import STANDARD_STREAM, Feed, LiveSource
from tpcnet.media.overlap import WriteBehind
from tpcnet.media.video_files import Target, failing, picture_of
from tpcnet.media.video_picture import PictureCoder, Waiting

log = logging.getLogger(__name__)


@dataclass
class LiveOutcome:
    enhanced: int = 0
    dropped: int = 0  # frames that came while the network was busy
    undecodable: int = 0  # packets
    error: TPCNetError | None = None  # that ended it early; the frames before it are kept


def enhance_live(
    source: LiveSource,
    output: Path,
    enhancer: Enhancer,
    stop: threading.Event,
    *,
    steady: bool = True,
    drops: bool = False,
    on_frame: Callable[[], object] = lambda: None,
) -> LiveOutcome:
    """Until the source ends, the output's reader leaves, or `stop` is set."""
    feed, outcome = Feed(source, drops, stop), LiveOutcome()
    if (first := next(frames := feed.frames(), None)) is None:
        if stop.is_set():
            return outcome
        raise ImageError(f"{source.name} ended before its first frame; check what sends it")
    picture = picture_of(feed.video, source.name)
    if len(feed.video.streams) > 1:
        log.warning("%s: only the picture is kept of a stream, and no sound", source.name)
    into_pipe = str(output) == STANDARD_STREAM or output.is_fifo()
    target = Target.y4m() if into_pipe else Target.variants(output)[0]
    coder = PictureCoder(picture, first, source.name, target, enhancer.runner.takes_only_bytes)
    enhance = enhancer.stream() if steady else enhancer

    with _writing(output, target) as bright, WriteBehind() as writer:
        coder.add_stream(bright, Fraction((first.best_effort_timestamp or 0) * picture.time_base))

        def encode(rgb: Image, rest: Waiting) -> None:
            bright.mux(coder.encode(rgb, rest))
            outcome.enhanced += 1

        try:
            for frame in chain([first], frames):
                rgb, rest = coder.decoded(frame)
                writer.put(encode, enhance(rgb, bits=coder.bits), rest)
                on_frame()
        except TPCNetError as error:
            outcome.error = error
        writer.finish()
        if outcome.error and not outcome.enhanced:
            raise outcome.error
        bright.mux(coder.finish())
    outcome.dropped, outcome.undecodable = feed.dropped, feed.undecodable
    return outcome


@contextmanager
def _writing(output: Path, target: Target) -> Iterator[Any]:
    with failing(f"cannot write {output}", "check the free space"):
        if target.is_y4m:
            location = "pipe:1" if str(output) == STANDARD_STREAM else f"file:{output}"
            with suppress(BrokenPipeError), target.open(location) as pipe:  # its reader has left
                yield pipe
        else:
            with replacing(output) as draft, target.open(f"file:{draft}") as file:
                yield file
