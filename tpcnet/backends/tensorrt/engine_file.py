"""A TensorRT engine on disk: a plain plan, and a sidecar that says what it is."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpcnet.backends.tensorrt.profile import Profile
from tpcnet.core.files import sha256, write_atomically, write_json
from tpcnet.core.sources import DEFAULT_GRAPH
from tpcnet.core.stored import check_format
from tpcnet.errors import ModelError
from tpcnet.graph import GraphInfo
from tpcnet.graph.interface import size_in

SIDECAR_FORMAT = 1


@dataclass(frozen=True)
class Engine:
    plan: bytes
    description: dict[str, Any]

    @property
    def info(self) -> GraphInfo:
        return GraphInfo.from_dict(self.description["graph"])

    @property
    def library(self) -> str:
        return str(self.description["built_for"]["library"]).replace("_", "-")

    @property
    def origin(self) -> str:
        return "{library} {version} for {gpu}".format(**self.description["built_for"])

    @property
    def profile(self) -> Profile:
        shapes = [self.description["input_shapes"][bound] for bound in ("min", "opt", "max")]
        sizes = [size_in(self.info.uint8, shape) for shape in shapes]
        return Profile(sizes[0], sizes[1], sizes[2], max_batch=shapes[2][0])

    def graph_file(self, path: Path) -> Path | None:
        """The graph that the engine at `path` was built from, if it is beside it or shipped."""
        source = self.description["built_from"]
        for file in (path.with_name(Path(source["file"]).name), DEFAULT_GRAPH):
            if file.is_file() and sha256(file.read_bytes()) == source["sha256"]:
                return file
        return None

    def build_command(self, path: Path) -> str:
        graph = self.graph_file(path) or self.description["built_from"]["file"]
        precision = [] if self.info.precision == "fp32" else [f"--{self.info.precision}"]
        sizes = [] if self.info.size else self.profile.options()
        return shlex.join(["tpcnet", "build", str(graph), "-o", str(path), *precision, *sizes])

    def save(self, path: Path) -> None:
        """The plan stays plain, so that any TensorRT program loads it; the rest goes beside it."""
        write_atomically(path, self.plan)
        write_json(sidecar_path(path), self.description)


def sidecar_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def load_engine(path: Path) -> Engine:
    plan = path.read_bytes()
    try:
        engine = Engine(plan, json.loads(sidecar_path(path).read_bytes()))
        check_format(sidecar_path(path), engine.description["format_version"], SIDECAR_FORMAT)
        intact = engine.description["plan_sha256"] == sha256(plan)
        # Reading them here names the sidecar if a field is damaged.
        _ = engine.profile, engine.origin, engine.description["built_from"]["file"]
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise ModelError(
            f"{sidecar_path(path)} is missing or damaged; copy it along with the engine, "
            "or make both again with tpcnet build"
        ) from error
    if not intact:
        raise ModelError(
            f"{path} is truncated, or is not the engine in its sidecar; "
            f"build it again with: {engine.build_command(path)}"
        )
    return engine
