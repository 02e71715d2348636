"""The compiler's CPU target, on LLVM."""
