"""The frames that can be read from a video, and a count of what cannot."""

import bisect
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpcnet.media.video_files import REFUSALS, decoder_of, packets_of
from tpcnet.media.video_survey import Survey, seconds

log = logging.getLogger(__name__)

_NEAR_FRAMES = 4  # frames are shown up to about this far from where they are stored


class Salvage:
    """A gap in time is a loss only beside a sign of damage, since frame rates may vary."""

    def __init__(self, picture: Any, survey: Survey) -> None:
        self._picture, self._survey, self._decoder = picture, survey, decoder_of(picture)
        self._damaged_at = [t for t in (*survey.damaged_at, survey.lost_start) if t is not None]
        self._gaps: list[tuple[float, float]] = []
        self._reached = survey.lost_start
        self._read = self._failed = self._blemished = 0
        self._started = False  # a recording may start before a key frame, and is not damaged
        # HEVC's decoder notices little, but as MP4 and Matroska store it, it has no run of zeros.
        stored_whole = (self._decoder.extradata or b"").startswith(b"\1")
        self._forbids_zeros = self._decoder.name == "hevc" and stored_whole

    def contents(self, video: Any) -> Iterator[Any]:
        """The picture's frames, and the other tracks' packets."""
        for packet in packets_of(video):
            if packet.stream is not self._picture:
                yield packet
            elif packet.pos in self._survey.spoilt_frames:
                self._lose(packet)
            else:
                yield from self._frames(packet)
        yield from self._frames(None)

    def report(self, name: Path) -> None:
        survey = self._survey
        self._damaged_at.sort()
        missing = sum(round(span / survey.step) for span in self._beside_damage(self._gaps))
        lost = max(missing, self._failed) + survey.frames_never_read
        found = [f"lost about {lost} of {self._read + lost} frames"] * bool(lost)
        if self._blemished:
            found.append(f"patched up {self._blemished} of the {self._read} frames that were read")
        for index, track in survey.tracks.items():
            if silence := max(sum(self._beside_damage(track.gaps)), track.undecodable_seconds):
                found.append(f"lost {silence:.2f} s of audio track {index}")
        if survey.unreadable_bytes:
            found.append(f"passed over {survey.unreadable_bytes:,} bytes")
        if found:
            log.warning("%s is truncated or damaged: %s", name, "; ".join(found))

    def _frames(self, packet: Any) -> Iterator[Any]:
        try:
            frames = self._decoder.decode(packet)
        except REFUSALS:
            if packet is not None and not packet.is_discard and self._should_decode(packet):
                self._lose(packet)
            return
        if self._forbids_zeros and packet is not None and bytes(32) in bytes(packet).rstrip(b"\0"):
            self._blemished += 1
            self._damaged_at.append(seconds(packet))
        for frame in frames:
            self._started |= frame.key_frame
            self._note(frame)
            yield frame

    def _lose(self, packet: Any) -> None:
        self._failed += 1
        self._damaged_at.append(seconds(packet))
        self._reached = seconds(packet) if self._reached is None else self._reached

    def _should_decode(self, packet: Any) -> bool:
        """A key frame that is spoilt loses its flag, but an index still knows it."""
        entries = self._picture.index_entries
        if self._started or packet.is_keyframe:
            return True
        return len(entries) > 0 and entries[0].is_keyframe and entries[0].timestamp == packet.dts

    def _note(self, frame: Any) -> None:
        step, ticks = self._survey.step, frame.best_effort_timestamp
        time = (self._reached or 0.0) if ticks is None else float(ticks * self._picture.time_base)
        if self._reached is not None and time > self._reached + step / 2:
            self._gaps.append((self._reached, time))
        if frame.is_corrupt and self._started:
            self._blemished += 1
            self._damaged_at.append(time)
        self._read, self._reached = self._read + 1, time + step

    def _beside_damage(self, gaps: list[tuple[float, float]]) -> Iterator[float]:
        """Their lengths."""
        near, times = _NEAR_FRAMES * self._survey.step, self._damaged_at
        for start, end in gaps:
            if bisect.bisect(times, start - near) < bisect.bisect(times, end + near):
                yield end - start
