"""Arguments that several verbs share."""

import argparse
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tpcnet.backends import BACKENDS, DEVICES, PRECISIONS
from tpcnet.core.config import COLOUR_SPACES
from tpcnet.errors import TPCNetError
from tpcnet.inference.enhancer import Enhancer
from tpcnet.workflows.arguments import as_size

Number = TypeVar("Number", int, float)


def size(text: str) -> tuple[int, int]:
    try:
        return as_size(text)
    except TPCNetError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def number(kind: type[Number], zero: bool = False) -> Callable[[str], Number]:
    """A finite number above zero, or from zero up."""

    def parse(text: str) -> Number:
        value = kind(text)
        if not (0 <= value < math.inf and (zero or value)):
            raise argparse.ArgumentTypeError(f"must be {'0 or more' if zero else 'above 0'}")
        return value

    parse.__name__ = kind.__name__  # argparse names it in its own message
    return parse


def share(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1, such as 0.25 for a quarter")
    return value


def add_checkpoint_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the authors' .pth files do not record")
    group.add_argument(
        "--colour-space", "--color-space", choices=COLOUR_SPACES, help="default: ycbcr"
    )
    group.add_argument(
        "--output-gain", type=number(float), help="0.8 for their LOL-v2-Real weights"
    )


def add_runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("auto", *BACKENDS), default="auto")
    parser.add_argument("--precision", choices=("auto", *PRECISIONS), default="auto")
    parser.add_argument("--device", choices=("auto", *DEVICES), default="auto")
    parser.add_argument("--threads", type=number(int), help="default: one for each core")
    add_checkpoint_options(parser)


def add_enhancer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", type=Path, help="a checkpoint, .onnx, .engine or .so; default: the shipped one"
    )
    parser.add_argument(
        "--strength", type=float, default=1.0, help="0 (unchanged) to 3; default: 1"
    )
    parser.add_argument(
        "--max-memory",
        type=number(float),
        metavar="GB",
        help="an image that needs more goes in tiles; default: 6, or less if less is free",
    )
    add_runtime_options(parser)


def arguments_for(function: Callable[..., Any], options: argparse.Namespace) -> dict[str, Any]:
    """The options that `function` has a parameter of the same name for."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in vars(options).items() if name in names}


def enhancer_settings(options: argparse.Namespace) -> dict[str, Any]:
    return arguments_for(Enhancer, options)


def make_enhancer(options: argparse.Namespace) -> Enhancer:
    return Enhancer(**enhancer_settings(options))
