"""Where marked elements lie: a map that loses none of them, and the axes, tails and periods that they follow."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.case import Shape
from workbench.formula.evaluation.selection import Selection, blocks, pick
from workbench.messages import later, listed, tr

BLOCK = 1 << 18  # smaller blocks leave threads waiting for the interpreter; larger ones leave the cache
_MAP_ROWS, _MAP_COLUMNS, _LINE_CELLS = 96, 256, 4096
# Indexes along a longer axis are kept modulo this, which preserves the periods that tilings have.
_FOLD = 15 << 16
_PERIODS = sorted({*range(2, 65), *(odd << n for odd in (1, 3, 5) for n in range(4, 17))})
_CHANCE = 1e-6  # a pattern is not named if scattered errors would form it more often than this
_CHANCE_OF_TAIL = 1e-3  # a tail has only one place to be, and is the commonest pattern


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """The tensor as rows of its last axis, cut into cells. Each counts its marked elements, so that none is lost."""

    rows: int
    columns: int
    cell: tuple[int, int]
    counts: np.ndarray

    @staticmethod
    def blank(shape: Shape) -> ErrorMap:
        *leading, columns = [n for n in shape if n != 1] or [1]
        rows = math.prod(leading)
        height, width = _cell_size(rows, _MAP_ROWS), _cell_size(columns, _MAP_COLUMNS if rows > 1 else _LINE_CELLS)
        return ErrorMap(rows, columns, (height, width), np.zeros((-(-rows // height), -(-columns // width)), np.int64))

    @property
    def capacity(self) -> np.ndarray:
        """How many elements each cell covers; those at the far edges cover fewer."""
        sides = zip((self.rows, self.columns), self.cell)
        return np.outer(*(np.minimum(step, length - np.arange(0, length, step)) for length, step in sides))

    def add(self, start: int, mask: np.ndarray, full: bool) -> None:
        """Count a block, which is whole rows or a part of one row."""
        height, width = self.cell
        row, column = divmod(start, self.columns)
        grid = mask.reshape(-1, min(mask.size, self.columns))
        cuts = np.maximum(np.arange(-(column % width), grid.shape[1], width), 0)
        cells = slice(column // width, column // width + len(cuts))
        if not full and width % 8 == 0 and column % 8 == 0:
            grid = np.bitwise_count(np.packbits(grid, axis=1))
            cuts //= 8
        for top in range(-(row % height), len(grid), height):
            band = grid[max(top, 0) : top + height]
            if full:
                found = np.diff(cuts, append=grid.shape[1]) * len(band)
            else:
                found = np.add.reduceat(_column_sums(band), cuts)
            self.counts[(row + top) // height, cells] += found


def _column_sums(grid: np.ndarray) -> np.ndarray:
    # NumPy adds up many short rows slowly, so those are first joined into long ones.
    columns = grid.shape[1]
    joined = len(grid) // 256 * 256 if columns < 64 else 0
    sums = grid[joined:].sum(axis=0, dtype=np.int32)
    if joined:
        sums += grid[:joined].reshape(-1, 256 * columns).sum(axis=0, dtype=np.int32).reshape(256, -1).sum(axis=0)
    return sums


def _cell_size(length: int, most: int) -> int:
    return 1 << (max(length - 1, 0) // most).bit_length()


@dataclass(frozen=True)
class Pattern:
    """A rule that holds for every marked element. It does not say that every element within it is marked."""

    kind: Literal["tail", "range", "period", "indexes"]
    axis: int | None  # None for the row-major position
    text: str
    tile: int | None = None  # the tile size that it suggests


@dataclass(frozen=True, eq=False)
class Geometry:
    shape: Shape
    count: int
    first: int | None  # row-major positions
    last: int | None
    map: ErrorMap
    patterns: tuple[Pattern, ...]


class _Axis:
    """Which indexes along one axis have a marked element."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.first, self.last = length, -1
        self.seen = np.zeros(min(length, _FOLD), bool)

    def add(self, start: int, marked: np.ndarray) -> None:
        self.first = min(self.first, start + int(marked.argmax()))
        self.last = max(self.last, start + marked.tobytes().rfind(1))
        while marked.size:
            room = self.seen[start % _FOLD :][: marked.size]
            room |= marked[: room.size]
            start = 0
            marked = marked[room.size :]

    def patterns(self, axis: int | None, count: int) -> list[Pattern]:
        name = tr("position") if axis is None else tr("index on axis {axis}", axis=axis)
        first, last = self.first, self.last
        span = last + 1 - first
        words = {"index": name, "first": first, "last": last, "end": self.length - 1}
        found = []
        if first == last:
            found.append(Pattern("indexes", axis, tr("{index} is {first:,} of 0 to {end:,}", **words)))
        elif span < self.length and (span / self.length) ** (count - 2) < _CHANCE:
            found.append(Pattern("range", axis, tr("{index} is from {first:,} to {last:,} of 0 to {end:,}", **words)))
        tile = first & -first
        if last == self.length - 1 and max(span, 3) < tile and (span / self.length) ** count < _CHANCE_OF_TAIL:
            # Every power of two above the tail's length, up to this one, leaves the same tail.
            least = max(1 << span.bit_length(), 4)
            tiles = tr("{least:,} (or of any power of two up to {most:,})", least=least, most=tile)
            words |= {"span": span, "length": self.length, "tile": f"{tile:,}" if least == tile else tiles}
            tail = later("{index} is {first:,} or more: the last {span:,} of {length:,}, after whole tiles of {tile}")
            return [Pattern("tail", axis, tr(tail, **words), least)]
        if first == last:
            return found if count > 1 and self.length ** (1 - count) < _CHANCE else []
        if period := self._period(span):
            size, residues = period
            text = tr("{index}, modulo {size:,}, is {values}", index=name, size=size, values=_runs(residues))
            return [*found, Pattern("period", axis, text, size)]
        marked = int(np.count_nonzero(self.seen))
        if self.length <= _FOLD and marked < min(span, 7) and (marked / self.length) ** (count - marked) < _CHANCE:
            text = tr("{index} is {values}", index=name, values=_runs(np.flatnonzero(self.seen)))
            return [Pattern("indexes", axis, text)]
        return found

    def _period(self, span: int) -> tuple[int, np.ndarray] | None:
        """The shortest of the periods that confine the indexes most tightly."""
        marked = int(np.count_nonzero(self.seen))
        best, share = None, 1.0
        if marked == min(span, self.seen.size):
            return None
        for size in _PERIODS:
            if 2 * size >= span + 1 or self.length > _FOLD and _FOLD % size:
                continue
            # The first stretch of scattered errors usually takes every residue already.
            if _residues(self.seen[: 64 * size], size).all():
                continue
            residues = _residues(self.seen, size)
            if (used := int(np.count_nonzero(residues))) >= 0.99 * share * size:
                continue
            # Two long runs, or a few strays, also leave residues unused; a real period fills most of what it allows.
            allowed = min(span, self.seen.size) * used / size
            runs = np.count_nonzero(residues & ~np.roll(residues, 1))
            unlikely = size**runs * (used / size) ** (marked - used) < _CHANCE if runs <= 4 else False
            if unlikely and marked >= allowed / 2 and marked >= 2 * used:
                best, share = (size, np.flatnonzero(residues)), used / size
        return best


