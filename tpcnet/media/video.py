"""A video, streamed through PyAV: its picture enhanced, and all else kept."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from tpcnet.core.pixels import Image
from tpcnet.errors import ImageError
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.overlap import WriteBehind, read_ahead
from tpcnet.media.video_files import Target, failing, picture_of, reading
from tpcnet.media.video_loss import Salvage
from tpcnet.media.video_picture import PictureCoder, Waiting
from tpcnet.media.video_recoding import Copy
from tpcnet.media.video_survey import Survey, shifted
from tpcnet.media.video_tracks import Plan, start_of

log = logging.getLogger(__name__)


def enhance_video(
    source: Path,
    draft: Path,
    output: Path,
    enhancer: Enhancer,
    steady: bool,
    on_frame: Callable[[int, int | None], None],
) -> None:
    """Writes to `draft`, in the container that `output` names."""
    survey = Survey.of(source)
    first, plan, origin = _prepare(source, output, survey)
    with (
        reading(source, survey.by_index) as dark,
        failing(f"cannot write {output}", "try a name that ends in .mkv"),
        plan.target.open(f"file:{draft}") as bright,
    ):
        picture = picture_of(dark, source)
        eight_bit = enhancer.runner.takes_only_bytes
        coder = PictureCoder(picture, first, source, plan.target, eight_bit)
        ways = _add_streams(dark, bright, lambda: coder.add_stream(bright, origin), plan, source)
        salvage = Salvage(picture, survey)
        waiting: deque[Waiting] = deque()

        def carry(packet: Any) -> None:
            bright.mux(ways[packet.stream_index].packets(shifted(packet, origin)))

        def encode(rgb: Image, rest: Waiting) -> None:
            bright.mux(coder.encode(rgb, rest))

        contents = _contents(salvage.contents(dark), coder, survey, source)
        with read_ahead(contents) as items, WriteBehind() as writer:

            def frames() -> Iterator[Image]:
                for item in items:
                    if not isinstance(item, av.Packet):
                        waiting.append(item[1])
                        yield item[0]
                    elif item.stream_index in ways:
                        writer.put(carry, item)

            total = picture.frames or _estimated_frames(dark, picture)
            for done, rgb in enumerate(
                enhancer.frames(frames(), steady=steady, bits=coder.bits), 1
            ):
                writer.put(encode, rgb, waiting.popleft())
                on_frame(done, total)
            writer.finish()
        bright.mux(coder.finish())
        for way in ways.values():
            bright.mux(way.finish())
        salvage.report(source)


def _prepare(source: Path, output: Path, survey: Survey) -> tuple[Any, Plan, Fraction]:
    """The first frame, the plan for the other tracks, and the time that becomes zero."""
    targets = Target.variants(output)
    with reading(source, survey.by_index) as dark:
        picture = picture_of(dark, source)
        # Rotation and colour tags are known only from a frame.
        items = Salvage(picture, survey).contents(dark)
        first = next((item for item in items if not isinstance(item, av.Packet)), None)
        if first is None:
            raise ImageError(f"{source} holds no frame that can be read; copy it again")
        origin = Fraction(0)
        if not targets[0].has_timestamps:
            starts = [start_of(track) for track in survey.tracks.values() if track.sound]
            origin = min(
                [Fraction((first.best_effort_timestamp or 0) * picture.time_base), *starts]
            )
        return first, Plan.of(dark, survey, targets, origin), origin


def _contents(items: Iterator[Any], coder: PictureCoder, survey: Survey, name: Path) -> Any:
    """The other tracks' packets that can be played, and frames as RGB with the rest of them."""
    counts: Counter[int] = Counter()
    with failing(f"{name} is truncated or damaged", "copy it again"):
        for item in items:
            if not isinstance(item, av.Packet):
                yield coder.decoded(item)
                continue
            track = survey.tracks[item.stream_index]
            place = counts[item.stream_index]
            counts[item.stream_index] += 1
            if track.sound is None or place not in track.undecodable:
                yield item


def _add_streams(
    dark: Any, bright: Any, add_picture: Callable[[], Any], plan: Plan, name: Path
) -> dict[int, Copy]:
    """In their old order. Returns the ways of all but the picture, by their old index."""
    bright.metadata.update(dark.metadata)
    bright.set_chapters(dark.chapters())
    if dark.chapters() and plan.target.container in ("avi", "mpegts"):
        log.warning("%s: chapters are left out, since %s has none", name, plan.target.path.name)
    ways = {}
    for stream in dark.streams:
        route = plan.routes.get(stream.index)
        if route is None:
            new = add_picture()
        else:
            if route.change:
                codec = stream.codec_context and f" ({stream.codec_context.codec.canonical_name})"
                track = f"{stream.type} track {stream.index}{codec or ''}"
                log.warning("%s: %s %s", name, track, route.change)
            if route.start is None:
                continue
            ways[stream.index] = route.start(stream, bright)
            new = ways[stream.index].stream
        new.metadata.update(stream.metadata)
        new.disposition = stream.disposition
    return ways


def _estimated_frames(dark: Any, picture: Any) -> int | None:
    return round((dark.duration or 0) / av.time_base * (picture.guessed_rate or 0)) or None
