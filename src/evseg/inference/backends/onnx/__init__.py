"""The ONNX Runtime back end, which needs no torch."""
