"""Compiling a program's kernels, once for a machine, and loading them."""

import contextlib
import ctypes
import hashlib
import logging
import threading
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tpcnet.backends.llvm.driver import DRIVER, driver
from tpcnet.backends.llvm.kernels import kernel
from tpcnet.backends.llvm.program import Step, Target
from tpcnet.files import cache_dir, sha256, write_atomically

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32
_LOADED: dict[str, Any] = {}  # the code lives as long as its engine, so these are never dropped
_LOCK = threading.Lock()


class Compiled:
    def __init__(self, steps: list[Step], target: Target) -> None:
        examples = {step.key: step for step in steps}
        names = {key: f"kernel{index}" for index, key in enumerate(examples)}
        with _LOCK:
            engine = _engine({names[key]: step for key, step in examples.items()}, target)
            self.kernels = {key: engine.get_function_address(name) for key, name in names.items()}
            address = engine.get_function_address(DRIVER)
        self.drive = ctypes.CFUNCTYPE(None, *5 * [ctypes.c_int64])(address)  # it releases the GIL


def _engine(steps: dict[str, Step], target: Target) -> Any:
    features = llvm.get_host_cpu_features()
    if target.lanes < 16:
        features.update({name: False for name in features if name.startswith("avx512")})
    cpu = llvm.get_host_cpu_name(), features.flatten()
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    keys = [step.key for step in steps.values()]
    key = sha256(b"".join([*sources, repr([keys, target, cpu, llvm.llvm_version_info]).encode()]))
    if key not in _LOADED:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(*cpu, opt=2, jit=True)
        code = _cached(cache_dir() / "kernels" / key[:32], lambda: _compile(steps, target, machine))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _LOADED[key] = engine
    return _LOADED[key]


def _cached(path: Path, make: Any) -> bytes:
    """Behind its checksum: damaged machine code must never run."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    code: bytes = make()
    with contextlib.suppress(OSError):  # a read-only cache costs time, nothing more
        write_atomically(path, hashlib.sha256(code).digest() + code)
    return code


def _compile(steps: dict[str, Step], target: Target, machine: Any) -> bytes:
    functions = [driver(), *(kernel(name, step, target) for name, step in steps.items())]
    declarations = sorted(set().union(*(function.declarations for function in functions)))
    module = llvm.parse_assembly("\n".join([*declarations, *map(str, functions)]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)
