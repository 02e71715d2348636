"""Checking the plain values that the public functions take, before any slow work."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

from tpcnet.core.files import StrPath
from tpcnet.core.sources import DEFAULT_GRAPH, ModelSource, locate
from tpcnet.errors import ModelError, TPCNetError
from tpcnet.inference.capacity import MAX_PIXELS

Size = str | Sequence[int]  # "400x600", "720p", or a height and a width
Paths = StrPath | Iterable[StrPath]
OnProgress = Callable[[str, int, int], None]  # a phase of the work, its steps done, and all of them
Option = TypeVar("Option")

EXPORTED_GRAPH = Path("engines/tpcnet.onnx")  # where `export` writes, and `build` and `bench` look

_NAMED_SIZES = {"720p": (720, 1280), "1080p": (1080, 1920), "4k": (2160, 3840)}
_SIDES = re.compile(r"(\d{1,9})\s*[x\N{MULTIPLICATION SIGN}]\s*(\d{1,9})")


def as_size(value: Size) -> tuple[int, int]:
    sides: Any = value
    if isinstance(value, str):
        match = _SIDES.fullmatch(text := value.strip().lower())
        sides = (int(match[1]), int(match[2])) if match else _NAMED_SIZES.get(text)
    if isinstance(sides, tuple | list) and len(sides) == 2 and all(map(_is_whole, sides)):
        height, width = map(int, sides)
        if height > 0 and 0 < height * width <= MAX_PIXELS:
            return height, width
    raise TPCNetError(
        f"{value!r} is not a size of 1 to {MAX_PIXELS:,} pixels; "
        "give HEIGHTxWIDTH, such as 400x600, or 720p, 1080p or 4k"
    )


def as_path(name: str, value: StrPath) -> Path:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise TPCNetError(f"{name} must be a path, not {_shown(value)}")
    return Path(text)


def optional_path(name: str, value: StrPath | None) -> Path | None:
    return None if value is None else as_path(name, value)


def as_list(value: object) -> list[Any]:
    """One value stands for a list of it, and a string is one value."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return [] if value is None else [value]


def as_paths(name: str, value: Paths | None) -> list[Path]:
    return [as_path(name, each) for each in as_list(value)]


def as_source(
    name: str, model: StrPath | None, colour_space: str | None, output_gain: float | None
) -> ModelSource:
    gain = None if output_gain is None else as_number("output_gain", output_gain)
    return locate(optional_path(name, model), colour_space, gain)


def graph_to_build(model: StrPath | None) -> tuple[ModelSource, Path]:
    """The graph, and the path after which what is built from it is named."""
    path = optional_path("model", model)
    source = locate(path or (EXPORTED_GRAPH if EXPORTED_GRAPH.exists() else DEFAULT_GRAPH))
    if source.kind != "onnx":
        raise ModelError(f"{source.path} is not an ONNX graph; make one with `tpcnet export`")
    return source, path or EXPORTED_GRAPH


def one_of(name: str, value: Option, known: Collection[Option]) -> Option:
    if not isinstance(value, str | Integral) or value not in known:
        raise TPCNetError(
            f"unknown {name} {_shown(value)}; use one of {', '.join(map(str, known))}"
        )
    return value


def as_count(name: str, value: int, least: int = 1) -> int:
    if not _is_whole(value) or not least <= value < 2**63:
        raise TPCNetError(f"{name} must be a whole number from {least} up, not {_shown(value)}")
    return int(value)


def as_number(name: str, value: float, zero: bool = False, most: float = math.inf) -> float:
    """Finite, and above zero or from zero up."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and 0 <= value <= most and value != math.inf and (zero or value)):
        bounds = ("from 0" if zero else "above 0") + (f" to {most:g}" if most < math.inf else "")
        raise TPCNetError(f"{name} must be a number {bounds}, not {_shown(value)}")
    return float(value)


def ignore(*_: object) -> None:
    """The callback of a caller who gave none."""


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _shown(value: object) -> str:
    return repr(value) if len(repr(value)) <= 60 else f"this {type(value).__name__}"
