"""All of a program's code, as one object file. It holds no weights, and serves any size."""

from collections.abc import Iterable

import llvmlite.binding as llvm

from tpcnet.compiler.cpu import driver, layout, statistics
from tpcnet.compiler.cpu.kernels import kernel
from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.cpu.target import Target

# In the order in which a caller uses them, with how many 64-bit arguments each takes.
ENTRIES = {"fit": 4, "begin": 4, "run": 3, "finish": 2}


def symbol(target: Target, name: str) -> str:
    return f"tpcnet_{target.name}_{name}"


def machine_for(target: Target, jit: bool) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ",".join(f"+{flag.replace('_', '')}" for flag in target.cpu_flags)
    settings = {"jit": True} if jit else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_default_triple().create_target_machine("", features, 2, **settings)


def object_code(lowered: Lowered, machine: llvm.TargetMachine, data: Iterable[str] = ()) -> bytes:
    target = lowered.target
    fit, begin, run, finish = (symbol(target, name) for name in ENTRIES)
    kernels = [
        kernel(f"kernel{index}", step, target) for index, step in enumerate(lowered.kernel_examples)
    ]
    functions = [
        layout.fit(fit, target.lanes),
        layout.begin(begin),
        driver.run(run, kernels),
        statistics.finish(finish, target.lanes),
        *kernels,
    ]
    declarations = sorted(set().union(*(function.declarations for function in functions)))
    module = llvm.parse_assembly("\n".join([*data, *declarations, *map(str, functions)]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for each in kernels:
        module.get_function(each.name).linkage = "internal"
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)
