"""The encoder that suits a video's picture, and the timing of its frames."""

import logging
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np

from tpcnet.core.pixels import Image
from tpcnet.errors import ImageError
from tpcnet.media.video_colour import Converter, Tags, Unseen, depth, has_alpha, is_grey, is_rgb
from tpcnet.media.video_files import Target, decoder_of

log = logging.getLogger(__name__)

# Each at a quality where the loss is hard to see.
_ENCODERS: dict[str, tuple[str, dict[str, str]]] = {
    "h264": ("libx264", {"crf": "16", "preset": "fast"}),
    "vp9": ("libvpx-vp9", {"crf": "20", "b": "0", "cpu-used": "4", "row-mt": "1"}),
    "hevc": ("libx265", {"crf": "17", "preset": "fast", "x265-params": "log-level=none"}),
    "prores": ("prores_ks", {"profile": "3"}),
    "ffv1": ("ffv1", {}),
}
_UNCOMPRESSED = "rawvideo"
_TRIAL_SIDE = 64


@dataclass(frozen=True)
class _Coding:
    codec: str
    pixels: str
    tags: Tags


@dataclass(frozen=True)
class Waiting:
    """All of a frame that waits while the network has its colours."""

    unseen: Unseen
    time: int
    duration: int


class PictureCoder:
    def __init__(
        self, picture: Any, first: Any, name: object, target: Target, eight_bit: bool
    ) -> None:
        self._picture, self._first, self._name, self._target = picture, first, name, target
        self.bits, self._has_alpha = depth(first.format), has_alpha(first)
        space = Tags.of(first).space(name)
        _check_suitable(first, name, eight_bit and self.bits > 8)
        self._coding, keeps_rotation = self._choose()
        coding = self._coding
        keeps_space = coding.tags.space(name) == space
        self._converter = Converter(space, keeps_space, coding.pixels, coding.tags, eight_bit)
        bits = depth(av.VideoFormat(coding.pixels))
        losses = {
            "its primaries and curve, so its colours become sRGB": not keeps_space,
            "its rotation, so it will show as it is stored": not keeps_rotation,
            f"its {self.bits} bits, so it gets {bits}": bits < self.bits,
        }
        for loss in filter(losses.get, losses):
            log.warning("%s: %s in %s cannot hold %s", name, coding.codec, target.path.name, loss)
        self._durations: dict[int, int] = {}
        self._last_time: int | None = None

    def add_stream(self, container: Any, origin: Fraction) -> Any:
        """The source's time `origin` becomes zero."""
        self._origin = round(origin / self._picture.time_base)
        self._stream = self._add(container, self._coding, self._first.width, self._first.height)
        return self._stream

    def decoded(self, frame: Any) -> tuple[Image, Waiting]:
        if (frame.width, frame.height) != (self._first.width, self._first.height):
            raise ImageError(f"{self._name} changes size midway; cut it there, or scale it")
        if not self._has_alpha and has_alpha(frame):
            raise ImageError(f"{self._name} turns transparent midway; cut it there")
        time = frame.best_effort_timestamp  # AVI and cut streams have none, or out of order
        if self._last_time is not None and (time is None or time <= self._last_time):
            time = self._last_time + (1 if time is not None else frame.duration or 1)
        time = self._last_time = time or 0
        rgb, unseen = self._converter.to_srgb(frame)
        return rgb, Waiting(unseen, time, frame.duration or 0)

    def encode(self, rgb: Image, waiting: Waiting) -> list[Any]:
        frame = self._converter.to_frame(rgb, waiting.unseen)
        frame.pts, frame.time_base = waiting.time - self._origin, self._picture.time_base
        self._durations[frame.pts] = waiting.duration
        return self._timed(self._stream.encode(frame))

    def finish(self) -> list[Any]:
        return self._timed(self._stream.encode(None))

    def _timed(self, packets: list[Any]) -> list[Any]:
        """Encoders drop durations, and the last frame's decides the video's length."""
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
        return packets

    def _choose(self) -> tuple[_Coding, bool]:
        """The source's codec where we can, and else the first that the container holds.

        Its tags are those that a player will find, which not every container keeps as they were.
        """
        own = self._picture.codec_context.codec.canonical_name
        others = ["prores", "vp9", "ffv1"] if self._has_alpha else list(_ENCODERS)
        if self._has_alpha and self._target.container != "mov":
            others.remove("prores")  # few players take it anywhere else
        if self._target.container == "mp4":
            others.remove("ffv1")  # which few players take there
        codecs = [each for each in (own, *others) if each in _ENCODERS]
        codecs = [_UNCOMPRESSED] if self._target.is_y4m else codecs
        formats = {codec: pixels for codec in codecs if (pixels := self._pixel_format(codec))}
        # Of a deep video, 8 bits would band, so an encoder that has no more comes last.
        for codec, pixels in sorted(
            formats.items(), key=lambda each: depth(av.VideoFormat(each[1])) == 8 < self.bits
        ):
            tags = Tags.of(self._first)
            coding = _Coding(
                codec, pixels, tags if is_rgb(av.VideoFormat(pixels)) else tags.for_yuv()
            )
            seen = self._target.rehearse(partial(self._write_trial, coding), _first_frame)
            if seen is not None and has_alpha(seen) >= self._has_alpha:
                return replace(coding, tags=Tags.of(seen)), seen.rotation == self._first.rotation
        problem = "the transparency" if self._has_alpha else "the picture"
        raise ImageError(
            f"{self._target.path.name} cannot hold {problem} of {self._name}; "
            "try a name that ends in .mkv"
        )

    def _write_trial(self, coding: _Coding, container: Any) -> None:
        stream = self._add(container, coding, _TRIAL_SIDE, _TRIAL_SIDE)
        frame = av.VideoFrame(_TRIAL_SIDE, _TRIAL_SIDE, coding.pixels)
        for plane in frame.planes:
            plane.update(bytes(plane.buffer_size))
        coding.tags.put_on(frame)
        frame.pts, frame.time_base = 0, self._picture.time_base
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            packet.duration = self._first.duration or 1
            container.mux(packet)

    def _add(self, container: Any, coding: _Coding, width: int, height: int) -> Any:
        picture, (encoder, options) = self._picture, _ENCODERS.get(coding.codec, (coding.codec, {}))
        if not self._target.has_timestamps:
            options = options | {"bf": "0"}
        if coding.codec == "prores" and "444" in coding.pixels:
            options = {"profile": "4"}
        stream = container.add_stream(encoder, picture.guessed_rate or 25, options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = width, height, coding.pixels
        stream.time_base = context.time_base = picture.time_base
        for tag, value in vars(coding.tags).items():
            setattr(context, tag.replace("chroma_", "chroma_sample_"), value)
        if picture.sample_aspect_ratio:
            context.sample_aspect_ratio = picture.sample_aspect_ratio
        if coding.codec == "hevc" and self._target.container in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # the only one that Apple's players take
        stored = picture.codec_context.coded_side_data.get("display_matrix")
        if (matrix := self._first.side_data.get("DISPLAYMATRIX", stored)) is not None:
            stream.set_display_matrix(np.frombuffer(matrix, np.int32).tolist())
        return stream

    def _pixel_format(self, codec: str) -> str | None:
        """The nearest to the source's that the encoder takes, with fewer bits only if it must."""
        first, alpha = self._first, "a" * self._has_alpha
        chroma = first.format.chroma_width(4), first.format.chroma_height(4)
        layout = {(2, 2): "420", (2, 4): "422"}.get(chroma, "444")
        layout = "420" if is_grey(first.format) else layout
        own = first.format.name.replace("yuvj", "yuv")
        if first.width % 2 or first.height % 2:  # which subsampled H.264 cannot have
            own, layout = "", "444"
        if codec == "vp9" and alpha:  # libvpx calls all else experimental
            own, layout = "", "420"
        wanted = [own] * own.startswith(("yuv", "gray"))
        if codec == "ffv1" and is_rgb(first.format):  # it stays lossless
            wanted = [f"gbr{alpha}p{self.bits}le", "bgra" if alpha else "bgr0"]
        for bits in sorted((8, 10, 12, 16), key=lambda n: (n < self.bits, abs(n - self.bits))):
            wanted += [f"yuv{alpha}{each}p" + f"{bits}le" * (bits > 8) for each in (layout, "444")]
        if codec == _UNCOMPRESSED:
            return wanted[0]
        offered = {each.name for each in av.Codec(_ENCODERS[codec][0], "w").video_formats or ()}
        return next((name for name in wanted if name in offered), None)


def _first_frame(video: Any) -> Any:
    for picture in video.streams.video:
        if picture.codec_context is not None:
            decoder = decoder_of(picture)
            frames = (frame for each in video.demux(picture) for frame in decoder.decode(each))
            return next(frames, None)
    return None


def _check_suitable(frame: Any, name: object, too_deep: bool) -> None:
    if frame.interlaced_frame:
        raise ImageError(f"{name} is interlaced; deinterlace it first")
    if too_deep:
        raise ImageError(
            f"{name} has over 8 bits, which this model would cut; use one exported without --uint8"
        )
