"""A video that arrives as it is made: from a pipe, an address or a camera."""

import queue
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from tpcnet.errors import ImageError

STANDARD_STREAM = "-"

# None of these takes a playlist, which would make a stream fetch other files or addresses.
_DEMUXERS = "yuv4mpegpipe,nut,matroska,mpegts,avi,mov,flv,mpjpeg,mjpeg,h264,hevc"
_ADDRESS = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?:[^/]*@)?(?P<place>[^?#]*)", re.IGNORECASE)
_SILENT_SECONDS = 20.0  # after which an address counts as gone
_GLANCE_SECONDS = 0.1  # between two looks at whether to stop


@dataclass(frozen=True)
class LiveSource:
    name: str  # for messages, so with no password and no query
    location: str = field(repr=False)
    kind: str  # "pipe", "camera", "rtsp" or "http"

    @classmethod
    def named_by(cls, text: str) -> "LiveSource | None":
        """None for a file or a folder."""
        if text == STANDARD_STREAM:
            return cls("standard input", "pipe:0", "pipe")
        if address := _ADDRESS.match(text):
            scheme = address["scheme"].lower()
            name = f"{scheme}://{address['place']}"
            if scheme not in ("rtsp", "rtsps", "http", "https"):
                raise ImageError(f"{name} is neither RTSP nor HTTP; pipe it in through ffmpeg")
            return cls(name, scheme + text[len(scheme) :], scheme.removesuffix("s"))
        path = Path(text)
        if path.is_char_device() and path.resolve().name.startswith("video"):
            return cls(text, str(path), "camera")
        return cls.of_file(path) if path.is_fifo() else None

    @classmethod
    def of_file(cls, path: Path) -> "LiveSource":
        return cls(str(path), f"file:{path}", "pipe")

    def open(self) -> Any:
        import av

        if self.kind == "camera":
            return av.open(self.location, format="v4l2")
        if self.kind == "rtsp":  # over UDP, a busy machine would lose parts of frames
            options = {"rtsp_transport": "tcp"}
            return av.open(self.location, "r", "rtsp", options, timeout=_SILENT_SECONDS)
        timeout = _SILENT_SECONDS if self.kind == "http" else None
        options = {"format_whitelist": _DEMUXERS}
        return av.open(self.location, container_options=options, timeout=timeout)

    def runs_by_the_clock(self, video: Any) -> bool:
        """A pipe, or a file on a server, waits for its reader, so no frame of it need be lost."""
        return self.kind != "pipe" and not (self.kind == "http" and video.size)


class Feed:
    """Decodes on a thread of its own, which may wait for ever, while the caller can still stop."""

    def __init__(self, source: LiveSource, drops: bool, stop: threading.Event) -> None:
        """With `drops`, or where the source runs by the clock, only the newest frame is kept."""
        self.video: Any = None  # set before the first frame comes
        self.dropped = self.undecodable = 0
        self._source, self._drops, self._stop = source, drops, stop
        self._waiting = queue.Queue[Any](1)  # a frame, an error, or None at the end
        self._is_wanted = True
        threading.Thread(target=self._read, daemon=True).start()

    def frames(self) -> Iterator[Any]:
        try:
            while not self._stop.is_set():
                with suppress(queue.Empty):
                    if (item := self._waiting.get(timeout=_GLANCE_SECONDS)) is None:
                        return
                    if isinstance(item, Exception):
                        raise item
                    yield item
        finally:
            self._is_wanted = False

    def _read(self) -> None:
        from tpcnet.media.video_files import decoder_of, failing, picture_of

        source = self._source
        remedy = "send Y4M, MPEG-TS or Matroska" if source.kind == "pipe" else "check that it plays"
        try:
            with failing(f"cannot read {source.name} as a video", remedy):
                self.video = video = source.open()
                picture = picture_of(video, source.name)
                drops = self._drops or source.runs_by_the_clock(video)
            with failing(f"{source.name} broke off", "start again once it plays"):
                self._decode(video.demux(picture), decoder_of(picture), drops)
            self._offer(None, drops=False)
        except Exception as error:
            self._offer(error, drops=False)

    def _decode(self, packets: Iterator[Any], decoder: Any, drops: bool) -> None:
        from tpcnet.media.video_files import REFUSALS

        def take(packet: Any) -> None:
            try:
                for frame in decoder.decode(packet):
                    self._offer(frame, drops)
            except REFUSALS:
                self.undecodable += 1

        try:
            for packet in takewhile(lambda _: self._is_wanted, packets):
                if packet.size:
                    take(packet)
        finally:
            take(None)  # the frames that the decoder holds back

    def _offer(self, item: Any, drops: bool) -> None:
        if drops:
            with suppress(queue.Empty):
                self._waiting.get_nowait()
                self.dropped += 1
        while self._is_wanted:
            with suppress(queue.Full):
                return self._waiting.put(item, timeout=_GLANCE_SECONDS)
