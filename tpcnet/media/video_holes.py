"""Where a video file is damaged or cut short. Demuxers step over both without a word."""

import math
import re
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tpcnet.media.video_files import REFUSALS

_CHUNK_BYTES = 1 << 22
_TS_SYNC, _TS_LONGEST_PACKET = 0x47, 204
_MKV_SEGMENT, _MKV_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_MKV_HEADER_BYTES = 128  # more than those of a cluster and a block together
_AVI_DROPPED_FRAME = re.compile(rb"\d\dd[bc]\0{4}")
_AVI_UNKNOWN_LENGTH = 1 << 30  # as FFmpeg writes it to a pipe


class Holes:
    """Is shown every packet. Each container leaves its own signs; these are those of MP4."""

    def __init__(self, path: Path, video: Any, picture: Any) -> None:
        self._path, self._video, self._picture = path, video, picture
        self._frames = 0
        self._frames_end = self._tracks_end = 0.0
        self._bytes_end = 0
        self.unreadable_bytes = 0

    @staticmethod
    def of(path: Path, video: Any, picture: Any) -> "Holes":
        kinds = {"avi": _AviHoles, "matroska,webm": _MatroskaHoles, "mpegts": _TransportHoles}
        return kinds.get(video.format.name, Holes)(path, video, picture)

    def lie_before(self, packet: Any) -> bool:
        """Whether bytes were passed over since the packet before."""
        found = packet.pos is not None and self._skipped_to(packet)
        time = packet.dts if packet.pts is None else packet.pts
        end = float(((time or 0) + (packet.duration or 0)) * packet.time_base)
        self._tracks_end = max(self._tracks_end, end)
        if packet.stream is self._picture:
            self._frames, self._frames_end = self._frames + 1, max(self._frames_end, end)
        if packet.pos is not None:
            beside = sum(each.data_size for each in packet.iter_sidedata())
            laced = packet.pos < self._bytes_end  # several packets may share a block
            self._bytes_end = (self._bytes_end if laced else packet.pos) + packet.size + beside
        return found

    def frames_never_read(self, step: float) -> int:
        """Those off the end, once all packets were shown. A frame lasts `step` seconds."""
        return max(0, len(self._picture.index_entries) - self._frames)

    def lost_start(self) -> float | None:
        """When the picture should start, if its first packets were passed over."""
        return None

    def index_knows_more(self) -> bool:
        return False

    def has_no_header(self, packet: Any) -> bool:
        """Of a frame that an AVI's index led to. Uncompressed, it would decode all the same."""
        return packet.pos is not None and not self._read(packet.pos - 8, 2).isdigit()

    def _skipped_to(self, packet: Any) -> bool:
        return False

    def _read(self, start: int, size: int = _CHUNK_BYTES) -> bytes:
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(size)


class _AviHoles(Holes):
    """Times come from counting chunks, so after a hole only the index has them right."""

    def __init__(self, path: Path, video: Any, picture: Any) -> None:
        super().__init__(path, video, picture)
        self._unread = Counter(
            {s.index: sum(entry.size for entry in s.index_entries) for s in video.streams}
        )

    def lie_before(self, packet: Any) -> bool:
        self._unread[packet.stream_index] -= packet.size
        return super().lie_before(packet)

    def index_knows_more(self) -> bool:
        return any(size > 0 for size in self._unread.values())

    def frames_never_read(self, step: float) -> int:
        if self._picture.frames >= _AVI_UNKNOWN_LENGTH:
            return 0
        dropped = len(_AVI_DROPPED_FRAME.findall(self._read(self._bytes_end)))
        promised = float((self._picture.frames - dropped) * self._picture.time_base)
        return max(0, round((promised - self._frames_end) / step))


class _MatroskaHoles(Holes):
    """Blocks follow each other closely, and the header gives the size and the duration."""

    _first_time: int | None = None

    def _skipped_to(self, packet: Any) -> bool:
        if self._first_time is None and packet.stream is self._picture:
            self._first_time = packet.pts
        return bool(self._bytes_end and packet.pos > self._bytes_end + _MKV_HEADER_BYTES)

    def frames_never_read(self, step: float) -> int:
        rest = self._read(self._bytes_end)
        if self._is_cut() or _MKV_CLUSTER in rest or bytes(_MKV_HEADER_BYTES) in rest:
            return max(0, round(((self._video.duration or 0) / 1e6 - self._tracks_end) / step))
        return 0

    def lost_start(self) -> float | None:
        if not self._first_time:
            return None
        with suppress(*REFUSALS):
            self._video.seek(0)  # which loads the index
        start = max(0, next((each.timestamp for each in self._picture.index_entries), math.inf))
        return float(start * self._picture.time_base) if start < self._first_time else None

    def _is_cut(self) -> bool:
        head, _, rest = self._read(0).partition(_MKV_SEGMENT)
        length = 9 - int.from_bytes(rest[:1]).bit_length()  # of the number that gives the size
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(rest[:length]) & unknown
        end = len(head) + len(_MKV_SEGMENT) + length + size
        return size != unknown and end > self._path.stat().st_size


class _TransportHoles(Holes):
    """Nothing says how long the video is, but every packet starts with the same byte."""

    def __init__(self, path: Path, video: Any, picture: Any) -> None:
        super().__init__(path, video, picture)
        self._starts: deque[int] = deque()
        last, size = 0, path.stat().st_size
        for offset in range(0, size, _CHUNK_BYTES):
            found = np.flatnonzero(np.frombuffer(self._read(offset), np.uint8) == _TS_SYNC)
            ends = [size] * (offset + _CHUNK_BYTES >= size)
            syncs = np.concatenate([[last], found + offset, np.array(ends, int)])
            spans = np.diff(syncs)
            self._starts += syncs[:-1][spans > _TS_LONGEST_PACKET].tolist()
            self.unreadable_bytes += int(spans[spans > _TS_LONGEST_PACKET].sum())
            last = syncs[-1]

    def _skipped_to(self, packet: Any) -> bool:
        before = len(self._starts)
        while self._starts and self._starts[0] < packet.pos:
            self._starts.popleft()
        return len(self._starts) < before

    def frames_never_read(self, step: float) -> int:
        return 0
