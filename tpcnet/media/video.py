"""A video, streamed through PyAV: its picture enhanced, and all else kept."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from tpcnet.enhancer import Enhancer
from tpcnet.errors import ImageError
from tpcnet.media.formats import VIDEO_CONTAINERS
from tpcnet.media.overlap import WriteBehind, read_ahead
from tpcnet.media.photo import open_file
from tpcnet.media.video_picture import PictureCoder
from tpcnet.pixels import Image

log = logging.getLogger(__name__)

# Other demuxers take playlists, which would make a file fetch other files or addresses.
_DEMUXERS = {"format_whitelist": "mov,matroska,avi,mpegts"}
_MISSING_SECONDS = 1.0


def enhance_video(
    source: Path,
    draft: Path,
    output: Path,
    enhancer: Enhancer,
    steady: bool,
    on_frame: Callable[[int, int | None], None],
) -> None:
    """Writes to `draft`, in the container that `output` names."""
    with _reading(source) as dark:  # rotation and colour tags are known only from a frame
        first = next(dark.decode(_picture_of(dark, source)), None)
    if first is None:
        raise ImageError(f"{source} holds no frame; copy it again")
    container = VIDEO_CONTAINERS[output.suffix.lower()]
    with (
        _reading(source) as dark,
        _failing(f"cannot write {output}", "try a name that ends in .mkv"),
        av.open(f"file:{draft}", "w", container) as bright,
    ):
        picture = _picture_of(dark, source)
        coder = PictureCoder(picture, first, source, enhancer.runtime.model.takes_bytes)
        copies = _add_streams(dark, bright, picture, coder, source)
        timings: deque[tuple[int, int]] = deque()

        def copy(packet: Any) -> None:
            packet.stream = copies[packet.stream_index]
            bright.mux(packet)

        def encode(rgb: Image, timing: tuple[int, int]) -> None:
            bright.mux(coder.encode(rgb, *timing))

        with read_ahead(_contents(dark, picture, coder, source)) as items, WriteBehind() as writer:

            def frames() -> Iterator[Image]:
                for item in items:
                    if not isinstance(item, av.Packet):
                        timings.append(item[1])
                        yield item[0]
                    elif item.stream_index in copies:
                        writer.put(copy, item)

            total = picture.frames or _estimated_frames(dark, picture)
            for done, rgb in enumerate(enhancer.frames(frames(), steady=steady), 1):
                writer.put(encode, rgb, timings.popleft())
                on_frame(done, total)
            writer.finish()
        bright.mux(coder.finish())


def _contents(dark: Any, picture: Any, coder: PictureCoder, name: Path) -> Iterator[Any]:
    """Other streams' packets as they are, and frames as RGB with their timing."""
    picture.codec_context.thread_type = "SLICE"  # frame threads would hide decoding errors
    reached = 0.0
    with _failing(f"{name} is truncated or damaged", "copy it again"):
        for packet in dark.demux():
            if packet.pts is not None:
                reached = max(reached, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if packet.stream is picture:
                yield from map(coder.decoded, packet.decode())
            elif packet.size:
                yield packet
    promised = (dark.duration or 0) / av.time_base
    if reached and reached < 0.98 * promised - _MISSING_SECONDS:
        raise ImageError(
            f"{name} is truncated: it ends at {float(reached):.1f} s of {promised:.1f}; "
            "copy it again"
        )


def _picture_of(dark: Any, name: Path) -> Any:
    cover = av.stream.Disposition.attached_pic
    pictures = [stream for stream in dark.streams.video if not stream.disposition & cover]
    if len(pictures) != 1:
        raise ImageError(f"{name} has {len(pictures)} video tracks; give a file with one")
    if pictures[0].codec_context is None:
        raise ImageError(f"FFmpeg has no decoder for the picture of {name}; convert it to H.264")
    return pictures[0]


def _add_streams(
    dark: Any, bright: Any, picture: Any, coder: PictureCoder, name: Path
) -> dict[int, Any]:
    """In their old order. Returns the copied ones, by their old index."""
    bright.metadata.update(dark.metadata)
    bright.set_chapters(dark.chapters())
    copies = {}
    for stream in dark.streams:
        if stream.type == "data":  # timecodes and phones' sensor logs: FFmpeg cannot write them
            log.info("%s: leaving out data track %d", name, stream.index)
            continue
        if stream is picture:
            new = coder.add_stream(bright)
        else:
            new = copies[stream.index] = bright.add_stream_from_template(stream, opaque=True)
        new.metadata.update(stream.metadata)
        new.disposition = stream.disposition
    return copies


def _estimated_frames(dark: Any, picture: Any) -> int | None:
    return round((dark.duration or 0) / av.time_base * (picture.guessed_rate or 0)) or None


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    with (
        open_file(path) as file,
        _failing(f"{path} is truncated, damaged or no video", "copy it again"),
        av.open(file, "r", container_options=_DEMUXERS) as dark,
    ):
        yield dark


@contextmanager
def _failing(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        raise ImageError(f"{what} ({getattr(error, 'strerror', error)}); {remedy}") from error
