"""NumPy's float16 sum along an outer axis. Nothing here is emulated: it runs the NumPy that is installed."""

from __future__ import annotations

import numpy as np

from workbench.backends import Backend, backend
from workbench.case import Case


def column_sums(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=0)


def widened_column_sums(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=0, dtype=np.promote_types(x.dtype, np.float32)).astype(x.dtype)


def device() -> Backend:
    return backend(column_sums)


def fixed_device() -> Backend:
    return backend(widened_column_sums)


def case() -> Case:
    x = np.random.default_rng(0).uniform(0, 4, (200, 48)).astype(np.float16)
    provenance = {"library": "NumPy", "version": np.__version__, "call": "x.sum(axis=0)"}
    return Case("sum(x, axis=0)", {"x": x}, column_sums(x), name="numpy_sum_float16", provenance=provenance)