def _residues(marked: np.ndarray, size: int) -> np.ndarray:
    """Which indexes are marked, modulo `size`. Long rows come first, since NumPy joins short ones slowly."""
    for width in (size * -(-1024 // size), size):
        whole = len(marked) // width * width
        rest = marked[whole:]
        marked = np.logical_or.reduce(marked[:whole].reshape(-1, width))
        marked[: len(rest)] |= rest
    return marked


def _runs(indexes: np.ndarray) -> str:
    runs = np.split(indexes, np.flatnonzero(np.diff(indexes) > 1) + 1)
    texts = (f"{run[0]:,}" if len(run) == 1 else tr("{low:,} to {high:,}", low=run[0], high=run[-1]) for run in runs)
    return listed(texts, later(" or "))


class Survey:
    """Gathers a `Geometry` from the blocks of a mask, in any order and from any thread, in bounded memory."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._count = 0
        self._map = ErrorMap.blank(shape)
        self._flat = _Axis(math.prod(shape))
        self._lock = threading.Lock()
        axes = [axis for axis, length in enumerate(shape) if length > 1]
        self._axes = {axis: _Axis(shape[axis]) for axis in axes if len(axes) > 1}

    def add(self, start: int, block: Selection, mask: np.ndarray, count: int) -> None:
        if not count:
            return
        spans = [part for part in block if isinstance(part, range)]
        full = count == mask.size
        with self._lock:
            self._count += count
            self._map.add(start, mask, full)
            self._flat.add(start, mask)
            for axis, line in self._axes.items():
                span = spans[axis]
                if line.length > _FOLD or not line.seen[span.start : span.stop].all():
                    inner = math.prod(len(part) for part in spans[axis + 1 :])
                    line.add(span.start, mask[: len(span)] if full else _any(mask.reshape(-1, len(span), inner)))

    def geometry(self) -> Geometry:
        if not self._count:
            return Geometry(self._shape, 0, None, None, self._map, ())
        patterns = [found for axis, line in self._axes.items() for found in line.patterns(axis, self._count)]
        flat = self._flat.patterns(None, self._count)
        # A pattern along an axis shows in the position too, where it would only be said twice.
        patterns += [found for found in flat if not patterns or found.kind == "tail" and not _has_tail(patterns)]
        return Geometry(self._shape, self._count, self._flat.first, self._flat.last, self._map, tuple(patterns))


def _has_tail(patterns: list[Pattern]) -> bool:
    return any(pattern.kind == "tail" for pattern in patterns)


def _any(mask: np.ndarray) -> Any:
    """For each index on the middle one of three axes, whether anything is marked."""
    plane: Any = _column_sums(mask.reshape(len(mask), -1)).reshape(mask.shape[1:]) > 0 if len(mask) > 1 else mask[0]
    return plane.any(axis=1) if plane.shape[1] > 32 else np.ascontiguousarray(plane.T).any(axis=0)


def geometry_of(mask: np.ndarray) -> Geometry:
    survey = Survey(mask.shape)
    for start, block in blocks(mask.shape, BLOCK):
        part = np.ascontiguousarray(pick(mask, block)).ravel()
        survey.add(start, block, part, int(np.count_nonzero(part)))
    return survey.geometry()
