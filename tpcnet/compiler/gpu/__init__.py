"""The GPU target: a program becomes fused Triton kernels.

`lowering` respells the nodes for tensor cores, `fusion` groups them into kernels, and `kernels`
writes each one's source. Only `statistics` imports Triton.
"""
