"""From the PyTorch network to an FP32 ONNX graph whose batch, height and width are free."""

import ast
import logging
import warnings
from collections import Counter
from typing import Any

import onnx
import onnxsim
import torch
from onnxscript import ir

from tpcnet.core.config import SIDE_MULTIPLE
from tpcnet.export.rewrites import simplify
from tpcnet.graph import INPUT, OUTPUT, Graph, GraphInfo, scope_of, set_interface
from tpcnet.model import TPCNet
from tpcnet.model.checkpoint import weights_digest

OPSET = 18  # the oldest that PyTorch's exporter writes; TensorRT 10 reads it
IR_VERSION = 8
TRACED_SHAPE = (2, 3, 48, 64)  # a batch of 1 would be frozen in
_TAKEN_FOR_ZERO = 1e-8  # by onnxscript's optimiser


def trace(model: TPCNet, plain: bool = False) -> Graph:
    proto = _export(model if plain else simplify(model)[0])
    _note_modules_in_names(proto)
    proto, _ = onnxsim.simplify(proto)
    _respell_nan_tests(proto)
    _finish_names(proto)
    _strip_notes(proto)
    set_interface(proto, onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
    info = GraphInfo(model.config, weights_digest(model), "plain" if plain else "simplified")
    return Graph(proto, info)


def _export(model: TPCNet) -> onnx.ModelProto:
    rows, columns = (SIDE_MULTIPLE * torch.export.Dim(name, min=2, max=8192) for name in "hw")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is absent
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (torch.zeros(TRACED_SHAPE),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: torch.export.Dim("batch", max=4096), 2: rows, 3: columns},),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        _optimise(program)
    proto: onnx.ModelProto = program.model_proto
    proto.ir_version = IR_VERSION
    return proto


def _optimise(program: torch.onnx.ONNXProgram) -> None:
    """The optimiser would drop each `+ 1e-8` that keeps HVI from 0/0, but leaves a Sum alone."""
    guards = [
        node
        for node in program.model.graph
        if node.op_type == "Add" and any(map(_is_tiny, node.inputs))
    ]
    for node in guards:
        node.op_type = "Sum"
    program.optimize()
    for node in guards:
        node.op_type = "Add"


def _is_tiny(value: ir.Value | None) -> bool:
    constant = None if value is None else ir.convenience.get_const_tensor(value)
    if constant is None or constant.size != 1:
        return False
    return 0 < abs(constant.numpy().item()) <= _TAKEN_FOR_ZERO


def _respell_nan_tests(proto: onnx.ModelProto) -> None:
    """HVI's atan2 ends in a Where on IsNaN, which OpenVINO 2026.5 computes wrongly."""
    tests = {node.output[0]: node for node in proto.graph.node if node.op_type == "IsNaN"}
    for node in proto.graph.node:
        if node.op_type == "Where" and (test := tests.get(node.input[0])):
            test.op_type = "Equal"  # only NaN differs from itself
            test.input.append(test.input[0])
            node.input[1], node.input[2] = node.input[2], node.input[1]


def _note_modules_in_names(proto: onnx.ModelProto) -> None:
    """Names survive every later tool, and tell the FP16 pass and `verify` where a node is from."""
    for node in proto.graph.node:
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":
                node.name = f"{ast.literal_eval(entry.value)[-2]}/{node.name}"


def _finish_names(proto: onnx.ModelProto) -> None:
    """A node that an optimiser made belongs to the module that reads it."""
    scope_of_reader: dict[str, str] = {}
    for node in reversed(proto.graph.node):
        if "/" not in node.name:
            node.name = f"{scope_of_reader.get(node.output[0], '')}/"
        scope_of_reader.update(dict.fromkeys(node.input, scope_of(node)))
    counts: Counter[str] = Counter()
    for node in proto.graph.node:
        stem = f"{scope_of(node)}/{node.op_type}"
        counts[stem] += 1
        node.name = f"{stem}_{counts[stem]}"


def _strip_notes(proto: onnx.ModelProto) -> None:
    """The exporter's notes hold stack traces, with the paths of the machine that exported."""
    graph = proto.graph
    del graph.value_info[:]
    parts: list[Any] = [proto, graph, *graph.node, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
