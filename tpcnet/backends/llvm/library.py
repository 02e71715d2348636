"""A model as a shared library for C++ and Python: code and a plan for each target."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import llvmlite.binding as llvm

from tpcnet.backends.llvm.code import CALLING_CONVENTION, INTERFACE
from tpcnet.backends.llvm.library_file import Description, Kernels, Statistics
from tpcnet.backends.llvm.runner import FusedRunner
from tpcnet.backends.model import Model
from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.cpu.module import machine_for, object_code, symbol
from tpcnet.compiler.cpu.plan import Plan
from tpcnet.compiler.cpu.target import TARGETS, Target, usable_targets
from tpcnet.compiler.program import Program
from tpcnet.core.files import replacing
from tpcnet.core.pixels import run_on_images
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError
from tpcnet.graph import Graph
from tpcnet.graph.session import Evaluator
from tpcnet.parity.findings import Finding, compare, enforce
from tpcnet.parity.probes import standard_cases
from tpcnet.version import __version__


def write_library(graph: Graph, path: Path) -> tuple[list[str], dict[str, list[Finding]]]:
    """Gives the targets that it holds, and the findings for each that this CPU runs.

    BF16 is left out if it fails them.
    """
    program = Program(graph)
    lowered = {target: Lowered(program, target) for target in TARGETS}
    plans = {target: Plan(each) for target, each in lowered.items()}
    objects = {target: _object(lowered[target], plan) for target, plan in plans.items()}
    parts = program.parts

    def link(targets: Sequence[Target], output: Path) -> None:
        kernels = {
            each.name: Kernels(each.precision, plans[each].words.nbytes, plans[each].stage_count)
            for each in targets
        }
        first_scale = parts.first_scale.start, parts.first_scale.stop
        statistics = Statistics(first_scale, parts.length)
        description = Description(graph.info, __version__, kernels, statistics, CALLING_CONVENTION)
        _link([_description_object(description), *(objects[each] for each in targets)], output)

    with replacing(path) as draft:
        link(held := list(TARGETS), draft)
        built, exact = Model(ModelSource(draft, "library")), Evaluator(graph)
        findings = {target: _check(built, target, exact) for target in usable_targets()}
        for target, found in findings.items():
            if not target.bf16:
                enforce(found, f"the {target.name} code", "give the C++ library the .onnx file")
            elif not all(each.passed for each in found):
                held.remove(target)
                link(held, draft)
    return [each.name for each in held], {each.name: found for each, found in findings.items()}


def _object(lowered: Lowered, plan: Plan) -> bytes:
    target = lowered.target
    data = f"@{symbol(target, 'plan')} = global {_array(plan.words.tobytes())}, align 8"
    return object_code(lowered, machine_for(target, jit=False), [data])


def _description_object(description: Description) -> bytes:
    module = llvm.parse_assembly(
        f"@tpcnet_interface = constant i64 {INTERFACE}\n"
        f"@tpcnet_description = constant {_array(description.to_bytes())}"
    )
    machine = machine_for(TARGETS[-1], jit=False)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_object(module)


def _array(content: bytes) -> str:
    escaped = "\\" + content.hex("\\")
    return f'[{len(content)} x i8] c"{escaped}"'


def _link(objects: list[bytes], output: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.o") for index in range(len(objects))]
        for file, code in zip(files, objects, strict=True):
            file.write_bytes(code)
        command: list[str | Path] = [*compiler, "-shared", "-o", output.resolve(), *files, "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or str(error)
            raise UnavailableError(
                f"linking failed ({cause.strip()}); install a C compiler, or name one in CC"
            ) from error


def _check(built: Model, target: Target, exact: Evaluator) -> list[Finding]:
    enhance = partial(run_on_images, FusedRunner(built, target, None))
    return list(compare(enhance, exact.enhance, target.precision, standard_cases(None, False)))
