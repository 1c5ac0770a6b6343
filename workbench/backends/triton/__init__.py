"""Triton kernels on the CPU, through Triton's interpreter. Only `interpreter.py` imports Triton."""
