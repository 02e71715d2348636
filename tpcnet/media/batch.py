"""Enhancing files and folders: which output each input gets, and making it."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tpcnet.enhancer import Enhancer
from tpcnet.errors import ImageError, TPCNetError
from tpcnet.files import check_output, sha256, write_atomically
from tpcnet.media.ledger import Ledger, Origin, Status
from tpcnet.media.photo import (
    OTHER_IMAGE_SUFFIXES,
    SUFFIXES,
    check_writable,
    encode_photo,
    photo_size,
    read_photo,
)


@dataclass(frozen=True)
class Task:
    source: Path
    output: Path


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    folder: Path | None  # None when the user named the one output file


@dataclass(frozen=True)
class Outcome:
    task: Task
    error: str | None = None
    already_done: bool = False


def plan(inputs: list[Path], output: Path) -> Plan:
    """Folders are mirrored. Raises, before any work, if an output would land on an input."""
    for path in inputs:
        if not path.exists():
            raise ImageError(f"{path} does not exist; check the path")
    inputs = list({path.resolve(): path for path in inputs}.values())
    if output.suffix.lower() in SUFFIXES + OTHER_IMAGE_SUFFIXES and not output.is_dir():
        if len(inputs) > 1 or inputs[0].is_dir():
            raise TPCNetError(f"{output} names one file; for several photos, give -o a folder")
        check_writable(output)
        check_output(output, inputs)
        return Plan([Task(inputs[0], output)], None)
    if output.is_file():
        raise TPCNetError(f"{output} is a file; give -o a folder, or a name ending in .jpg or .png")

    named = []
    for path in inputs:
        prefix = Path(path.resolve().name if len(inputs) > 1 else "")
        found = _walk(path, output) if path.is_dir() else []
        named += [(file, prefix / file.relative_to(path)) for file in found]
        named += [] if path.is_dir() else [(path, Path(path.name))]
    if not named:
        raise ImageError(f"found no JPEG or PNG photos in {', '.join(map(str, inputs))}")
    names = _made_distinct([name for _, name in named])
    tasks = [Task(source, output / name) for (source, _), name in zip(named, names, strict=True)]
    sources = {_identity(task.source) for task in tasks if task.source.exists()}
    for task in tasks:
        if task.output.exists() and _identity(task.output) in sources:
            raise TPCNetError(
                f"{task.output} is also an input, and is never overwritten; give -o another folder"
            )
    return Plan(tasks, output)


def run(work: Plan, enhancer: Enhancer, overwrite: bool = False) -> Iterator[Outcome]:
    """A file that fails is reported, and the rest go on."""
    ledger = Ledger(work.folder) if work.folder else None
    settings = sha256(f"{enhancer.source.digest()} {enhancer.choice} {enhancer.strength}".encode())
    for task in work.tasks:
        try:
            if ledger is None:
                write_atomically(task.output, _enhanced_file(task, enhancer))
                yield Outcome(task)
                continue
            photo_size(task.source)  # refuses a non-image before all of it is read
            origin = Origin.of(task.source, settings)
            status = Status.TO_DO if overwrite else ledger.status(task.output, origin)
            if status is Status.FOREIGN:
                raise TPCNetError(
                    f"{task.output} exists, and is not our result for {task.source}; "
                    "give -o another folder, or pass --overwrite"
                )
            if status is Status.TO_DO:
                ledger.write(task.output, _enhanced_file(task, enhancer), origin)
            yield Outcome(task, already_done=status is Status.DONE)
        except (TPCNetError, OSError) as error:
            named = str(task.source) in str(error)
            yield Outcome(task, str(error) if named else f"{task.source}: {error}")


def _enhanced_file(task: Task, enhancer: Enhancer) -> bytes:
    photo = read_photo(task.source)
    check_writable(task.output, photo)
    return encode_photo(replace(photo, rgb=enhancer(photo.rgb)), task.output)


def _walk(root: Path, output: Path) -> list[Path]:
    """Images that we cannot read are included, so that they are named and not passed over."""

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
            if not name.startswith(".") and name.lower().endswith(SUFFIXES + OTHER_IMAGE_SUFFIXES)
        ]
    return sorted(found)


def _made_distinct(names: list[Path]) -> list[Path]:
    """Also where the file system ignores case. A name without a known format gets PNG."""
    names = [name if name.suffix.lower() in SUFFIXES else Path(f"{name}.png") for name in names]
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
