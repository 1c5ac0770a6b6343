"""Correct kernels in plain NumPy: float32 intermediates, any order, any algebra that a library might use."""

import ml_dtypes
import numpy as np
from scipy.special import erf

import workbench as wb

f32 = np.float32
FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16)
SPECIALS = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, 1e-42, 6e4, 1e15)  # a larger one would overflow when squared


def total(r, x, axis=-1):
    """A float32 sum in a random order, keeping the axis."""
    x = np.moveaxis(x, axis, -1)
    way = r.integers(4)
    if way == 0:
        result = np.ascontiguousarray(x).sum(-1)
    elif way == 1:
        result = np.cumsum(x[..., r.permutation(x.shape[-1])], -1)[..., -1]
    elif way == 2:
        lanes = int(r.choice([3, 4, 8, 32]))
        result = sum(np.cumsum(x[..., i::lanes], -1)[..., -1] for i in range(min(lanes, x.shape[-1])))
    else:
        block = int(r.choice([16, 48, 128]))
        result = sum(x[..., i : i + block].sum(-1) for i in range(0, x.shape[-1], block))
    return np.expand_dims(result, axis)


def sloppy(r, values):
    """A library function that is up to 2 ULP out. Like a real one, it keeps a zero."""
    moved = values + np.spacing(values) * r.integers(-1, 2, values.shape).astype(f32)
    return np.where(np.isfinite(values) & (values != 0), moved, values)


def fma(a, b, c):
    return (a.astype(np.float64) * b + c).astype(f32)


def softmax(r, a):
    e = sloppy(r, np.exp(a - a.max(-1, keepdims=True)))
    return e * (1 / total(r, e)) if r.random() < 0.5 else e / total(r, e)


def layer_norm(r, a, b):
    mean = total(r, a) / f32(a.shape[-1])
    scale = 1 / np.sqrt(total(r, (a - mean) ** 2) / f32(a.shape[-1]) + f32(1e-5))
    return (a - mean) * scale * b


KERNELS = {
    "a + b": lambda r, a, b, s: a + b,
    "a * s": lambda r, a, b, s: a * s,
    "a / s": lambda r, a, b, s: a * (1 / s) if r.random() < 0.5 else a / s,
    "a / b": lambda r, a, b, s: a / b,
    "a + s * b": lambda r, a, b, s: fma(b, s, a) if r.random() < 0.5 else a + s * b,
    "a + s * (b - a)": lambda r, a, b, s: fma(b - a, s, a),
    "a * b + a * s - b": lambda r, a, b, s: a * b + (a * s - b),
    "maximum(a, b)": lambda r, a, b, s: np.maximum(b, a),
    "where(a > 0, a, s * a)": lambda r, a, b, s: np.where(a > 0, a, s * a),
    "exp(a)": lambda r, a, b, s: sloppy(r, np.exp(a)),
    "log(abs(a))": lambda r, a, b, s: np.log(abs(a)),
    "tanh(a) * b": lambda r, a, b, s: sloppy(r, np.tanh(a)) * b,
    "a / (1 + exp(-a))": lambda r, a, b, s: a / (1 + np.exp(-a)),
    "gelu(a)": lambda r, a, b, s: f32(0.5) * a * (1 + erf(a * f32(0.5**0.5))),
    "sqrt(a * a + b * b)": lambda r, a, b, s: np.sqrt(fma(a, a, b * b)),
    "rint(a * s)": lambda r, a, b, s: np.rint(a * s),
    "sum(a, axis=-1)": lambda r, a, b, s: total(r, a)[:, 0],
    "sum(a * b, axis=0)": lambda r, a, b, s: total(r, a * b, 0)[0],
    "mean(a, axis=-1)": lambda r, a, b, s: total(r, a)[:, 0] * f32(1 / a.shape[1]),
    "sum(abs(a))": lambda r, a, b, s: total(r, abs(a).ravel())[0],
    "max(a * s, axis=-1)": lambda r, a, b, s: (a * s).max(-1),
    "cumsum(a, axis=-1)": lambda r, a, b, s: np.cumsum(a, -1),
    "a @ transpose(b)": lambda r, a, b, s: a @ b.T if r.random() < 0.5 else total(r, a[:, None] * b)[..., 0],
    "softmax(a, axis=-1)": lambda r, a, b, s: softmax(r, a),
    "(a - mean(a, -1, True)) / sqrt(var(a, -1, 0, True) + 1e-5) * b": lambda r, a, b, s: layer_norm(r, a, b),
}
INTEGER_KERNELS = {
    "a + b": np.add,
    "a * b - a": lambda a, b: a * b - a,
    "a // (b | 1)": lambda a, b: a // (b | 1),
    "sum(a, axis=-1)": lambda a, b: a.sum(-1, dtype=a.dtype),
    "argmax(a, axis=-1)": lambda a, b: a.argmax(-1),
}


