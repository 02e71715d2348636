"""The ways for a track other than the picture to reach the output."""

from fractions import Fraction
from typing import Any

import av
from av.subtitles.subtitle import SubtitleSet

from tpcnet.media.video_survey import IN_SYNC_SECONDS

_BITS_PER_SAMPLE = 2.5  # of a lossy encoder, for each channel: 240 kb/s for stereo at 48 kHz
_ASS_FIELDS = 8  # before an event's text


class Copy:
    """Each way adds its stream to `container`, and turns the source's packets into that one's."""

    stream: Any

    def __init__(self, source: Any, container: Any) -> None:
        self.stream = container.add_stream_from_template(source, opaque=True)
        self._last: int | None = None

    def packets(self, packet: Any) -> list[Any]:
        if packet.dts is not None:
            if self._last is not None and packet.dts < self._last:  # as beside damage
                packet.pts = packet.dts = self._last + 1
            self._last = packet.dts
        packet.stream = self.stream
        return [packet]

    def finish(self) -> list[Any]:
        return []


class Attachment(Copy):
    """Matroska's way to hold a cover. Copied, it would become a second video track."""

    def __init__(self, source: Any, container: Any, image: bytes) -> None:
        kind = source.codec_context.codec.canonical_name.replace("mjpeg", "jpeg")
        self.stream = container.add_attachment(f"cover.{kind}", f"image/{kind}", image)

    def packets(self, packet: Any) -> list[Any]:
        return []


class Text(Copy):
    def __init__(self, source: Any, container: Any, encoder: str) -> None:
        self._decoder = source.codec_context
        self._decoder.open(strict=False)
        self.stream = container.add_stream(encoder, time_base=Fraction(1, 1000))
        self.stream.codec_context.subtitle_header = self._decoder.subtitle_header

    def packets(self, packet: Any) -> list[Any]:
        start, end = (
            round(1000 * ticks * packet.time_base)
            for ticks in (packet.pts or 0, (packet.pts or 0) + (packet.duration or 0))
        )
        events = [each.ass for each in self._decoder.decode(packet)]
        return [new for event in events for new in self._show(event, start, end)]

    def _show(self, event: bytes, start: int, end: int) -> list[Any]:
        """`event` is a line of ASS, which is what all text decoders give. Times are in ms."""
        new = self.stream.codec_context.encode_subtitle(SubtitleSet.create(event, 0, end - start))
        new.stream, new.time_base = self.stream, Fraction(1, 1000)
        new.pts, new.dts, new.duration = start, start, end - start
        return [new] if new.size else []


class TextInTurn(Text):
    """MP4 shows one subtitle at a time, so those that overlap are joined while they do."""

    def __init__(self, source: Any, container: Any, encoder: str) -> None:
        super().__init__(source, container, encoder)
        self._showing: list[tuple[int, bytes]] = []  # each with its end
        self._now = 0

    def finish(self) -> list[Any]:
        return self._advance(max((end for end, _ in self._showing), default=0))

    def _show(self, event: bytes, start: int, end: int) -> list[Any]:
        packets = self._advance(start)
        if end > self._now:
            self._showing.append((end, event))
        return packets

    def _advance(self, time: int) -> list[Any]:
        packets = []
        while self._showing and self._now < time:
            until = min(time, *(end for end, _ in self._showing))
            first, *others = (event for _, event in self._showing)
            joined = rb"\N".join([first, *(each.split(b",", _ASS_FIELDS)[-1] for each in others)])
            packets += super()._show(joined, self._now, until)
            self._now, self._showing = until, [each for each in self._showing if each[0] > until]
        self._now = max(self._now, time)
        return packets


class Sound(Copy):
    """Gaps become silence, so that it stays in sync where a container has no timestamps."""

    def __init__(
        self, source: Any, container: Any, encoder: str, first: Any, layout: str, from_zero: bool
    ) -> None:
        codec = av.Codec(encoder, "w")
        rates = sorted(codec.audio_rates or [first.sample_rate])
        self._rate = next((rate for rate in rates if rate >= first.sample_rate), rates[-1])
        wide = first.format.bits > 16
        formats = codec.audio_formats or []
        samples = next((each for each in formats if (each.bits > 16) == wide), formats[0])
        self.stream = container.add_stream(encoder, self._rate, time_base=Fraction(1, self._rate))
        self._encoder = encoding = self.stream.codec_context
        encoding.layout, encoding.format = layout, samples.name
        if not codec.lossless:
            encoding.bit_rate = int(_BITS_PER_SAMPLE * min(self._rate, 48000) * encoding.channels)
        self._decoder = source.codec_context
        self._resampler: Any = None
        self._kind: object = None
        self._written: int | None = 0 if from_zero else None  # the time reached, in samples

    def packets(self, packet: Any) -> list[Any]:
        return [new for frame in self._decoder.decode(packet) for new in self._recode(frame)]

    def finish(self) -> list[Any]:
        return [*self.packets(None), *self._resample(None), *self.stream.encode(None)]

    def _recode(self, frame: Any) -> list[Any]:
        packets, encoder = [], self._encoder
        if (kind := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._kind:
            packets += self._resample(None)  # broadcasts go from stereo to 5.1 and back
            self._resampler = av.AudioResampler(encoder.format, encoder.layout, self._rate)
        if frame.time is not None:
            due = round(frame.time * self._rate)
            self._written = due if self._written is None else self._written
            slack = IN_SYNC_SECONDS * self._rate * (self._kind is not None)
            if self._written - due > IN_SYNC_SECONDS * self._rate:  # its time is taken
                return packets
            if due - self._written > slack:
                packets += self._silence(due - self._written)
        self._kind, frame.pts = kind, None
        return packets + self._resample(frame)

    def _resample(self, frame: Any) -> list[Any]:
        frames = self._resampler.resample(frame) if self._resampler else []
        return [packet for each in frames for packet in self._encode(each)]

    def _silence(self, samples: int) -> list[Any]:
        packets, encoder, most = [], self._encoder, self._rate // 10
        for done in range(0, samples, most):
            frame = av.AudioFrame(encoder.format, encoder.layout, min(most, samples - done))
            frame.sample_rate = self._rate
            for plane in frame.planes:
                plane.update(bytes(plane.buffer_size))
            packets += self._encode(frame)
        return packets

    def _encode(self, frame: Any) -> list[Any]:
        frame.pts, frame.time_base = self._written or 0, Fraction(1, self._rate)
        self._written = frame.pts + frame.samples
        return list(self.stream.encode(frame))
