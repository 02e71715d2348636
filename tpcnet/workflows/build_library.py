"""An exported graph to a CPU library: the fused kernels and the weights, in one file."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tpcnet.backends import llvm
from tpcnet.core.files import StrPath, check_output
from tpcnet.errors import ModelError, TPCNetError
from tpcnet.graph import GraphInfo, load_graph
from tpcnet.graph.interface import without_ends
from tpcnet.parity.findings import Finding
from tpcnet.workflows.arguments import graph_to_build, optional_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LibraryResult:
    path: Path
    info: GraphInfo
    targets: list[str]  # the kinds of CPU that it holds kernels for
    findings: dict[str, list[Finding]]  # for each target that this CPU runs


def build_library(model: StrPath | None = None, output: StrPath | None = None) -> LibraryResult:
    """Builds a library for x86-64 Linux from an exported graph: `tpcnet build --device cpu`.

    `model` is by default engines/tpcnet.onnx if that exists, and else the shipped graph. It needs
    a C compiler to link with, and no PyTorch. BF16 is left out for weights that miss its gate.
    """
    source, namesake = graph_to_build(model)
    # Python takes NAME.so for a module, so that tpcnet.so would hide this package. No module has a
    # hyphen in its name.
    output = optional_path("output", output) or namesake.with_name(f"{namesake.stem}-cpu.so")
    if output.suffix != ".so":
        raise TPCNetError(f"cannot write {output}: end the name with .so")
    if output.name == "tpcnet.so":
        log.warning("%s breaks `import tpcnet` in its folder; tpcnet-cpu.so would not", output)
    check_output(output, [source.path])
    llvm.precisions("cpu")  # raises where there are no such kernels
    from tpcnet.backends.llvm.library import write_library

    graph = load_graph(source.path)
    graph = without_ends(graph) if graph.info.uint8 else graph
    if graph.info.size or graph.info.precision != "fp32":
        raise ModelError(
            f"a CPU library cannot be built from {source.path}: it must be FP32, of any size; "
            "C++ programs can open a graph from `tpcnet export --uint8` instead"
        )
    targets, findings = write_library(graph, output)
    return LibraryResult(output, graph.info, targets, findings)
