"""Running a stage's strips at once, within a single call to machine code.

Python can raise between any two of its own steps, on Ctrl-C for one, and so cannot be sure to wait
for threads that it started. Strips left running would write to memory that is freed or used again.
Here the threads are started and joined where no exception can come between.
"""

import ctypes
import functools
from typing import Any

import llvmlite.binding as llvm

from tpcnet.compiler.cpu.module import machine_for
from tpcnet.compiler.cpu.target import Target

_STACK_BYTES = 1 << 19  # small stacks are reused by the C library, and spare the address space

# A task is a range of strips. It hands its upper half to a new thread, so that many start quickly,
# and does that half too if the system has no thread to give.
_CODE = """
%Task = type {ptr, ptr, ptr, i64, i64, i64} ; thread attributes, run, plan, stage, first, stop
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)

define ptr @run_task(ptr %address) nounwind {
  %thread = alloca i64
  %lower = alloca %Task
  %upper = alloca %Task
  %task = load %Task, ptr %address
  %first = extractvalue %Task %task, 4
  %stop = extractvalue %Task %task, 5
  %sum = add i64 %first, %stop
  %middle = lshr i64 %sum, 1
  %single = icmp eq i64 %middle, %first
  br i1 %single, label %strip, label %halve
strip:
  %run = extractvalue %Task %task, 1
  %plan = extractvalue %Task %task, 2
  %stage = extractvalue %Task %task, 3
  call void %run(ptr %plan, i64 %stage, i64 %first)
  ret ptr null
halve:
  %below = insertvalue %Task %task, i64 %middle, 5
  %above = insertvalue %Task %task, i64 %middle, 4
  store %Task %below, ptr %lower
  store %Task %above, ptr %upper
  %attributes = extractvalue %Task %task, 0
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr @run_task, ptr %upper)
  call ptr @run_task(ptr %lower)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %join, label %alone
join:
  %handle = load i64, ptr %thread
  call i32 @pthread_join(i64 %handle, ptr null)
  ret ptr null
alone:
  call ptr @run_task(ptr %upper)
  ret ptr null
}
"""


class Threads:
    """Calls the `run` entry at this address on the plan at that one."""

    def __init__(self, target: Target, run: int, plan: int) -> None:
        self._addresses = run, plan
        self._attributes = (ctypes.c_int64 * 8)()  # a pthread_attr_t
        libc = ctypes.CDLL(None)
        libc.pthread_attr_init(self._attributes)
        libc.pthread_attr_setstacksize(self._attributes, ctypes.c_size_t(_STACK_BYTES))
        self._engine = _engine(target)  # the code lives as long as this
        address = self._engine.get_function_address("run_task")
        self._run_task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    def run(self, stage: int, strips: int) -> None:
        task = ctypes.addressof(self._attributes), *self._addresses, stage, 0, strips
        self._run_task((ctypes.c_int64 * len(task))(*task))


@functools.cache
def _engine(target: Target) -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_CODE), machine_for(target, jit=True))
    engine.finalize_object()
    return engine
