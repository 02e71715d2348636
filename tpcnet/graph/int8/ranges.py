"""What calibration finds: the layers that go to INT8, each with the range of its input."""

from dataclasses import asdict, dataclass
from pathlib import Path

from tpcnet.core.files import write_json
from tpcnet.core.sources import DEFAULT_RANGES
from tpcnet.core.stored import as_record, explaining_damage, read_description
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.graph import Graph

RANGES_FORMAT = 1
_LARGEST_RANGE = 127 * 65504.0  # in an engine, a 127th of it is held in FP16


@dataclass(frozen=True)
class Ranges:
    weights_sha256: str
    form: str
    layers: dict[str, float]  # a convolution's name, to the largest magnitude that it reads

    def fit(self, graph: Graph) -> bool:
        return (self.weights_sha256, self.form) == (graph.info.weights_sha256, graph.info.form)

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": RANGES_FORMAT} | asdict(self))


def ranges_for(graph: Graph, path: Path | None = None) -> Ranges:
    """Those in `path`, or the shipped ones."""
    ranges = _load(path or DEFAULT_RANGES)
    if not ranges.fit(graph):
        raise UnavailableError(
            f"the INT8 ranges {f'in {path}' if path else 'that tpcnet ships'} are for another "
            "model; make its graph with: tpcnet export --precision int8 --calibrate PHOTOS"
        )
    return ranges


def _load(path: Path) -> Ranges:
    remedy = "write it again with --save-ranges"
    if not path.is_file():
        raise ModelError(f"there is no file of INT8 ranges at {path}; {remedy}")
    with explaining_damage(f"{path} does not hold INT8 ranges", remedy):
        ranges = as_record(Ranges, read_description(path, path.read_bytes(), RANGES_FORMAT))
        if not ranges.layers:
            raise ValueError("it names no layer")
        if not all(0 < each <= _LARGEST_RANGE for each in ranges.layers.values()):
            raise ValueError(f"each range must be above 0 and at most {_LARGEST_RANGE:.0f}")
    return ranges
