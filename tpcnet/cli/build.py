"""Build a TensorRT engine, or a CPU library for C++, from an exported graph."""

import argparse
from pathlib import Path

from tpcnet.backends.tensorrt.library import LIBRARIES
from tpcnet.backends.tensorrt.target import RTX_CAPABILITIES
from tpcnet.cli.console import print_next, showing_progress
from tpcnet.cli.int8 import add_int8_options
from tpcnet.cli.options import arguments_for, number, size
from tpcnet.compiler.cpu.target import TARGETS
from tpcnet.errors import TPCNetError
from tpcnet.parity.gates import describe_gate
from tpcnet.workflows.arguments import EXPORTED_GRAPH
from tpcnet.workflows.build import EngineResult, build_engine
from tpcnet.workflows.build_library import LibraryResult, build_library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        type=Path,
        metavar="MODEL.onnx",
        help=f"default: {EXPORTED_GRAPH} if it exists, else the shipped graph",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="default: the graph's name, with .engine, -int8.engine or -cpu.so",
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--fp16", action="store_true", help="default: the graph's own precision")
    precision.add_argument("--int8", action="store_true", help="INT8, with FP16 around it")
    parser.add_argument("--size", type=size, metavar="HxW", help="serve this one size")
    parser.add_argument("--min-size", type=size, metavar="HxW", help="default: 1x1")
    parser.add_argument("--opt-size", type=size, metavar="HxW", help="default: 720x1280")
    parser.add_argument(
        "--max-size",
        type=size,
        metavar="HxW",
        help="default: 1080p either way up, or 1920x1920 with another bound or --triton",
    )
    parser.add_argument(
        "--max-batch", type=number(int), help="default: 1; with --triton, up to 8 in about 2 GB"
    )
    parser.add_argument(
        "--keep-interface",
        action="store_true",
        help="take what the graph takes; default: uint8 images, which C++ needs",
    )
    parser.add_argument(
        "--sm",
        type=int,
        action="append",
        choices=RTX_CAPABILITIES,
        help="a GPU generation for TensorRT-RTX, such as 75 for T4 and RTX 20; may be repeated; "
        "default: the GPU that is here, or else 80 and up",
    )
    parser.add_argument("--library", choices=("auto", *LIBRARIES), default="auto")
    parser.add_argument(
        "--triton", type=Path, metavar="FOLDER", help="also write a Triton model repository"
    )
    add_int8_options(parser)


def run(options: argparse.Namespace) -> None:
    if options.device == "cpu":
        _refuse_options_for_engines(options)
        _print_library(build_library(options.model, options.output))
        return
    precision = "int8" if options.int8 else "fp16" if options.fp16 else "auto"
    with showing_progress("step") as show:
        arguments = arguments_for(build_engine, options)
        result = build_engine(**arguments, precision=precision, on_progress=show)
    _print_engine(result)
    print_next("tpcnet", "bench")


def _refuse_options_for_engines(options: argparse.Namespace) -> None:
    add_arguments(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args([])).items():
        if name not in ("model", "output", "device") and getattr(options, name) != default:
            raise TPCNetError(
                f"--{name.replace('_', '-')} is for TensorRT engines; leave it out: "
                "a CPU library serves every size, in FP32 and BF16"
            )


def _print_engine(result: EngineResult) -> None:
    info = result.info
    if result.int8_summary:
        print(result.int8_summary)
    if result.findings:
        gate = describe_gate(info.precision)
        print(f"against {result.model}, by the {gate}:", *result.findings, sep="\n  ")
    print(f"wrote {result.path} ({info.precision}, {_megabytes(result.path)}, GPU: {result.gpu})")
    for profile in result.profiles:
        size = profile.activation_bytes
        memory = (
            f"{size / 1e9:.2f} GB of GPU memory" if size else "TensorRT did not tell the memory"
        )
        print(f"  {'uint8' if info.uint8 else 'float'} images of {profile}: {memory}")
    for path in filter(None, (result.sidecar, result.triton)):
        print(f"wrote {path}")


def _print_library(result: LibraryResult) -> None:
    for target in TARGETS:
        if target.name not in result.findings:
            print(f"{target.name}: not checked, since this CPU cannot run it")
            continue
        photos = [each.parity for each in result.findings[target.name] if each.case.is_photo]
        verdict = "within" if target.name in result.targets else "left out, outside"
        worst = min(photos, key=lambda parity: parity.psnr)
        print(f"{target.name}: {verdict} the {describe_gate(target.precision)}: {worst}")
    print(f"wrote {result.path} ({_megabytes(result.path)})")


def _megabytes(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.1f} MB"
