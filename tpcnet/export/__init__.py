"""From PyTorch to ONNX: the exact rewrites, and tracing."""
