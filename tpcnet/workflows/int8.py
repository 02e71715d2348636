"""Where the INT8 ranges of an export or a build come from: photos, a file, or the shipped ones."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tpcnet.core.files import StrPath, check_output
from tpcnet.core.pixels import digest, from_unit, to_unit
from tpcnet.errors import TPCNetError
from tpcnet.graph import Graph
from tpcnet.graph.int8.ranges import Ranges, ranges_for
from tpcnet.media.pairs import photos_in
from tpcnet.media.photo import read_photo
from tpcnet.parity.probes import Case
from tpcnet.workflows.arguments import OnProgress, Paths, as_paths, optional_path

log = logging.getLogger(__name__)

_MOST_PHOTOS, _PHOTO_SIZE, _CHECKED_PHOTOS = 32, (256, 384), 4


@dataclass(frozen=True)
class Calibration:
    photos: list[Case]
    ranges_file: Path | None
    save_to: Path | None

    @property
    def checked_photos(self) -> list[Case]:
        """Those on which the finished graph is checked."""
        return self.photos[:: max(1, len(self.photos) // _CHECKED_PHOTOS)]

    def ranges(self, graph: Graph, on_progress: OnProgress) -> Ranges:
        if self.photos:
            from tpcnet.workflows.calibrate import calibrate

            log.info("calibrating on %d photos (a few minutes)", len(self.photos))
            ranges = calibrate(graph, [case.images[0] for case in self.photos], on_progress)
        else:
            ranges = ranges_for(graph, self.ranges_file)
        if self.save_to:
            ranges.save(self.save_to)
        return ranges


def prepare_calibration(
    quantising: bool, calibrate: Paths | None, ranges: StrPath | None, save_ranges: StrPath | None
) -> Calibration:
    """Reads the photos before any slow work, so that a bad path is named at once."""
    paths = as_paths("calibrate", calibrate)
    stored, save_to = optional_path("ranges", ranges), optional_path("save_ranges", save_ranges)
    if calibrate is not None and not paths:
        raise TPCNetError("calibrate names no photos; give some, or None for the shipped ranges")
    if not quantising and (paths or stored or save_to):
        raise TPCNetError(
            "--calibrate, --ranges and --save-ranges are for turning FP32 into INT8; "
            "add --precision int8 to export, or --int8 to build"
        )
    if paths and stored:
        raise TPCNetError("--calibrate finds new ranges; leave out either it or --ranges")
    if save_to and save_to.suffix.lower() != ".json":
        raise TPCNetError(f"cannot write {save_to}: end the name with .json")
    if save_to:
        check_output(save_to, filter(None, [stored]))
    files = photos_in(paths)
    count = min(len(files), _MOST_PHOTOS)
    spread = [files[index * len(files) // count] for index in range(count)]
    return Calibration(list(map(_patches, spread)), stored, save_to)


def _patches(file: Path) -> Case:
    patches = digest(read_photo(file).srgb(), _PHOTO_SIZE, 64)
    return Case(file.name, from_unit(to_unit(patches), "uint8")[None])
