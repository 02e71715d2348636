"""The CPU targets that this machine runs, and a way to run a graph on one."""

from tests.backends.models import model_of
from tpcnet import UnavailableError
from tpcnet.backends import llvm
from tpcnet.compiler.cpu.target import usable_targets

try:
    llvm.precisions("cpu")
    TARGETS = usable_targets()
except UnavailableError:
    TARGETS = []


def fused(graph, target, threads=2):
    from tpcnet.backends.llvm.runner import FusedRunner

    return FusedRunner(model_of(graph), target, threads)
