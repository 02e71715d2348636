"""Machine code and its plan, in this process: compiled from a graph, or loaded from a library."""

import ctypes
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tpcnet.backends.llvm.library_file import REBUILD, LibraryFile
from tpcnet.compiler.cpu.jit import jit_compile
from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.cpu.module import ENTRIES, symbol
from tpcnet.compiler.cpu.plan import Plan
from tpcnet.compiler.cpu.records import GRID, HEADER_WORDS, Header, Picture, Purpose
from tpcnet.compiler.cpu.target import Target
from tpcnet.compiler.program import Program
from tpcnet.core.files import sha256
from tpcnet.errors import ModelError
from tpcnet.graph import Graph
from tpcnet.graph.statistics import Parts

INTERFACE = 1  # of `module.ENTRIES`; `engines/src/fused.cpp` refuses any other
# Python also writes to the plan's header, so it needs more to be the same than C++ does.
_ASSUMED = INTERFACE, ENTRIES, list(Header), list(Picture), list(Purpose), GRID, HEADER_WORDS
CALLING_CONVENTION = sha256(repr(_ASSUMED).encode())[:16]


@dataclass(frozen=True)
class Code:
    locate: Callable[[str], int]  # the address of one of `ENTRIES`, valid while this is kept
    plan: NDArray[np.int64]  # also the state of a call, so each runner has its own
    stage_count: int
    parts: Parts


def compile_code(graph: Graph, target: Target) -> Code:
    program = Program(graph)
    plan = Plan(lowered := Lowered(program, target))
    return Code(jit_compile(lowered), plan.words, plan.stage_count, program.parts)


def load_code(library: LibraryFile, target: Target) -> Code:
    """This runs the library's code."""
    description = library.description
    if description.calling_convention != CALLING_CONVENTION:
        raise ModelError(
            f"{library.path} is from tpcnet {description.built_by}, whose kernels are called "
            f"differently; {REBUILD}"
        )
    if (kernels := description.targets.get(target.name)) is None:
        raise ModelError(f"{library.path} has no {target.name} kernels; {REBUILD}")
    loaded = _PrivateCopy(library)

    def locate(name: str) -> int:
        return loaded.address_of(symbol(target, name))

    plan = np.empty(kernels.plan_bytes // 8, np.int64)
    ctypes.memmove(plan.ctypes.data, locate("plan"), plan.nbytes)
    statistics = description.statistics
    parts = Parts(slice(*statistics.first_scale), statistics.length)
    return Code(locate, plan, kernels.stage_count, parts)


class _PrivateCopy:
    """Loaded from memory. By its path, the loader would keep giving old code after a rebuild."""

    def __init__(self, library: LibraryFile) -> None:
        self._path, libc = library.path, ctypes.CDLL(None, use_errno=True)
        # Some builds of Python lack os.memfd_create. The flag closes it when a program is started.
        if (descriptor := libc.memfd_create(b"tpcnet", 1)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(library.path))
        try:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(library.content)
            self._library = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            raise ModelError(f"cannot load {library.path} ({error}); {REBUILD}") from error
        # Not at exit, when another thread may still be running the code.
        weakref.finalize(self, _unload, libc, self._library._handle, descriptor).atexit = False

    def address_of(self, name: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._library, name))
        except ValueError as error:
            raise ModelError(f"{self._path} lacks {name}; {REBUILD}") from error


def _unload(libc: ctypes.CDLL, handle: int, descriptor: int) -> None:
    """In this order: the loader knows a library by its name, which holds the descriptor."""
    libc.dlclose(ctypes.c_void_p(handle))
    os.close(descriptor)
