"""Which way each track but the picture takes: the best that plays when it is read back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import av

from tpcnet.media.video_files import REFUSALS, Target, is_cover
from tpcnet.media.video_recoding import Attachment, Copy, Sound, Text, TextInTurn
from tpcnet.media.video_survey import IN_SYNC_SECONDS, Survey, TrackSurvey, clone, shifted

# In order of choice. Whether a container holds one is for FFmpeg to say.
_SOUND_ENCODERS = ("flac", "pcm_s{bits}le", "pcm_bluray", "aac", "libopus", "ac3")
_TEXT_ENCODERS = {"ass": Text, "mov_text": TextInTurn, "webvtt": Text}
_UNNAMED_IN_TS = "\x06\0\0\0"  # FFmpeg may guess what such audio is, but other players do not


@dataclass(frozen=True)
class Route:
    start: Callable[[Any, Any], Copy] | None  # takes the source's stream and the output
    change: str = ""
    harm: int = 0  # 1 for a lossless change, 2 for a lossy one, 3 for leaving out


@dataclass(frozen=True)
class Plan:
    target: Target
    routes: dict[int, Route]

    @classmethod
    def of(cls, video: Any, survey: Survey, targets: list[Target], origin: Fraction) -> "Plan":
        """For the target that harms the tracks least. It uses up the decoders of `video`."""
        plans = []
        for target in targets:
            tracks = survey.tracks.items()
            routes = {i: _route(video.streams[i], track, target, origin) for i, track in tracks}
            plans.append(cls(target, routes))
        return min(plans, key=lambda plan: sum(route.harm for route in plan.routes.values()))


def _route(source: Any, track: TrackSurvey, target: Target, origin: Fraction) -> Route:
    if source.type in ("data", "unknown"):  # timecodes and phones' sensor logs
        return Route(None, "is left out, since FFmpeg cannot write it")
    if source.type != "attachment" and source.codec_context is None:
        return Route(None, "is left out, since FFmpeg does not know its codec")
    if track.sample and target.has_timestamps:
        origin = start_of(track)
    refusal = f"since {target.path.name} cannot hold it as it is"
    for route in _routes(source, track, target):
        write = partial(_write_sample, source, track, origin, route.start)
        if target.rehearse(write, partial(_plays, source, track, origin, copied=not route.harm)):
            return replace(route, change=route.change and f"becomes {route.change}, {refusal}")
    return Route(None, f"is left out, {refusal}", 3)


def start_of(track: TrackSurvey) -> Fraction:
    first = track.sample[0]
    return Fraction((first.pts or first.dts or 0) * first.time_base)


def _routes(source: Any, track: TrackSurvey, target: Target) -> Iterator[Route]:
    # FLAC in AVI would pass its rehearsal, but FFmpeg 5 cannot play it.
    shunned = "flac" if target.container == "avi" else None
    if source.type != "audio" or source.name != shunned:
        yield Route(Copy)
    if is_cover(source) and track.sample:
        yield Route(partial(Attachment, image=bytes(track.sample[0])))
    elif source.type == "subtitle" and source.codec_context.codec.text_sub:
        for name, kind in _TEXT_ENCODERS.items():
            yield Route(partial(kind, encoder=name), name, 2)
    elif first := track.sound:
        count, from_zero = first.layout.nb_channels, not target.has_timestamps
        layouts = [first.layout.name] * ("channels" not in first.layout.name)
        with suppress(*REFUSALS):
            layouts.append(av.AudioLayout(f"{count}c").name)  # the usual one for so many
        for layout in dict.fromkeys([*layouts, first.layout.name, "stereo"]):
            mixed = " in stereo" * (layout == "stereo" and count != 2)
            for pattern in (each for each in _SOUND_ENCODERS if each != shunned):
                name = pattern.format(bits=24 if first.format.bits > 16 else 16)
                way = partial(Sound, encoder=name, first=first, layout=layout, from_zero=from_zero)
                codec = av.Codec(name, "w")
                yield Route(way, codec.canonical_name + mixed, 1 if codec.lossless else 2)


def _write_sample(source: Any, track: TrackSurvey, origin: Fraction, start: Any, file: Any) -> None:
    if source.type == "audio":
        source.codec_context.flush_buffers()
    # A file needs a picture to be like the real one, and to be written when the track is empty.
    picture = file.add_stream("libvpx" if file.format.name == "webm" else "libx264", 25)
    picture.codec_context.width = picture.codec_context.height = 16
    way = start(source, file)
    way.stream.metadata.update(source.metadata)
    way.stream.disposition = source.disposition
    file.mux([*picture.encode(av.VideoFrame.solid(16, 16)), *picture.encode(None)])
    # A gap of an hour would be an hour of silence to encode.
    for packet in track.sample[: 8 if isinstance(way, Sound) else None]:
        file.mux(way.packets(shifted(clone(packet), origin)))
    file.mux(way.finish())


def _plays(source: Any, track: TrackSurvey, origin: Fraction, file: Any, copied: bool) -> bool:
    if len(file.streams) < 2:
        return False
    seen = file.streams[1]
    if (seen.type, is_cover(seen)) != (source.type, is_cover(source)):
        return False
    if source.type == "attachment" or is_cover(source):
        return True
    own, decoder = source.codec_context, seen.codec_context
    if decoder is None or (copied and decoder.codec.id != own.codec.id):
        return False
    packets = [packet for packet in file.demux(seen) if packet.size]
    if source.type == "subtitle":
        return bool(packets or not track.sample or not copied)
    if file.format.name == "mpegts" and decoder.codec_tag == _UNNAMED_IN_TS:
        return False
    if track.sound is None:  # FFmpeg cannot decode it, but another player may
        return bool(packets or not track.sample)
    heard = _heard(decoder, packets)
    if not copied or not heard:
        return bool(heard)
    wanted = _heard(own, [shifted(clone(packet), origin) for packet in track.sample])
    return bool(wanted) and heard[:2] == wanted[:2] and abs(heard[2] - wanted[2]) < IN_SYNC_SECONDS


def _heard(decoder: Any, packets: list[Any]) -> tuple[Any, ...]:
    """The rate, the number of channels and the time of the end; or nothing."""
    decoder.flush_buffers()
    decoder.flags2 |= av.codec.context.Flags2.skip_manual  # only some containers trim the ends
    found: tuple[Any, ...] = ()
    end = 0.0
    for packet in packets:
        with suppress(*REFUSALS):  # as the first after a gap may be
            for frame in decoder.decode(packet):
                end = (end if frame.time is None else frame.time) + frame.samples / frame.rate
                found = frame.rate, frame.layout.nb_channels, end
    return found
