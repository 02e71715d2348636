"""A video's frames to the sRGB that the network knows and back, by their colour tags."""

from dataclasses import dataclass, fields, replace
from typing import Any

import av
import numpy as np
from av.video.reformatter import (
    ChromaLocation,
    ColorRange,
    Colorspace,
    Interpolation,
    VideoReformatter,
)

from tpcnet.core.pixels import Image, from_unit, to_unit
from tpcnet.errors import ImageError
from tpcnet.media.gamut import Space, space_of_codes

# By ITU-T H.273's numbers.
_MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
}
_RGB, _BT709, _UNSPECIFIED = 0, 1, 2
_EXACTLY = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
_BLACK, _SPAN = 16 / 255, 219 / 255  # of the limited range


def depth(pixels: Any) -> int:
    return max(8, *(int(component.bits) for component in pixels.components))


def is_rgb(pixels: Any) -> bool:
    return bool(pixels.is_rgb or pixels.has_palette)


def is_grey(pixels: Any) -> bool:
    return len(pixels.components) < 3 and not pixels.has_palette


def has_alpha(frame: Any) -> bool:
    if frame.format.has_palette:
        return bool(_alpha_of(frame).min() < 1)
    return any(component.is_alpha for component in frame.format.components)


@dataclass(frozen=True)
class Tags:
    colorspace: int
    color_range: int
    color_primaries: int
    color_trc: int
    chroma_location: int

    @classmethod
    def of(cls, frame: Any) -> "Tags":
        """The range is always given: untagged, it is full for grey and limited for YUV."""
        tags = cls(*(getattr(frame, tag.name) for tag in fields(cls)))
        if is_rgb(frame.format):
            return replace(tags, colorspace=_RGB, color_range=ColorRange.JPEG)
        full = is_grey(frame.format) or frame.format.name.startswith("yuvj")
        return replace(
            tags,
            colorspace=tags.colorspace or _UNSPECIFIED,
            color_range=tags.color_range or (ColorRange.JPEG if full else ColorRange.MPEG),
        )

    def for_yuv(self) -> "Tags":
        if self.colorspace != _RGB:
            return self
        return replace(self, colorspace=_BT709, color_range=ColorRange.MPEG)

    def put_on(self, frame: Any) -> None:
        for tag, value in vars(self).items():
            setattr(frame, tag, value)

    def space(self, name: object) -> Space:
        if self.colorspace not in (*_MATRICES, _RGB, _UNSPECIFIED):
            raise ImageError(f"{name} has colour matrix {self.colorspace}; convert it to BT.709")
        return space_of_codes(self.color_primaries, self.color_trc, name)

    def matrix(self, height: int) -> Colorspace:
        """Untagged video is taken as players take it."""
        usual = Colorspace.ITU709 if height > 576 else Colorspace.ITU601
        return _MATRICES.get(self.colorspace, usual)

    @property
    def siting(self) -> int:
        return self.chroma_location or ChromaLocation.LEFT


@dataclass(frozen=True)
class Unseen:
    """What the network does not see of a frame, and its result gets back."""

    rgb: Image  # in the frame's own primaries
    alpha: Image | None


class Converter:
    """From frames in `space` to frames of `pixels` and `tags`, in `space` too or else in sRGB."""

    def __init__(
        self, space: Space, keeps_space: bool, pixels: str, tags: Tags, eight_bit: bool
    ) -> None:
        self._space, self._keeps_space, self._tags = space, keeps_space, tags
        self._pixels = av.VideoFormat(pixels)
        self._has_alpha = any(component.is_alpha for component in self._pixels.components)
        # 16 bits even for an 8-bit video: rounding a dark frame twice would band it.
        self._rgb = "rgb24" if eight_bit else "rgb48le"
        self._reading, self._writing = VideoReformatter(), VideoReformatter()

    def to_srgb(self, frame: Any) -> tuple[Image, Unseen]:
        tags = Tags.of(frame)
        frame.chroma_location = tags.siting
        rgb = self._reading.reformat(
            frame,
            format=self._rgb,
            src_colorspace=tags.matrix(frame.height),
            src_color_range=tags.color_range,
            dst_color_range=ColorRange.JPEG,
            interpolation=_EXACTLY,
            threads=1,
        ).to_ndarray()
        if _is_limited_grey(frame.format, tags):
            rgb = from_unit((to_unit(rgb) - _BLACK) / _SPAN, rgb.dtype)
        alpha = _alpha_of(frame) if self._has_alpha else None
        return self._space.to_srgb(rgb, rgb.dtype), Unseen(rgb, alpha)

    def to_frame(self, srgb: Image, unseen: Unseen) -> Any:
        tags = self._tags
        rgb = self._space.from_srgb(srgb, unseen.rgb) if self._keeps_space else srgb
        if _is_limited_grey(self._pixels, tags):
            rgb = from_unit(to_unit(rgb) * _SPAN + _BLACK, rgb.dtype)
        frame = av.VideoFrame.from_ndarray(rgb, self._rgb)
        frame.chroma_location = tags.siting  # the converted frame inherits it
        frame = self._writing.reformat(
            frame,
            format=self._pixels.name,
            dst_colorspace=tags.matrix(frame.height),
            src_color_range=ColorRange.JPEG,
            dst_color_range=tags.color_range,
            interpolation=_EXACTLY,
            threads=1,
        )
        if unseen.alpha is not None:
            _alpha_samples(frame)[:] = np.rint(unseen.alpha * (2 ** depth(frame.format) - 1))
        tags.put_on(frame)
        return frame


def _is_limited_grey(pixels: Any, tags: Tags) -> bool:
    """FFmpeg's scaler takes all grey for full-range, whatever it is told."""
    return is_grey(pixels) and tags.color_range == ColorRange.MPEG


def _alpha_of(frame: Any) -> Image:
    """From 0 to 1. It goes round the scaler, which would leave opaque pixels not quite opaque."""
    if len(frame.planes) < 4 or frame.format.is_big_endian or depth(frame.format) > 16:
        frame = frame.reformat(format="bgra" if depth(frame.format) == 8 else "gbrap16le")
    return np.divide(_alpha_samples(frame), 2 ** depth(frame.format) - 1, dtype=np.float32)


def _alpha_samples(frame: Any) -> Image:
    """A view into BGRA, or into a format with a plane for alpha."""
    plane, step = frame.planes[-1], 4 if frame.format.name == "bgra" else 1
    samples = np.frombuffer(plane, np.uint8 if depth(frame.format) == 8 else np.uint16)
    return samples.reshape(frame.height, -1)[:, step - 1 :: step][:, : frame.width]
