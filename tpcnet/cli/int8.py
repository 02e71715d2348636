"""The INT8 options of `export` and `build`."""

import argparse
from pathlib import Path


def add_int8_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("INT8; with none of these, the shipped ranges are used")
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--calibrate", nargs="+", type=Path, metavar="PHOTOS", help="photos or folders like yours"
    )
    source.add_argument("--ranges", type=Path, metavar="FILE.json", help="from --save-ranges")
    group.add_argument("--save-ranges", type=Path, metavar="FILE.json")
