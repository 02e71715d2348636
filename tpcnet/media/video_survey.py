"""One quick pass over a video's packets: a sample of each track, and the signs of damage."""

import statistics
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any

import av

from tpcnet.errors import ImageError
from tpcnet.media.video_files import REFUSALS, packets_of, picture_of, reading
from tpcnet.media.video_holes import Holes

IN_SYNC_SECONDS = 0.04
_SAMPLE_PACKETS = 48
_JUMP_SECONDS = 0.5


@dataclass
class TrackSurvey:
    sample: list[Any] = field(default_factory=list)  # the first packets, and some after a gap
    sound: Any = None  # the first frame of audio
    undecodable: set[int] = field(default_factory=set)  # packets, by their place in the track
    gaps: list[tuple[float, float]] = field(default_factory=list)  # from and to, in seconds
    undecodable_seconds: float = 0.0  # of those after the first sound
    _count: int = 0
    _wanted: int = _SAMPLE_PACKETS
    _clock: float | None = None

    def look_at(self, packet: Any) -> bool:
        """Whether it is damaged. A recording may start in the middle of a packet, and is not."""
        self._count += 1
        if packet.stream.type == "audio" and packet.stream.codec_context is not None:
            try:
                for frame in packet.decode():
                    self._hear(frame)
            except av.error.PatchWelcomeError:  # FFmpeg falls short, and not the file
                pass
            except REFUSALS:
                self.undecodable.add(self._count - 1)
                if self.sound is None:
                    return False
                self.undecodable_seconds += self.sound.samples / self.sound.sample_rate
                return True
        if len(self.sample) < self._wanted:
            self.sample.append(clone(packet))
        return False

    def _hear(self, frame: Any) -> None:
        self.sound = self.sound or frame
        time = (self._clock or 0.0) if frame.time is None else frame.time
        if self._clock is None:
            self._clock = time
        if time > self._clock + IN_SYNC_SECONDS:
            self.gaps.append((self._clock, time))
            self._clock, self._wanted = time, 2 * _SAMPLE_PACKETS
        self._clock += frame.samples / frame.sample_rate


@dataclass
class Survey:
    by_index: bool = False
    tracks: dict[int, TrackSurvey] = field(default_factory=dict)  # all but the picture
    damaged_at: list[float] = field(default_factory=list)  # seconds
    spoilt_frames: set[int] = field(default_factory=set)  # by their place in the file
    unreadable_bytes: int = 0
    frames_never_read: int = 0
    lost_start: float | None = None
    step: float = 0.04  # how long a frame usually lasts

    @classmethod
    def of(cls, path: Path, by_index: bool = False) -> "Survey":
        survey = cls(by_index)
        with reading(path, by_index) as video:
            picture = picture_of(video, path)
            survey.tracks = {s.index: TrackSurvey() for s in video.streams if s is not picture}
            holes = Holes.of(path, video, picture)
            times = survey._look_at(video, picture, holes, path)
            if holes.index_knows_more() and not by_index:
                return cls.of(path, by_index=True)
            steps = [b - a for a, b in pairwise(times) if b > a]
            survey.step = statistics.median(steps or [1 / float(picture.guessed_rate or 25)])
            survey.frames_never_read = holes.frames_never_read(survey.step)
            survey.lost_start = holes.lost_start()
            survey.unreadable_bytes = holes.unreadable_bytes
        return survey

    def _look_at(self, video: Any, picture: Any, holes: Holes, path: Path) -> list[float]:
        """Gives the times of the first frames, in order."""
        times: list[float] = []
        reached: dict[int, float] = {}
        for packet in packets_of(video):
            index = packet.stream_index
            before = reached.get(index)
            time = reached[index] = (before or 0.0) if packet.dts is None else seconds(packet)
            plays = packet.stream is picture or packet.stream.type == "audio"
            if plays and before is not None and time < before - _JUMP_SECONDS:
                raise ImageError(
                    f"the times in {path} go back at {before:.1f} s, as where recordings were "
                    "joined; enhance them one by one"
                )
            damaged = holes.lie_before(packet) or packet.is_corrupt
            if packet.stream is not picture:
                damaged |= self.tracks[index].look_at(packet)
            elif self.by_index and holes.has_no_header(packet):
                self.spoilt_frames.add(packet.pos)
            elif len(times) < 1000 and packet.dts is not None:
                times.append(time)
            if damaged:
                self.damaged_at += [time, *reached.values()]
        return sorted(times)


def seconds(packet: Any) -> float:
    return float((packet.dts if packet.dts is not None else packet.pts or 0) * packet.time_base)


def clone(packet: Any) -> Any:
    """Muxing changes a packet, and closing its file leaves it without a stream."""
    copy: Any = av.Packet(packet.size)
    copy.update(bytes(packet))
    for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(copy, name, getattr(packet, name))
    for each in packet.iter_sidedata():
        copy.set_sidedata(each)
    return copy


def shifted(packet: Any, origin: Fraction) -> Any:
    """The same packet, with the time `origin` as its zero."""
    ticks = round(origin / packet.time_base)
    packet.pts, packet.dts = (t if t is None else t - ticks for t in (packet.pts, packet.dts))
    return packet
