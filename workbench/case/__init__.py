"""Dtypes, tensors, cases and the case folder."""

from workbench.case.case import Case
from workbench.case.tensor import Layout, Output, Scalar, Shape, Tensor, dense_strides

__all__ = ["Case", "Layout", "Output", "Scalar", "Shape", "Tensor", "dense_strides"]
