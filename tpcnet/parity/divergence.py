"""Finding the first layer at which a graph leaves the reference."""

import re
from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from tpcnet.core.pixels import Image, as_input, to_network
from tpcnet.graph import Graph, scope_of
from tpcnet.graph.session import Evaluator
from tpcnet.model import TPCNet

# The modules whose results mean the same before and after the rewrites.
_COMPARABLE = re.compile(
    r"colour_space|embed_colour|head|light_at_camera|rfe"
    r"|[lr]fe\.(invariant|embed|illumination|alpha|inverse_light)"
    r"|(down|up)_(streams|colour)\.\d"
    r"|(rfe\.block|.*\.(dcgt|cam))(\.attention)?|.*\.guide"
)
# Relative RMS error. Sound graphs stay several times below these in every layer.
_TOLERANCE = {"fp32": 1e-4, "fp16": 3e-2, "int8": 0.5}
SPREAD_OUT = "no single layer diverges: small errors add up"
_UNNAMED = "no layer can be named: the graph's nodes lack the names that `tpcnet export` gives them"


def layer_errors(graph: Graph, reference: TPCNet, images: Image) -> dict[str, float]:
    """Each layer's relative error, in the order in which the reference computes them."""
    layers = {name: part for name, part in reference.named_modules() if _COMPARABLE.fullmatch(name)}
    nodes = graph.pixel_nodes()
    results = {name: value for name in layers if (value := _result_of(nodes, name))}
    if not results:
        return {}
    evaluator = Evaluator(graph, list(dict.fromkeys(results.values())))
    values = evaluator.inner(as_input(images, graph.info.uint8))
    errors = {}

    def compare(name: str, _module: nn.Module, _inputs: object, expected: Tensor) -> None:
        found = torch.from_numpy(values[results[name]])
        if found.shape == expected.shape:
            scale = expected.square().mean().clamp(min=1e-20)
            errors[name] = ((found - expected).square().mean() / scale).sqrt().item()

    hooks = [layers[name].register_forward_hook(partial(compare, name)) for name in results]
    try:
        with torch.inference_mode():
            reference(torch.from_numpy(to_network(images)))
    finally:
        for hook in hooks:
            hook.remove()
    return errors


def first_divergence(graph: Graph, reference: TPCNet, images: Image) -> str | None:
    """A sentence that names the layer or says why none can be named. None if all are sound."""
    if not (errors := layer_errors(graph, reference, images)):
        return _UNNAMED
    for layer, error in errors.items():
        if not error <= _TOLERANCE[graph.info.precision]:
            size = f"by {error:.2%} of its RMS" if np.isfinite(error) else "NaN or infinity"
            return f"first layer that diverges: {layer} ({size})"
    return None


def _result_of(nodes: list[onnx.NodeProto], layer: str) -> str | None:
    """The first value that the layer computes from pixels and hands to another."""
    inside: set[str] = set()
    for node in nodes:
        if f"{scope_of(node)}.".startswith(f"{layer}."):
            inside.update([] if node.op_type.endswith("izeLinear") else node.output)
        elif handed_over := inside.intersection(node.input):
            return str(min(handed_over))
    return None
