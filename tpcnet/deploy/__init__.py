"""From a checkpoint to a checked ONNX graph or TensorRT engine."""
