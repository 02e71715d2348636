"""Opening a video to read, and the kind of file to write, which is tried out in memory first."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av

from tpcnet.errors import ImageError
from tpcnet.media.formats import VIDEO_CONTAINERS
from tpcnet.media.photo import open_file

# Other demuxers take playlists, which would make a file fetch other files or addresses.
_DEMUXERS = {"format_whitelist": "mov,matroska,avi,mpegts"}
_PIPE = Path("a pipe")
REFUSALS = (av.FFmpegError, ValueError)  # how PyAV says no


@dataclass(frozen=True)
class Target:
    path: Path
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def variants(cls, path: Path) -> list["Target"]:
        """Blu-ray's kind of MPEG-TS holds PCM, and the plain kind holds AAC and Opus."""
        if path.suffix.lower() not in (".mts", ".m2ts"):
            return [cls(path)]
        return [cls(path, {"mpegts_m2ts_mode": mode}) for mode in "01"]

    @classmethod
    def y4m(cls) -> "Target":
        """Plain frames for a pipe, each sent at once. More than 8 bits are FFmpeg's extension."""
        return cls(_PIPE, {"strict": "unofficial", "flush_packets": "1"})

    @property
    def is_y4m(self) -> bool:
        return self.path == _PIPE

    @property
    def container(self) -> str:
        return "yuv4mpegpipe" if self.is_y4m else VIDEO_CONTAINERS[self.path.suffix.lower()]

    @property
    def has_timestamps(self) -> bool:
        """In AVI every track starts at zero, and frames are stored in the order of showing."""
        return self.container != "avi"

    def open(self, file: str | io.BytesIO) -> Any:
        return av.open(file, "w", self.container, container_options=self.options)

    def rehearse(self, write: Callable[[Any], object], check: Callable[[Any], Any]) -> Any:
        """What `check` says of the file that `write` fills, or None if FFmpeg refuses either.

        Muxers accept much that they then store wrongly, so only reading back tells what one holds.
        """
        memory = io.BytesIO()
        try:
            with self.open(memory) as file:
                write(file)
            memory.seek(0)
            with av.open(memory, "r", "mpegts" if self.container == "mpegts" else None) as file:
                return check(file) if len(file.streams) else None
        except REFUSALS:
            return None


@contextmanager
def reading(path: Path, by_index: bool = False) -> Iterator[Any]:
    """`by_index` reads an AVI where its index points, and not from one chunk to the next."""
    options = _DEMUXERS | ({"fflags": "+sortdts"} if by_index else {})
    with (
        open_file(path) as file,
        failing(f"{path} is truncated, damaged or no video", "copy it again"),
        av.open(file, "r", container_options=options) as video,
    ):
        if video.format.name == "avi":  # guessed times would make H.264 a frame late
            video.flags &= ~av.container.Flags.gen_pts.value
        yield video


def packets_of(video: Any) -> Iterator[Any]:
    """As far as the file makes sense. What lies beyond is for the caller to count as lost."""
    while True:
        try:
            yield from (packet for packet in video.demux() if packet.size)
        except av.error.BlockingIOError:  # MPEG-TS pauses after each 64 kB of damage
            continue
        except av.InvalidDataError:
            pass
        return


def is_cover(stream: Any) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def picture_of(video: Any, name: object) -> Any:
    pictures = [stream for stream in video.streams.video if not is_cover(stream)]
    if len(pictures) != 1:
        raise ImageError(f"{name} has {len(pictures)} video tracks; give a file with one")
    if pictures[0].codec_context is None:
        raise ImageError(f"FFmpeg has no decoder for the picture of {name}; convert it to H.264")
    return pictures[0]


def decoder_of(picture: Any) -> Any:
    """FFmpeg's own VP8 and VP9 decoders pass over the alpha that WebM keeps beside each frame."""
    decoder = picture.codec_context
    library = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(decoder.codec.canonical_name)
    tagged = any(key.lower() == "alpha_mode" for key in picture.metadata)
    if library and tagged and not (decoder.pix_fmt or "").endswith("le"):  # it has only 8 bits
        own, decoder = decoder, av.CodecContext.create(library, "r")
        for tag in ("color_range", "color_primaries", "color_trc", "chroma_sample_location"):
            setattr(decoder, tag, getattr(own, tag))
    decoder.thread_type = "SLICE"  # frame threads would hide decoding errors
    return decoder


@contextmanager
def failing(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except (*REFUSALS, OSError) as error:
        raise ImageError(f"{what} ({getattr(error, 'strerror', error)}); {remedy}") from error