def sound_case(seed):
    r = np.random.default_rng(seed)
    shape = int(r.integers(1, 24)), int(r.choice([1, 7, 64, 131, 300, 1500]))
    if r.random() < 0.12:
        dtype = r.choice(["int8", "uint8", "int32", "int64"])
        a, b = r.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, *shape), dtype)
        formula = r.choice(list(INTEGER_KERNELS))
        with np.errstate(all="ignore"):
            return wb.Case(str(formula), {"a": a, "b": b}, INTEGER_KERNELS[formula](a, b))
    dtype, formula, s = FLOATS[r.integers(3)], str(r.choice(list(KERNELS))), float(r.uniform(0.1, 5))
    values = r.standard_normal((2, *shape)) * r.choice([0.01, 1, 1, 20]) + r.choice([0, 0, 1, 100])
    if r.random() < 0.3:
        values = np.where(r.random(values.shape) < 0.01, r.choice(SPECIALS, values.shape), values)
    with np.errstate(all="ignore"):
        a, b = values.astype(dtype)
        y = np.asarray(KERNELS[formula](r, a.astype(f32), b.astype(f32), f32(s)))
        return wb.Case(formula, {"a": a, "b": b, "s": s}, y.astype(dtype if r.random() < 0.8 else f32))


def corrupted_case(seed):
    """A sound case, damaged in a way that follows no rule."""
    case, r = sound_case(seed), np.random.default_rng([seed, 1])
    y = case.outputs["y"].array.copy()
    flat, way = y.reshape(-1), r.integers(4)
    hit = r.choice(flat.size, max(int(flat.size * r.choice([0, 0.002, 0.02, 0.3, 1])), 1), replace=False)
    with np.errstate(all="ignore"):
        if way == 0:
            flat[hit] = np.frombuffer(r.bytes(len(hit) * y.itemsize), y.dtype)
        elif way == 1:
            flat.view(f"u{y.itemsize}")[hit] ^= (1 << r.integers(0, 8 * y.itemsize - 1, len(hit))).astype(
                f"u{y.itemsize}"
            )
        elif way == 2:
            flat[hit] = (flat[hit].astype(float) * (1 + r.standard_normal(len(hit)) * 0.05)).astype(y.dtype)
        else:
            flat[hit] = flat[r.integers(0, flat.size, len(hit))]
    return case.with_results({"y": flat})


def is_plainly_damaged(seed):
    """Whether `corrupted_case` is wrong beyond any argument. Slighter damage may pass for rounding error.

    The measure is the sound kernel's own largest error, against the same kernel run in float64.
    """
    case = sound_case(seed)
    sound, damaged = case.outputs["y"].array, corrupted_case(seed).outputs["y"].array
    if "s" not in case.inputs:  # integers
        return bool((sound != damaged).any())
    a, b = (case.inputs[name].array.astype(float) for name in "ab")
    with np.errstate(all="ignore"):
        exact = KERNELS[case.formula](np.random.default_rng(0), a, b, case.inputs["s"].value)
        sound, damaged = sound.astype(float), damaged.astype(float)
        finite = np.isfinite(exact) & np.isfinite(sound)
        noise = np.max(abs(sound - exact), where=finite, initial=1e-30)
        return bool((finite & ~(abs(damaged - sound) <= 50 * noise + 0.02 * abs(sound))).any())
