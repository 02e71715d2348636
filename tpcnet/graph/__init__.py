"""An exported ONNX graph, and what it says about itself."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import onnx
from google.protobuf.message import DecodeError

from tpcnet.core.config import ModelConfig, padded_side
from tpcnet.core.files import write_atomically
from tpcnet.core.stored import as_record, explaining_damage, read_description
from tpcnet.errors import ModelError
from tpcnet.graph.migration import bound_invariant

GRAPH_FORMAT = 1
INPUT, OUTPUT = "image", "enhanced"
GRAPH_PRECISIONS = ("fp32", "fp16", "int8")
_METADATA_KEY = "tpcnet"


@dataclass(frozen=True)
class GraphInfo:
    config: ModelConfig
    weights_sha256: str
    form: Literal["simplified", "plain", "blocked"] = "simplified"
    precision: str = "fp32"  # one of GRAPH_PRECISIONS
    uint8: bool = False  # N×H×W×3 bytes of any size, in place of N×3×H×W floats
    size: tuple[int, int] | None = None  # None: batch, height and width are all free

    def __post_init__(self) -> None:
        if self.precision not in GRAPH_PRECISIONS:
            raise ValueError(f"unknown precision {self.precision!r}")
        if self.size and min(self.size) < 1:
            raise ValueError("each side of the size must be 1 or more")

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "GraphInfo":
        """Raises `ValueError` for fields that do not describe a graph."""
        return as_record(cls, fields)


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
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    remedy = "make the graph with `tpcnet export`"
    if _METADATA_KEY not in metadata:
        raise ModelError(f"{path} does not carry tpcnet's metadata; {remedy}")
    if any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
        raise ModelError(f"{path} keeps its weights in other files; save it as one file")
    with explaining_damage(f"the metadata of {path} is wrong", remedy):
        fields = read_description(path, metadata[_METADATA_KEY], GRAPH_FORMAT)
        graph = Graph(proto, GraphInfo.from_dict(fields))
        _check_precision(graph)
        _check_input(graph)
    bound_invariant(proto)
    return graph


def _check_precision(graph: Graph) -> None:
    """It picks the parity gate, so a false one would let a wrong result pass."""
    is_int8 = any(node.op_type == "DequantizeLinear" for node in graph.proto.graph.node)
    found = "int8" if is_int8 else "fp16" if graph.has_half else "fp32"
    if found != graph.info.precision:
        raise ValueError(f"it says {graph.info.precision}, and the graph is {found}")


def _check_input(graph: Graph) -> None:
    info, inputs = graph.info, graph.proto.graph.input
    tensor = next((each.type.tensor_type for each in inputs if each.name == INPUT), None)
    if tensor is None:
        raise ValueError(f"the graph has no input named {INPUT!r}")
    if (tensor.elem_type == onnx.TensorProto.UINT8) != info.uint8:
        raise ValueError(f"it says that the input is {'' if info.uint8 else 'not '}uint8")
    shape = [max(0, dim.dim_value) for dim in tensor.shape.dim]  # 0 for a free dimension
    sides = info.size or (0, 0)
    if shape[1:] != ([*sides, 3] if info.uint8 else [3, *map(padded_side, sides)]):
        claimed = "images of {}x{}".format(*info.size) if info.size else "any size"
        found = "x".join(str(each or "any") for each in shape)
        raise ValueError(f"it says that the graph takes {claimed}, and the input is {found}")


def scope_of(node: onnx.NodeProto) -> str:
    """The module that a node comes from, as in `<module>/<operator>_<count>`.

    It is only a label for people. What a node does is found by `lifting`.
    """
    return str(node.name).rpartition("/")[0]


def set_interface(proto: onnx.ModelProto, element_type: int, shape: list[int | str]) -> None:
    for values, name in ((proto.graph.input, INPUT), (proto.graph.output, OUTPUT)):
        del values[:]
        values.append(onnx.helper.make_tensor_value_info(name, element_type, shape))
