"""Other tools' comparisons, each through its own API. None of them looks for a cause."""

import contextlib
import functools
import importlib.metadata
import io

import numpy as np

from workbench.case.dtypes import widen


def _assert_close():
    import torch

    def prepare(array):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

    def compare(actual, expected):
        try:
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)  # its defaults pass some planted defects
        except AssertionError:
            return
        raise RuntimeError("assert_close passed, so it was not timed while reporting a mismatch")

    return prepare, compare


def _native(array):
    """These tools take only NumPy's own dtypes. The conversion is not timed."""
    return widen(array) if array.dtype.name == "bfloat16" else array


def _msprobe():
    from msprobe.core.compare.npy_compare import compare_ops_apply

    return _native, lambda actual, expected: compare_ops_apply(actual, expected, False, "")


def _polygraphy():
    from polygraphy.comparator import CompareFunc, IterationResult

    return lambda array: IterationResult({"y": _native(array)}), CompareFunc.simple()


PEERS = {
    "assert_close": ("torch", _assert_close),
    "msprobe": ("mindstudio-probe", _msprobe),
    "Polygraphy": ("polygraphy", _polygraphy),
}


def _version(package):
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)


def versions():
    return ", ".join(f"{package} {_version(package) or 'not installed'}" for package, _ in PEERS.values())


@functools.cache
def _loaded(name):
    prepare, compare = PEERS[name][1]()
    compare(prepare(np.ones(4, np.float32)), prepare(np.zeros(4, np.float32)))  # so that no round pays for imports
    return prepare, compare


def timed(run, name, actual, expected):
    """The seconds that a peer takes on arrays that are already in memory; None if it is not installed."""
    if _version(PEERS[name][0]) is None:
        return None
    with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        prepare, compare = _loaded(name)
        return run.time(functools.partial(compare, prepare(actual), prepare(expected))).wall
