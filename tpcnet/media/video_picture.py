"""A video's frames to RGB and back, by its colour tags, and the encoder that suits it."""

from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from tpcnet.errors import ImageError
from tpcnet.media.codecs.frames import check_not_hdr
from tpcnet.pixels import Image

# Each at a quality where the loss is hard to see.
_ENCODERS: dict[str, tuple[str, dict[str, str]]] = {
    "h264": ("libx264", {"crf": "16", "preset": "fast"}),
    "vp9": ("libvpx-vp9", {"crf": "20", "b": "0", "cpu-used": "4", "row-mt": "1"}),
    "hevc": ("libx265", {"crf": "17", "preset": "fast", "x265-params": "log-level=none"}),
    "prores": ("prores_ks", {"profile": "3"}),
    "ffv1": ("ffv1", {}),
}
# By ITU-T H.273's numbers.
_MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
}
_RGB, _UNSPECIFIED = 0, 2
_EXACTLY = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")


class PictureCoder:
    def __init__(self, picture: Any, first: Any, name: Path, eight_bit: bool) -> None:
        self._picture, self._first, self._name = picture, first, name
        self._bits = max(component.bits for component in first.format.components)
        _check_suitable(first, name, eight_bit and self._bits > 8)
        # 16 bits even for an 8-bit video: rounding a dark frame twice would band it.
        self._rgb = "rgb24" if eight_bit else "rgb48le"
        self._tags = {tag: getattr(first, tag) for tag in _TAGS}
        if first.format.is_rgb or first.format.has_palette:
            self._tags |= {"colorspace": 1, "color_range": ColorRange.MPEG}
        self._to_rgb, self._to_yuv = VideoReformatter(), VideoReformatter()
        self._durations: dict[int, int] = {}
        self._last_time: int | None = None

    def add_stream(self, container: Any) -> Any:
        """In the source's codec where we can, and else the first that the container takes."""
        picture, first = self._picture, self._first
        own = picture.codec_context.codec.canonical_name
        is_ts = container.format.name == "mpegts"  # which does not say what it takes
        taken = {"libx264", "libx265"} if is_ts else container.supported_codecs
        codec = next(n for n in (own, *_ENCODERS) if n in _ENCODERS and _ENCODERS[n][0] in taken)
        encoder, options = _ENCODERS[codec]
        in_order = {"bf": "0"} if container.format.name == "avi" else {}  # AVI has no timestamps
        self._stream = stream = container.add_stream(
            encoder, picture.guessed_rate or 25, options | in_order
        )
        context = stream.codec_context
        context.width, context.height = first.width, first.height
        context.pix_fmt = self._pixel_format({each.name for each in context.codec.video_formats})
        stream.time_base = context.time_base = picture.time_base
        for tag, value in self._tags.items():
            setattr(context, tag, value)
        if picture.sample_aspect_ratio:
            context.sample_aspect_ratio = picture.sample_aspect_ratio
        if codec == "hevc" and container.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # the only one that Apple's players take
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
            stream.set_display_matrix(np.frombuffer(matrix, np.int32).tolist())
        return stream

    def decoded(self, frame: Any) -> tuple[Image, tuple[int, int]]:
        """RGB, and the frame's time and duration."""
        if (frame.width, frame.height) != (self._first.width, self._first.height):
            raise ImageError(f"{self._name} changes size midway; cut it there, or scale it")
        time = frame.best_effort_timestamp  # AVI and cut streams have none, or out of order
        if self._last_time is not None and (time is None or time <= self._last_time):
            time = self._last_time + (1 if time is not None else frame.duration or 1)
        time = self._last_time = time or 0
        rgb = self._to_rgb.reformat(
            frame,
            format=self._rgb,
            src_colorspace=self._matrix(frame.colorspace),
            src_color_range=frame.color_range,
            dst_color_range=ColorRange.JPEG,
            interpolation=_EXACTLY,
            threads=1,
        )
        return rgb.to_ndarray(), (time, frame.duration or 0)

    def encode(self, rgb: Image, time: int, duration: int) -> list[Any]:
        full = self._tags["color_range"] == ColorRange.JPEG
        frame = self._to_yuv.reformat(
            av.VideoFrame.from_ndarray(rgb, self._rgb),
            format=self._stream.codec_context.pix_fmt,
            dst_colorspace=self._matrix(self._tags["colorspace"]),
            src_color_range=ColorRange.JPEG,
            dst_color_range=ColorRange.JPEG if full else ColorRange.MPEG,
            interpolation=_EXACTLY,
            threads=1,
        )
        for tag, value in self._tags.items():
            setattr(frame, tag, value)
        frame.pts, frame.time_base = time, self._picture.time_base
        self._durations[time] = duration
        return self._timed(self._stream.encode(frame))

    def finish(self) -> list[Any]:
        return self._timed(self._stream.encode(None))

    def _timed(self, packets: list[Any]) -> list[Any]:
        """Encoders drop durations, and the last frame's decides the video's length."""
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
        return packets

    def _matrix(self, code: int) -> Colorspace:
        """Untagged video is taken as players take it."""
        usual = Colorspace.ITU709 if self._first.height > 576 else Colorspace.ITU601
        return _MATRICES.get(code, usual)

    def _pixel_format(self, offered: set[str]) -> str:
        first = self._first
        own = first.format.name.replace("yuvj", "yuv")
        chroma = first.format.chroma_width(4), first.format.chroma_height(4)
        layout = {(2, 2): "420", (2, 4): "422"}.get(chroma, "444")
        if first.width % 2 or first.height % 2:  # which subsampled H.264 cannot have
            own, layout = "", "444"
        depths = [bits for bits in (8, 10, 12, 16) if bits >= self._bits]
        wanted = [f"yuv{layout}p" + f"{bits}le" * (bits > 8) for bits in depths]
        for name in [own] * own.startswith(("yuv", "gray")) + wanted:
            if name in offered:
                return str(name)
        raise ImageError(
            f"no encoder here keeps the {first.format.name} of {self._name}; convert it to 10 bits"
        )


def _check_suitable(frame: Any, name: Path, too_deep: bool) -> None:
    check_not_hdr(frame.color_trc, name)
    problems = {
        "is interlaced; deinterlace it first": frame.interlaced_frame,
        "has transparency; flatten it first": any(c.is_alpha for c in frame.format.components),
        "has over 8 bits, which this model would cut; use one exported without --uint8": too_deep,
        f"has colour matrix {frame.colorspace}; convert it to BT.709": (
            frame.colorspace not in (*_MATRICES, _RGB, _UNSPECIFIED)
        ),
    }
    for problem, found in problems.items():
        if found:
            raise ImageError(f"{name} {problem}")
