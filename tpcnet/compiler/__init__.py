"""Turns an exported graph into fused kernels.

The modules here know no target: the `program`, its `rewrites` and `stages`, the sharing of
`memory`, and the `interpreter` that says what a program means. Each target is a folder below them.
docs/compiler.md is the guide.
"""
