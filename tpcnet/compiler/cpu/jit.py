"""Loading a program's code into this process. It is compiled once, and cached."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.cpu.module import ENTRIES, machine_for, object_code, symbol
from tpcnet.core import config
from tpcnet.core.cache import Cached
from tpcnet.core.files import sha256

_LOADED: dict[str, Any] = {}  # the code lives as long as its engine, so these are never dropped
_LOCK = threading.Lock()


def jit_compile(lowered: Lowered) -> Callable[[str], int]:
    target = lowered.target
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(config.__file__)]
    sources = [file.read_bytes() for file in files]
    kinds = [step.key for step in lowered.kernel_examples]
    key = sha256(b"".join([*sources, repr([kinds, target, llvm.llvm_version_info]).encode()]))
    with _LOCK:
        if key not in _LOADED:
            machine = machine_for(target, jit=True)
            code = Cached("kernels", key).read_or_make(lambda: object_code(lowered, machine))
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _LOADED[key] = engine
        engine = _LOADED[key]
        addresses = {name: engine.get_function_address(symbol(target, name)) for name in ENTRIES}
    return addresses.__getitem__
