"""An exported ONNX graph, and what it says about itself."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import onnx
from google.protobuf.message import DecodeError

from tpcnet.core.config import ModelConfig
from tpcnet.core.files import write_atomically
from tpcnet.core.sources import check_format
from tpcnet.errors import ModelError
from tpcnet.graph.migration import bound_invariant

GRAPH_FORMAT = 1
INPUT, OUTPUT = "image", "enhanced"
_METADATA_KEY = "tpcnet"


@dataclass(frozen=True)
class GraphInfo:
    config: ModelConfig
    weights_sha256: str
    form: Literal["simplified", "plain", "blocked"] = "simplified"
    precision: str = "fp32"
    uint8: bool = False  # N×H×W×3 bytes of any size, in place of N×3×H×W floats
    size: tuple[int, int] | None = None  # None: batch, height and width are all free

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "GraphInfo":
        fields = fields | {"config": ModelConfig.from_dict(fields["config"])}
        fields["size"] = fields["size"] and tuple(fields["size"])
        return cls(**fields)


@dataclass(frozen=True)
class Graph:
    proto: onnx.ModelProto
    info: GraphInfo

    def changed(self, proto: onnx.ModelProto, **info: Any) -> "Graph":
        return Graph(proto, replace(self.info, **info))

    @property
    def interleaved(self) -> bool:
        """Whether it takes N×H×W×3 of any size, and not padded N×3×H×W."""
        return bool(self.proto.graph.input[0].type.tensor_type.shape.dim[3].dim_value == 3)

    @property
    def has_half(self) -> bool:
        """Also true of an INT8 graph whose other layers are FP16."""
        half = onnx.TensorProto.FLOAT16
        return any(tensor.data_type == half for tensor in self.proto.graph.initializer)

    def copy_proto(self) -> onnx.ModelProto:
        """Without the types and shapes declared for inner values, which a change would outdate."""
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        del copy.graph.value_info[:]
        return copy

    def pixel_nodes(self) -> list[onnx.NodeProto]:
        """The nodes that depend on pixel values, and not only on sizes and weights."""
        nodes, from_pixels = [], {INPUT}
        for node in self.proto.graph.node:
            if node.op_type != "Shape" and from_pixels.intersection(node.input):
                from_pixels.update(node.output)
                nodes.append(node)
        return nodes

    def to_bytes(self) -> bytes:
        description = {"format_version": GRAPH_FORMAT} | asdict(self.info)
        onnx.helper.set_model_props(self.proto, {_METADATA_KEY: json.dumps(description)})
        return bytes(self.proto.SerializeToString(deterministic=True))

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())


def load_graph(path: Path) -> Graph:
    return parse_graph(path.read_bytes(), path)


def parse_graph(content: bytes, path: Path) -> Graph:
    """`path` only names it in errors."""
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise ModelError(f"{path} is truncated or is not ONNX; export it again") from error
    try:
        fields = json.loads(
            {entry.key: entry.value for entry in proto.metadata_props}[_METADATA_KEY]
        )
        check_format(path, fields.pop("format_version"), GRAPH_FORMAT)
        info = GraphInfo.from_dict(fields)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path} does not carry tpcnet's metadata; make the graph with `tpcnet export`"
        ) from error
    if any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
        raise ModelError(f"{path} keeps its weights in other files; save it as one file")
    bound_invariant(proto)
    return Graph(proto, info)


def scope_of(node: onnx.NodeProto) -> str:
    """The module that a node comes from. Nodes are named `<module>/<operator>_<count>`."""
    return str(node.name).rpartition("/")[0]


def set_interface(proto: onnx.ModelProto, element_type: int, shape: list[int | str]) -> None:
    for values, name in ((proto.graph.input, INPUT), (proto.graph.output, OUTPUT)):
        del values[:]
        values.append(onnx.helper.make_tensor_value_info(name, element_type, shape))
