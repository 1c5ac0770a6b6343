"""What a faulty kernel is, and the pieces that the kernels are built from."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.case import Case, Output

f16, bf16, f32 = np.float16, ml_dtypes.bfloat16, np.float32


@dataclass
class Example:
    case: Case
    noise: tuple[float, float] | None = None  # (rtol, atol); None where a prediction must match bit for bit
    garbage: np.ndarray | None = None  # the elements of the output's storage that nothing can predict


@dataclass(frozen=True)
class FaultyKernel:
    run: Callable[[np.random.Generator, np.random.Generator], Example]
    faults: tuple[frozenset[str], ...]  # for each fault, the mechanisms that describe it
    seed: int  # of the draws that the tests use

    @property
    def name(self):
        return self.run.__name__

    def is_described_by(self, mechanisms):
        """Whether every fault is named, and nothing else is."""
        return all(fault & mechanisms for fault in self.faults) and mechanisms <= frozenset().union(*self.faults)


def faulty(*faults, seed=8):
    """Declare each fault's mechanism, as the kernel's code shows it. Write "a or b" where two are equally true."""
    return lambda run: FaultyKernel(run, tuple(frozenset(fault.split(" or ")) for fault in faults), seed)


def example(formula, inputs, y, noise=None, garbage=None, **details):
    result = y if isinstance(y, Output) or "before" in details else np.ascontiguousarray(y)
    return Example(Case(formula, inputs, result, **details), noise, garbage)


def ragged(shapes, tile, fewest=2, most=4):
    """A few whole tiles and a part of one."""
    return tile * int(shapes.integers(fewest, most + 1)) + int(shapes.integers(3, tile - 2))


def pick(shapes, *options):
    return options[shapes.integers(len(options))]


def coarse(values, *shape, dtype=f32):
    """Sixteenths, whose sums of products float32 holds exactly in any order."""
    return (values.integers(-48, 49, shape) / 16).astype(dtype)


def normal(values, *shape, dtype=f32):
    return values.standard_normal(shape).astype(dtype)


def factors(shapes, values, tile=16, dtype=f32):
    m, k, n = (ragged(shapes, tile) + step * tile for step in (0, 3, 1))
    return coarse(values, m, k, dtype=dtype), coarse(values, k, n, dtype=dtype)


def image_and_filters(shapes, values, channels=5):
    x = coarse(values, 2, channels, int(shapes.integers(11, 15)), int(shapes.integers(17, 23)))
    return x, coarse(values, 6, channels, 3, 3)


def convolve(x, w, pads=((1, 1), (1, 1)), stride=1):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), *pads)), w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w)


def between(shapes, low, high):
    return int(shapes.integers(low, high))


def round_up(n, multiple):
    return -(-n // multiple) * multiple


def integers(values, *shape, dtype):
    return values.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def sprinkled(values, x, *specials):
    chosen = values.random(x.shape) < 0.1
    x[chosen] = values.choice(specials, chosen.sum())
    return x


def truncated_to_bfloat16(x):
    return (x.view(np.uint32) >> 16).astype(np.uint16).view(bf16)


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)
