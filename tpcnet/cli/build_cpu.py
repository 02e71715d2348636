"""`build --device cpu`: the fused kernels, as a library that C++ programs open."""

import argparse

from tpcnet.backends import llvm
from tpcnet.cli.console import note
from tpcnet.cli.options import EXPORTED_GRAPH
from tpcnet.core.files import check_output
from tpcnet.core.sources import ModelSource
from tpcnet.errors import ModelError, TPCNetError
from tpcnet.graph import load_graph
from tpcnet.graph.interface import without_ends
from tpcnet.parity.gates import describe_gate

_READ_HERE = ("model", "output", "device")


def build_for_cpu(
    source: ModelSource, options: argparse.Namespace, defaults: argparse.Namespace
) -> None:
    for name, default in vars(defaults).items():
        if name not in _READ_HERE and getattr(options, name) != default:
            raise TPCNetError(
                f"--{name.replace('_', '-')} is for TensorRT engines; leave it out: "
                "a CPU library serves every size, in FP32 and BF16"
            )
    model = options.model or EXPORTED_GRAPH
    # Python takes NAME.so for a module, so that tpcnet.so would hide this package. No module has a
    # hyphen in its name.
    output = options.output or model.with_name(f"{model.stem}-cpu.so")
    if output.suffix != ".so":
        raise TPCNetError(f"cannot write {output}: end the name with .so")
    if output.name == "tpcnet.so":
        note(f"{output} breaks `import tpcnet` in its folder; tpcnet-cpu.so would not")
    check_output(output, [source.path])
    llvm.precisions("cpu")  # raises where there are no such kernels
    from tpcnet.backends.llvm.library import build_library
    from tpcnet.compiler.cpu.reader import why_unsupported
    from tpcnet.compiler.cpu.target import TARGETS

    graph = load_graph(source.path)
    graph = without_ends(graph) if graph.info.uint8 else graph
    if reason := why_unsupported(graph):
        raise ModelError(
            f"a CPU library cannot be built from {source.path}: {reason}; "
            "C++ programs can open a graph from `tpcnet export --uint8` instead"
        )
    findings = build_library(graph, output)
    for target in TARGETS:
        if target not in findings:
            print(f"{target.name}: not checked, since this CPU cannot run it")
            continue
        photos = [each.parity for each in findings[target] if each.case.is_photo]
        verdict = "within" if all(each.passed for each in findings[target]) else "left out, outside"
        worst = min(photos, key=lambda parity: parity.psnr)
        print(f"{target.name}: {verdict} the {describe_gate(target.precision)}: {worst}")
    print(f"wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
