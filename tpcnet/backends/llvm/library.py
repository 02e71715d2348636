"""A model as a shared library for the C++ `Enhancer`: code and a plan for each target."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from tpcnet.backends.llvm.runner import FusedRunner
from tpcnet.backends.model import Model
from tpcnet.compiler.cpu.module import machine_for, object_code, symbol
from tpcnet.compiler.cpu.plan import Plan
from tpcnet.compiler.cpu.reader import Program
from tpcnet.compiler.cpu.target import TARGETS, Target, usable_targets
from tpcnet.core.files import replacing
from tpcnet.core.pixels import run_on_images
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError
from tpcnet.graph import Graph
from tpcnet.graph.session import Evaluator
from tpcnet.parity.findings import Finding, compare, enforce
from tpcnet.parity.probes import standard_cases

INTERFACE = 1  # of `module.ENTRIES`; `engines/src/fused.cpp` refuses any other


def build_library(graph: Graph, path: Path) -> dict[Target, list[Finding]]:
    """Gives the findings for each target that this CPU runs. BF16 is left out if it fails them."""
    objects = {target: _object(Program(graph, target)) for target in TARGETS}
    with replacing(path) as draft:
        _link(objects, draft)
        library = ctypes.CDLL(str(draft.resolve()))
        exact = Evaluator(graph)
        findings = {target: _check(graph, target, library, exact) for target in usable_targets()}
        for target, found in findings.items():
            if not target.bf16:
                enforce(found, f"the {target.name} code", "give the C++ library the .onnx file")
            elif not all(each.passed for each in found):
                _link({each: code for each, code in objects.items() if each != target}, draft)
    return findings


def _object(program: Program) -> bytes:
    target, plan = program.target, Plan(program).words.tobytes()
    escaped = "\\" + plan.hex("\\")
    data = [
        f"@tpcnet_interface = weak constant i64 {INTERFACE}",
        f'@{symbol(target, "plan")} = global [{len(plan)} x i8] c"{escaped}", align 8',
    ]
    return object_code(program, machine_for(target, jit=False), data)


def _link(objects: dict[Target, bytes], output: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{target.name}.o") for target in objects]
        for file, code in zip(files, objects.values(), strict=True):
            file.write_bytes(code)
        command: list[str | Path] = [*compiler, "-shared", "-o", output.resolve(), *files, "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or str(error)
            raise UnavailableError(
                f"linking failed ({cause.strip()}); install a C compiler, or name one in CC"
            ) from error


def _check(graph: Graph, target: Target, library: ctypes.CDLL, exact: Evaluator) -> list[Finding]:
    def locate(name: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(library, symbol(target, name)))

    runner = FusedRunner(
        Model(ModelSource(Path(library._name), "onnx"), graph), target, None, locate
    )
    cases = standard_cases(None, full_hd=False)
    return list(compare(partial(run_on_images, runner), exact.enhance, target.precision, cases))
