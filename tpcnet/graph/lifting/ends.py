"""What a graph takes and gives, and the conversions that `graph/interface.py` puts around it."""

from dataclasses import dataclass

import onnx
from onnx import TensorProto

from tpcnet.graph import Graph
from tpcnet.graph.interface import input_shape
from tpcnet.graph.lifting.maps import padding_of
from tpcnet.graph.lifting.nodes import Node, Padding
from tpcnet.graph.lifting.sizes import PROBE, Size, slice_ranges
from tpcnet.graph.lifting.values import TO_INTERLEAVED, TO_PLANAR, Operator, Value, refusal

_PROBE_PADDING = 3, 5


@dataclass(frozen=True)
class Ends:
    """A graph takes and gives N×3×H×W floats with sides that are multiples of 8, or else these."""

    interleaved: bool = False  # N×H×W×3 with any sides; the result is clipped to black and white
    uint8: bool = False

    @property
    def white(self) -> int:
        return 255 if self.uint8 else 1

    @property
    def element_type(self) -> int:
        return TensorProto.UINT8 if self.uint8 else TensorProto.FLOAT


def read_interface(graph: Graph, image: onnx.ValueInfoProto) -> tuple[Ends, Size]:
    """Holds the graph's input against what its metadata says."""
    info, tensor = graph.info, image.type.tensor_type
    declared = [dim.dim_value for dim in tensor.shape.dim]  # 0 where it is free
    ends = Ends(declared[3:] == [3], info.uint8)
    if info.size:
        batch, (height, width) = 1, info.size
        expected = input_shape(ends.interleaved, batch, info.size)
    else:
        batch, height, width = PROBE
        expected = (0, 0, 0, 3) if ends.interleaved else (0, 3, 0, 0)
        if ends.interleaved:
            height, width = height - _PROBE_PADDING[0], width - _PROBE_PADDING[1]
    fits = tuple(declared) == expected and (ends.interleaved or not ends.uint8)
    if not fits or tensor.elem_type != ends.element_type:
        raise refusal("its input", "has another type or shape than its metadata says")
    return ends, Size(batch, height, width, is_free=not info.size)


def is_network_input(value: Value, image: Value, ends: Ends, size: Size) -> bool:
    """Whether `value` is the interleaved `image` as planes in [0, 1], padded. Raises if misspelled.

    Nothing else comes before the network, so it is called on each value until it says yes.
    """
    if value.shape != size.map_shape(3, 0) or (ends.uint8 and not value.is_from("Div", "Pad")):
        return False
    if value.is_from("Pad"):
        pad = value.made_by("Pad")
        *_, bottom, right, _ = padding = padding_of(pad)
        follows_size = pad.inputs[1].varies == size.is_free
        pad.require(padding == Padding(0, 0, bottom, right) and follows_size, "pads in another way")
        value = pad.inputs[0]
    if ends.uint8 or value.is_from("Div"):
        scaling = value.made_by("Div")
        _require_number(scaling, 1, ends.white)
        value = scaling.inputs[0]
    value = value.made_by("Transpose", perm=TO_PLANAR).inputs[0]
    if ends.uint8:
        value = value.made_by("Cast", to=TensorProto.FLOAT).inputs[0]
    if value is not image:
        raise value.refusal("stands where the image belongs")
    return True


def network_output(result: Value, ends: Ends, size: Size) -> Node:
    """The map that the graph's result is, or is converted from."""
    if ends.interleaved:
        if ends.uint8:
            result = result.made_by("Cast").inputs[0]
        result = result.made_by("Transpose", perm=TO_INTERLEAVED).inputs[0]
        result.shaped(size.batch, 3, size.height, size.width)
        if ends.uint8:
            result = result.made_by("Round").inputs[0]
        clip = result.made_by("Clip")
        _require_number(clip, 1, 0)
        _require_number(clip, 2, ends.white)
        result = clip.inputs[0]
        if ends.uint8 or (result.is_from("Mul") and not result.is_map):
            scaling = result.made_by("Mul")
            result, known = scaling.beside_known()
            _require_number(scaling, known, ends.white)
        if not result.is_map:
            crop = result.made_by("Slice")
            crop.require(not any(each.start for each in slice_ranges(crop)), "crops elsewhere")
            result = crop.inputs[0]
    return result.shaped(*size.map_shape(3, 0)).map()


def _require_number(operator: Operator, index: int, number: int) -> None:
    operator.require(operator.constant(index).ravel().tolist() == [number], f"needs {number}")
