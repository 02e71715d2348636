"""The compiler's CPU target, on LLVM.

`lowering` fuses a program into `steps` that each make one row of a tensor, and `kernels` writes
their code. `schedule` runs a stage's steps row by row. `plan` writes the steps, their weights and
the schedule down as `records`, which the generated `layout`, `driver` and `statistics` follow.
"""
