"""The INT8 options of `export` and `build`."""

import argparse
from functools import partial
from pathlib import Path

from tpcnet.cli.console import note, progress_bar
from tpcnet.core.files import check_output
from tpcnet.core.pixels import digest, from_unit, to_unit
from tpcnet.errors import TPCNetError
from tpcnet.graph import Graph
from tpcnet.graph.int8.ranges import Ranges, ranges_for
from tpcnet.media.pairs import photos_in
from tpcnet.media.photo import read_photo
from tpcnet.parity.probes import Case

_MOST_PHOTOS, _PHOTO_SIZE, _CHECKED_PHOTOS = 32, (256, 384), 4


def add_int8_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("INT8; with none of these, the shipped ranges are used")
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--calibrate", nargs="+", type=Path, metavar="PHOTOS", help="photos or folders like yours"
    )
    source.add_argument("--ranges", type=Path, metavar="FILE.json", help="from --save-ranges")
    group.add_argument("--save-ranges", type=Path, metavar="FILE.json")


def calibration_photos(options: argparse.Namespace, int8: bool) -> list[Case]:
    """Read before any slow work, so that a bad path is named at once."""
    if not int8 and (options.calibrate or options.ranges or options.save_ranges):
        raise TPCNetError(
            "--calibrate, --ranges and --save-ranges are for turning FP32 into INT8; "
            "add --precision int8 to export, or --int8 to build"
        )
    if options.save_ranges and options.save_ranges.suffix.lower() != ".json":
        raise TPCNetError(f"cannot write {options.save_ranges}: end the name with .json")
    if options.save_ranges:
        check_output(options.save_ranges, filter(None, [options.ranges]))
    files = photos_in(options.calibrate or [])
    count = min(len(files), _MOST_PHOTOS)
    spread = [files[index * len(files) // count] for index in range(count)]
    digests = (digest(read_photo(file).srgb(), _PHOTO_SIZE, 64) for file in spread)
    return [
        Case(file.name, from_unit(to_unit(photo), "uint8")[None])
        for file, photo in zip(spread, digests, strict=True)
    ]


def find_ranges(options: argparse.Namespace, graph: Graph, photos: list[Case]) -> Ranges:
    if photos:
        from tpcnet.workflows.calibrate import calibrate

        note(f"calibrating on {len(photos)} photos (a few minutes)")
        images = [case.images[0] for case in photos]
        ranges = calibrate(graph, images, partial(progress_bar, unit="layer"))
    else:
        ranges = ranges_for(graph, options.ranges)
    if options.save_ranges:
        ranges.save(options.save_ranges)
    return ranges


def some_of(photos: list[Case]) -> list[Case]:
    """Those on which the finished graph is checked."""
    return photos[:: max(1, len(photos) // _CHECKED_PHOTOS)]
