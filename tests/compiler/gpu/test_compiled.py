"""Every kernel, compiled for each kind of GPU. Compiling needs none, and runs nothing."""

import re
import subprocess

import pytest

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.kernels import candidates
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.compiler.program import Program

pytestmark = pytest.mark.triton

SHARED_KIBIBYTES = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # that one program may take


def compiled(launch, capability):
    """Specialised on its arguments as Triton's launcher would."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    function, signature, constants, aligned = launch.function, {}, {}, {}
    for index, (name, value) in enumerate(zip(function.arg_names, launch.arguments, strict=True)):
        signature[name] = "constexpr" if index in function.constexprs else mangle_type(value)
        if signature[name] == "constexpr":
            constants[name] = value
        elif signature[name].startswith("*"):
            aligned[index,] = [["tt.divisibility", 16]]
    return triton.compile(
        triton.compiler.ASTSource(function, signature, constants, aligned),
        GPUTarget("cuda", capability, 32),
        {"num_warps": launch.warps, "num_stages": launch.stages},
    )


def spilled_bytes(binary, folder):
    import triton

    (file := folder / "kernel.cubin").write_bytes(binary.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file])
    return int(re.search(rb"STACK:(\d+)", usage)[1])


def distinct_launches(graph, precision):
    import torch

    from tpcnet.backends.cuda.launches import Uploaded, Workspace

    plan = Plan(Program(graph), precision)
    block = torch.zeros(plan.working_bytes(256 * 256), dtype=torch.uint8)
    space, found = Workspace(Uploaded(plan, block.device), (1, 256, 256), block), {}
    for kernel in plan.kernels:
        first, *finish = space.launches(plan.code(kernel, candidates(kernel)[0]))
        products = sum(isinstance(node, g.Dense | g.Mix | g.Attention) for node in kernel.computed)
        found[first.function] = first, plan.name_of(kernel), products
        found |= {each.function: (each, "a statistic", 0) for each in finish}
    return found.values()


@pytest.mark.parametrize("capability", SHARED_KIBIBYTES)
def test_they_use_tensor_cores_spill_nothing_and_fit(graph, capability, tmp_path):
    faults = []
    for launch, name, products in distinct_launches(graph, "fp16"):
        binary = compiled(launch, capability)
        # Triton's fallback is a dot whose result has a layout of plain threads.
        layouts = re.findall(
            r"(?:tt\.dot|warp_group_dot) .*-> tensor<[^>]*#(\w+)", binary.asm["ttgir"]
        )
        if len(layouts) < products or not all(each.startswith("mma") for each in layouts):
            faults.append(f"{name} multiplies without tensor cores")
        if spilled := spilled_bytes(binary, tmp_path):
            faults.append(f"{name} spills {spilled} bytes")
        if binary.metadata.shared > SHARED_KIBIBYTES[capability] * 1024:
            faults.append(f"{name} takes {binary.metadata.shared} bytes of shared memory")
    assert not faults


def test_fp32_fits_the_least_shared_memory(graph):
    needs = [compiled(each, 86).metadata.shared for each, *_ in distinct_launches(graph, "fp32")]
    assert max(needs) <= SHARED_KIBIBYTES[86] * 1024


def test_the_colour_spaces_compile(colour_trips):
    for launch, *_ in distinct_launches(colour_trips, "fp16"):
        assert compiled(launch, 90).asm["cubin"]
