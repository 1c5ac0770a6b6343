"""What goes into a probe's tensors, and into the memory around them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.case import Shape
from workbench.case.dtypes import float_format, integer_range, kind_of
from workbench.formula.primitives.convert import convert
from workbench.messages import later, listed, tr

SENTINEL = -777
PREFILLS = ("sentinel", "zero", "nan", "inf", "huge", "lowest")
Style = Literal[
    "dump", "drawn", "random", "exact", "coarse", "halves", "ties", "position", "one-hot", "distinct", "sorted",
    "constant",
]  # fmt: skip
_STYLES = {
    "dump": later("the dump's values"),
    "drawn": later("its own values, in a new order"),
    "random": later("random values"),
    "exact": later("values that sum exactly"),
    "coarse": later("values that sum exactly, however many"),
    "halves": later("values halfway between integers"),
    "ties": later("a few values, repeated"),
    "position": later("each element's position"),
    "one-hot": later("zeros but for the last term"),
    "distinct": later("distinct values"),
    "sorted": later("sorted values"),
}


@dataclass(frozen=True)
class Fill:
    """Values of any shape. Random ones avoid 0 and differ from each other, so that nothing hides a wrong one."""

    style: Style = "random"
    sign: Literal["mixed", "positive", "negative"] = "mixed"
    peak: float | None = None  # the largest magnitude; for indexes, by default the last valid one
    planted: float | None = None  # a value put among the others
    back: int | None = None  # it is put in one place only, this far before the last element

    def __str__(self) -> str:
        if self.style == "constant":
            return tr("all {value:g}", value=self.planted)
        parts = [tr(_STYLES[self.style])]
        if self.style in ("dump", "drawn", "position", "one-hot"):
            return parts[0]
        if self.sign != "mixed":
            parts.append(tr("positive") if self.sign == "positive" else tr("negative"))
        if self.peak is not None:
            parts.append(tr("up to {peak:.9g}", peak=self.peak))
        if self.planted is not None and self.back is None:
            parts.append(tr("with {value:.10g} among them", value=self.planted))
        elif self.planted is not None:
            parts.append(tr("with {value:.10g} {places} before the last", value=self.planted, places=self.back))
        return listed(parts)

    def draw(self, dtype: np.dtype, shape: Shape, random: np.random.Generator, bound: int | None = None) -> np.ndarray:
        """`bound` makes them indexes into that many rows."""
        size = math.prod(shape)
        if kind_of(dtype) == "bool":
            return random.random(shape) < {"mixed": 0.5, "positive": 1, "negative": 0}[self.sign]
        values = self._numbers(dtype, shape, random) if bound is None else self._indexes(dtype, size, random, bound)
        values = convert(values, dtype, saturate=True).reshape(-1)
        if self.planted is not None and size:
            chosen = random.random(size) < (1 if self.style == "constant" else 0.05)
            chosen[[0, -1]] = True
            if size == 2 and self.style != "constant":
                chosen[random.integers(2)] = False  # the defect may need an ordinary value beside it
            if self.back is not None:
                chosen = np.arange(size) == (-1 - self.back) % size
            values[chosen] = convert(np.array(self.planted), dtype, saturate=kind_of(dtype) == "int")
        return values.reshape(shape)

    def _numbers(self, dtype: np.dtype, shape: Shape, random: np.random.Generator) -> np.ndarray:
        size = math.prod(shape)
        whole = kind_of(dtype) == "int"
        peak = self.peak or (100 if whole else 4)
        values: np.ndarray
        if self.style == "position":
            distinct = min(integer_range(dtype)[1] if whole else 2 ** (float_format(dtype).mantissa + 1), 1 << 24)
            return np.arange(size) % (distinct - 1) + 1
        if self.style in ("exact", "coarse") and not whole:
            steps = 4 if self.style == "coarse" else 32
            values = random.integers(1 + steps // 16, steps + 1, size) / steps * 2.0 ** math.floor(math.log2(peak))
        elif self.style == "halves":
            values = random.integers(0, int(min(max(peak, 1), 1 << 20)), size) + 0.5
        elif self.style == "ties":
            values = random.integers(1, 3, size) / 2 * peak
        elif whole:
            top = max(min(int(peak), integer_range(dtype)[1], (1 << 63) - 1), 1)
            values = random.integers(min(max(top // 8, 2), top), top, size, endpoint=True)
            values[:1] = top
        else:
            values = random.uniform(1 / 8, 1, size) * peak
            values[:1] = peak
        if self.style == "one-hot" and shape:
            values = (values.reshape(shape) * (np.arange(shape[-1]) == shape[-1] - 1)).reshape(-1)
        if self.sign != "positive" and (not whole or integer_range(dtype)[0] < 0):
            values = values * (-1 if self.sign == "negative" else random.choice([-1, 1], size))
        return np.sort(values) if self.style == "sorted" else values

    def _indexes(self, dtype: np.dtype, size: int, random: np.random.Generator, bound: int) -> np.ndarray:
        top = max(min(bound - 1, integer_range(dtype)[1], bound if self.peak is None else int(self.peak)), 0)
        if self.style == "distinct":
            values = np.resize(np.append(top, random.choice(top, max(min(size - 1, top), 0), replace=False)), size)
        else:
            values = random.integers(max(top - 1, 0) if self.style == "ties" else 0, top, size, endpoint=True)
            values[:1] = top
            if self.style == "ties":
                values[-1:] = top
        values = np.sort(values) if self.style == "sorted" else values
        return values - bound if self.sign == "negative" and integer_range(dtype)[0] <= -bound else values


def extremes_last(values: np.ndarray, axis: int, smallest: bool) -> np.ndarray:
    """Move the extreme value of every second line to its end, so that a lost tail changes the result."""
    lines = np.moveaxis(values, axis, -1)
    flat = lines.reshape(-1, lines.shape[-1]).copy()
    rows = np.arange(0, len(flat), 2)
    scores = flat[rows].astype(np.float64) * (-1 if smallest else 1)
    winners = flat[rows, scores.argmax(-1)]
    losers = flat[rows, scores.argmin(-1)]
    flat[rows] = np.where(flat[rows] == winners[:, None], losers[:, None], flat[rows])
    flat[rows, -1] = winners
    return np.moveaxis(flat.reshape(lines.shape), -1, axis)


def prefills_for(dtype: np.dtype) -> list[str]:
    return [name for name in PREFILLS if kind_of(dtype) == "float" or name not in ("nan", "inf")]


def prefill(name: str, dtype: np.dtype, size: int) -> np.ndarray:
    floating = kind_of(dtype) == "float"
    huge = min(float_format(dtype).largest, 1e30) if floating else integer_range(dtype)[1]
    value = {"sentinel": SENTINEL, "zero": 0, "nan": math.nan, "inf": math.inf, "huge": huge, "lowest": -huge}[name]
    return np.full(size, convert(np.array(value), dtype, saturate=floating and name == "sentinel"), dtype)
