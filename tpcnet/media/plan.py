"""Which output each input gets."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tpcnet.core.files import check_output
from tpcnet.errors import ImageError, TPCNetError
from tpcnet.media.formats import (
    BY_SUFFIX,
    UNREADABLE_SUFFIXES,
    VIDEO_CONTAINERS,
    Format,
    format_of_name,
    is_video,
)

_PHOTOS = (*BY_SUFFIX, *UNREADABLE_SUFFIXES)


@dataclass(frozen=True)
class Task:
    source: Path
    output: Path
    comparison: Path | None = None

    @property
    def outputs(self) -> list[Path]:
        return [self.output, self.comparison] if self.comparison else [self.output]


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    folder: Path | None  # None when the user named the one output file


def plan(
    inputs: list[Path],
    output: Path,
    kind: Format | None = None,
    compare: bool = False,
    videos: bool = True,
) -> Plan:
    """Folders are mirrored. Raises, before any work, if an output would land on an input."""
    for path in inputs:
        if not path.exists():
            raise ImageError(f"{path} does not exist; check the path")
    inputs = list({path.resolve(): path for path in inputs}.values())
    if (output.suffix.lower() in _PHOTOS or is_video(output)) and not output.is_dir():
        return Plan([_one_task(inputs, output, kind, compare)], None)
    if output.is_file():
        raise TPCNetError(f"{output} is a file; give -o a folder, or a photo's or a video's name")

    named, wanted = [], _PHOTOS + tuple(VIDEO_CONTAINERS) * videos
    for path in inputs:
        prefix = Path(path.resolve().name if len(inputs) > 1 else "")
        found = _walk(path, output, wanted) if path.is_dir() else []
        named += [(file, prefix / file.relative_to(path)) for file in found]
        named += [] if path.is_dir() else [(path, Path(path.name))]
    if not named:
        raise ImageError(f"found no photos or videos in {', '.join(map(str, inputs))}")
    names = [_in_format(name, kind) for _, name in named]
    compared = [index for index, name in enumerate(names) if compare and not is_video(name)]
    places = _made_distinct(names + [_comparison_of(names[index]) for index in compared])
    places = [output / name for name in places]
    comparisons = dict(zip(compared, places[len(names) :], strict=True))
    sources = {_identity(source) for source, _ in named if source.exists()}
    for place in places:
        if place.exists() and _identity(place) in sources:
            raise TPCNetError(
                f"{place} is also an input, and is never overwritten; give -o another folder"
            )
    tasks = [
        Task(each[0], places[index], comparisons.get(index)) for index, each in enumerate(named)
    ]
    return Plan(tasks, output)


def _one_task(inputs: list[Path], output: Path, kind: Format | None, compare: bool) -> Task:
    if len(inputs) > 1 or inputs[0].is_dir():
        raise TPCNetError(f"{output} names one file; for several photos, give -o a folder")
    if is_video(inputs[0]) != is_video(output):
        raise TPCNetError(f"{inputs[0]} and {output} must both be photos, or both videos")
    if is_video(output) and (kind or compare):
        raise TPCNetError("--format and --compare are for photos; leave them out")
    if not is_video(output) and kind not in (None, format_of_name(output)):
        raise TPCNetError(f"the name {output} gives the format; leave out --format")
    task = Task(inputs[0], output, _comparison_of(output) if compare else None)
    for path in task.outputs:
        check_output(path, inputs)
    return task


def _in_format(name: Path, kind: Format | None) -> Path:
    """A name without a known format gets PNG."""
    own = BY_SUFFIX.get(name.suffix.lower())
    if is_video(name) or (own and kind in (None, own)):
        return name
    suffix = kind.suffixes[0] if kind else ".png"
    return name.with_suffix(suffix) if own else Path(f"{name}{suffix}")


def _comparison_of(name: Path) -> Path:
    return name.with_name(f"{name.stem}.compare.jpg")


def _walk(root: Path, output: Path, suffixes: tuple[str, ...]) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    found = []
    for folder, subfolders, files in os.walk(root, onerror=refuse):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and Path(folder, name).resolve() != output.resolve()
        ]
        found += [
            Path(folder, name)
            for name in files
            if not name.startswith(".") and name.lower().endswith(suffixes)
        ]
    return sorted(found)


def _made_distinct(names: list[Path]) -> list[Path]:
    """Also where the file system ignores case."""
    wanted, taken = {str(name).casefold() for name in names}, set()
    copies: Counter[str] = Counter()
    distinct = []
    for name in names:
        key, candidate = str(name).casefold(), name
        while key in taken and str(candidate).casefold() in wanted:
            copies[key] += 1
            candidate = name.with_stem(f"{name.stem}-{copies[key] + 1}")
        taken.add(key)
        wanted.add(str(candidate).casefold())
        distinct.append(candidate)
    return distinct


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
