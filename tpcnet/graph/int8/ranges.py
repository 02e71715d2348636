"""What calibration finds: the layers that go to INT8, each with the range of its input."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

from tpcnet.core.files import write_json
from tpcnet.core.sources import DEFAULT_RANGES, check_format
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.graph import Graph

RANGES_FORMAT = 1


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
    try:
        fields = json.loads(path.read_bytes())
        check_format(path, fields.pop("format_version"), RANGES_FORMAT)
        ranges = Ranges(**fields)
        if not ranges.layers or not all(0 < each < math.inf for each in ranges.layers.values()):
            raise ValueError("each range must be a number above 0")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path} does not hold INT8 ranges ({error}); write it again with --save-ranges"
        ) from error
    return ranges
