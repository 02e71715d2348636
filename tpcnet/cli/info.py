"""Show what is usable on this machine, and why the rest is not; or describe a model."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tpcnet.backends import BACKENDS, PLACES
from tpcnet.backends.llvm.library_file import read_library
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.backends.tensorrt.library import import_library
from tpcnet.cli.console import print_table
from tpcnet.cli.options import add_checkpoint_options
from tpcnet.core import hardware
from tpcnet.core.cache import cache_dir
from tpcnet.core.sources import ModelSource, locate, read_checkpoint_config
from tpcnet.errors import UnavailableError, require_torch
from tpcnet.graph import load_graph
from tpcnet.inference.enhancer import Enhancer
from tpcnet.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", type=Path, metavar="MODEL")
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    if options.model:
        source = locate(options.model, options.colour_space, options.output_gain)
        print(json.dumps(_describe(source), indent=2))
        return
    rows = [
        ["tpcnet", __version__],
        ["CPU", f"{hardware.cpu_name()}, {hardware.usable_cores()} cores"],
        ["NVIDIA GPU", hardware.gpu_problem() or hardware.gpu_name()],
        ["WebGPU adapter", _adapter()],
        ["cache", str(cache_dir())],
    ]
    for name, device in PLACES:
        try:
            state = f"{', '.join(BACKENDS[name].precisions(device))} ({BACKENDS[name].version()})"
        except UnavailableError as error:
            state = f"not usable: {error}"
        rows.append([f"{name} on {device}", state])
    try:
        trt = import_library()
        rows.append(["building engines", f"{trt.__name__} {trt.__version__}"])
    except UnavailableError as error:
        rows.append(["building engines", " ".join(str(error).split())])
    print_table(rows, text_columns=2)
    later = ", and a faster GPU once a job repays its start-up" * hardware.may_have_gpu()
    print(f"auto takes {Enhancer().choice}{later}")


def _adapter() -> str:
    from tpcnet.backends.webgpu import adapter

    try:
        found = adapter()
    except UnavailableError:  # the backend's own row says why
        return "none"
    return f"{found.name}, {found.driver}" + " (software: auto leaves it)" * found.is_software


def _describe(source: ModelSource) -> dict[str, Any]:
    path = source.path
    if source.kind == "onnx":
        graph = load_graph(path)
        return asdict(graph.info) | {"nodes": len(graph.proto.graph.node)}
    if source.kind == "safetensors":
        return asdict(read_checkpoint_config(path))
    if source.kind == "pth":
        require_torch("reading a .pth file")
        from tpcnet.model.checkpoint import load_source

        assumed = "the file records no gain, and no colour space but HVI"
        return asdict(load_source(source).config) | {"note": assumed}
    if source.kind == "library":
        return read_library(path).description.summary()
    return load_engine(path).description
