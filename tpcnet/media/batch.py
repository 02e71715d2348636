"""Carrying out a plan. A file that fails is reported, and the rest go on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from tpcnet.core.files import replacing, sha256
from tpcnet.errors import TPCNetError
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.codecs import is_out_of_memory
from tpcnet.media.formats import format_of_name, is_video
from tpcnet.media.ledger import Ledger, Origin, Status
from tpcnet.media.overlap import WriteBehind, read_ahead
from tpcnet.media.photo import (
    Photo,
    check_holds,
    encode_photo,
    open_file,
    open_photo,
    with_notes_logged,
)
from tpcnet.media.plan import Task
from tpcnet.media.relight import relight
from tpcnet.media.sheets import side_by_side

Result = TypeVar("Result")
OnFrame = Callable[[int, int | None], None]  # frames done, and in all if the file tells

# Raise it when a fix changes what a file's result should be: older results are then made again.
_REVISION = 1


@dataclass(frozen=True)
class Outcome:
    task: Task
    error: str | None = None
    already_done: bool = False


@dataclass(frozen=True)
class _Opened:
    task: Task
    origin: Origin | None
    photo: Photo | None  # None for a video


class Batch:
    """Without a ledger, outputs are files that the user named, and are replaced."""

    def __init__(
        self,
        enhancer: Enhancer,
        ledger: Ledger | None,
        overwrite: bool = False,
        steady: bool = True,
        asked_device: str | None = None,
    ) -> None:
        """`asked_device` is the user's choice, where this enhancer was given a narrower one."""
        self._enhancer, self._ledger, self._overwrite = enhancer, ledger, overwrite
        # What was asked for, not what ran: `auto` may move to a GPU in the middle of a folder.
        asked = enhancer.request
        device = asked_device or asked.device
        settings = asked.backend, device, asked.precision, enhancer.strength, _REVISION
        self._settings = f"{enhancer.source.digest()} {settings}"
        self._steady = steady

    def run(self, tasks: Iterable[Task], on_frame: OnFrame = lambda *_: None) -> Iterator[Outcome]:
        """One file is decoded, and one encoded, while the network works on a third."""
        reading = (_attempt(task, partial(self._open, task)) for task in tasks)
        with read_ahead(reading) as files, WriteBehind() as writer:
            for opened in files:
                if isinstance(opened, Outcome):
                    yield opened
                    continue
                rest = _attempt(opened.task, partial(self._enhance, opened, on_frame))
                done = (
                    rest if isinstance(rest, Outcome) else writer.put(_attempt, opened.task, rest)
                )
                yield from filter(None, [done])
            yield from filter(None, [writer.finish()])

    def _open(self, task: Task) -> _Opened | Outcome:
        video, origin = is_video(task.source), None
        with open_file(task.source) as file:
            header = None if video else open_photo(file, task.source)[0]
            if self._ledger:
                settings = self._settings + " frame by frame" * (video and not self._steady)
                origin = Origin.of(task.source, sha256(settings.encode()))
                if not self._overwrite and self._is_done(task, self._ledger, origin):
                    return Outcome(task, already_done=True)
            photo = with_notes_logged(header.decode()) if header else None
        if photo:
            check_holds(format_of_name(task.output), photo, task.output)
        return _Opened(task, origin, photo)

    def _is_done(self, task: Task, ledger: Ledger, origin: Origin) -> bool:
        statuses = {output: ledger.status(output, origin) for output in task.outputs}
        for output, status in statuses.items():
            if status is Status.FOREIGN:
                raise TPCNetError(
                    f"{output} exists, and is not our result for {task.source}; "
                    "give -o another folder, or pass --overwrite"
                )
        return set(statuses.values()) == {Status.DONE}

    def _enhance(self, opened: _Opened, on_frame: OnFrame) -> Outcome | Callable[[], Outcome]:
        task, dark = opened.task, opened.photo
        if dark:
            return partial(self._write, opened, dark, relight(self._enhancer, dark))
        from tpcnet.media.video import enhance_video

        with replacing(task.output) as draft:
            enhance_video(task.source, draft, task.output, self._enhancer, self._steady, on_frame)
            self._record(task.output, draft, opened.origin)
        return Outcome(task)

    def _write(self, opened: _Opened, dark: Photo, finish: Callable[[], Photo]) -> Outcome:
        task, bright = opened.task, finish()
        for output in task.outputs:
            photo = bright if output == task.output else side_by_side(dark, bright)
            content = encode_photo(photo, format_of_name(output), output)
            with replacing(output) as draft:
                draft.write_bytes(content)
                self._record(output, draft, opened.origin)
        return Outcome(task)

    def _record(self, output: Path, draft: Path, origin: Origin | None) -> None:
        if self._ledger and origin:
            self._ledger.record(output, draft, origin)


def _attempt(task: Task, step: Callable[[], Result]) -> Result | Outcome:
    try:
        return step()
    except Exception as error:
        if not isinstance(error, TPCNetError) and is_out_of_memory(error):
            advice = "free some, or scale the picture down"
            return Outcome(task, f"{task.source}: there is too little memory for it; {advice}")
        if not isinstance(error, TPCNetError | OSError):
            raise
        named = str(task.source) in str(error)
        return Outcome(task, str(error) if named else f"{task.source}: {error}")
