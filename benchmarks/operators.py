"""Defects in reductions, products and convolutions, from kernels in plain NumPy, beside one float64 evaluation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import workbench as wb
from benchmarks.measure import row, seconds, times
from benchmarks.planted import drawn

f32, f64 = np.float32, np.float64
# On values near 1, TF32 and float16 round alike. Scaled below float16's range, only one of them is the right answer.
_SMALL = 2.0**-16


def _table(run, formula, inputs, reference, kernels):
    """`kernels` maps a description to its mechanism and output. Gives each one's time in float64 evaluations."""
    wide = [values.astype(f64) for values in inputs.values()]
    baseline, ratios = run.time(lambda: reference(*wide)), []
    shapes = ", ".join("x".join(map(str, values.shape)) for values in inputs.values())
    print(f"  {formula} on {next(iter(inputs.values())).dtype} {shapes}")
    row("", "workbench", "its CPU time", "NumPy float64", "ratio")
    for label, (mechanism, y) in kernels.items():
        folder = wb.save(wb.Case(formula, inputs, np.ascontiguousarray(y)), run.folder / f"{formula}, {label}")
        ours = run.diagnose(folder, mechanism)
        ratios += [(ours.wall / baseline.wall, label)] if mechanism else []
        row(label, *times(ours), seconds(baseline.wall), f"{ours.wall / baseline.wall:.1f}x")
    return ratios


def reductions(run):
    """sums of 2^24 elements, and softmax of 2^22"""
    random = np.random.default_rng(run.seed)
    x = drawn(random, "float32", (64, 259) if run.quick else (4096, 4099))
    whole, half = x.shape[1] // 64 * 64, x.astype(np.float16)
    sums = {"sound": (None, x.sum(-1)), "tail dropped": ("terms miscounted", x[:, :whole].sum(-1))}
    _table(run, "sum(x, axis=-1)", {"x": x}, lambda x: x.sum(-1), sums)
    narrow = {"float16 accumulator": ("narrow accumulator", np.cumsum(half, 0, np.float16)[-1])}
    _table(run, "sum(x, axis=0)", {"x": half}, lambda x: x.sum(0), narrow)
    x, half = x[: len(x) // 4].copy(), half[: len(x) // 4]
    softmaxes = {
        "sound": (None, _softmax(x)),
        "float16 input": ("intermediate precision", _softmax(half.astype(f32))),
    }
    _table(run, "softmax(x, axis=-1)", {"x": x}, _softmax, softmaxes)


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _tf32(values):
    bits = values.view(np.uint32)
    return (bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000).view(f32)


def matmul(run):
    """defects in a 2048^3 product, beside one float64 product"""
    n = 128 if run.quick else 2048
    a, b = drawn(np.random.default_rng(run.seed), "float32", (2, n, n))
    b = b * _SMALL
    kernels = {
        "sound": (None, a @ b),
        "TF32 inputs": ("reduced mantissa", _tf32(a) @ _tf32(b)),
        "last 16 terms dropped": ("terms miscounted", a[:, :-16] @ b[:-16]),
    }
    ratio, label = max(_table(run, "a @ b", {"a": a.copy(), "b": b}, np.matmul, kernels))
    run.target("a 2048^3 matmul defect within 10x of one float64 product", f"{ratio:.1f}x ({label})", ratio <= 10)


def _convolve(x, w):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)


def convolution(run):
    """defects in a 3x3 convolution of 64 channels over eight 56x56 images"""
    random, (images, channels, side) = np.random.default_rng(run.seed), (1, 8, 12) if run.quick else (8, 64, 56)
    x = drawn(random, "float32", (images, channels, side, side))
    w = drawn(random, "float32", (channels, channels, 3, 3)) * _SMALL
    kernels = {
        "sound": (None, _convolve(x, w)),
        "TF32 inputs": ("reduced mantissa", _convolve(_tf32(x), _tf32(w))),
        "last channel dropped": ("terms miscounted", _convolve(x[:, :-1], w[:, :-1])),
    }
    _table(run, "conv2d(x, w, padding=1)", {"x": x, "w": w}, _convolve, kernels)
