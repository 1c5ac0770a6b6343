"""Calls of PyTorch's and ONNX Runtime's own CPU kernels, for the tests and the benchmark."""
