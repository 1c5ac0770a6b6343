"""How an output differs from what was expected: every metric, and where the errors lie, in one pass."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.case import Case, Shape, Tensor
from workbench.case.dtypes import DTYPES, kind_of
from workbench.compare.gaps import Gaps, gaps_of
from workbench.compare.geometry import BLOCK, Geometry, Survey
from workbench.compare.parallel import in_parallel
from workbench.compare.tally import ULP_EDGES, BlockMetrics, measure_block
from workbench.errors import InputError
from workbench.formula import program
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, blocks, pick
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import GOLDEN, Node
from workbench.messages import later, tr
from workbench.result import Result

Against = Literal["reference", "golden"]
Marker = Callable[[tuple[int, Selection], np.ndarray], np.ndarray]  # a block and its flat mask, to a narrower mask
_SAMPLED = 3000
_FIRST_FEW = 8


@dataclass(frozen=True)
class Extreme:
    value: int | float
    position: int  # row-major


@dataclass(frozen=True, eq=False)
class SampledPairs:
    """Elements by ascending row-major position: a random few thousand, the first that differ, and the worst."""

    positions: np.ndarray
    actual: np.ndarray
    expected: np.ndarray
    marked: np.ndarray  # whether the geometry counts it


@dataclass(frozen=True, eq=False)
class Metrics:
    """Of one output. Distances cover the pairs in which both values are finite; `classes` counts the others.

    Any NaN equals any NaN, and -0.0 differs from +0.0 at a distance of zero. For integers, one ULP is 1.
    """

    shape: Shape
    dtype: np.dtype  # in which the values were compared
    differing: int
    max_ulp: Extreme | None  # None where no finite pair differs
    max_absolute: Extreme | None
    max_relative: Extreme | None  # among the elements that should not be zero
    rms: float | None
    cosine: float | None  # None if either side is all zeros
    ulp_histogram: tuple[int, ...]  # pairs up to each of `ULP_EDGES` and past the edge before it, then the rest
    classes: dict[str, int]
    geometry: Geometry
    gaps: Gaps
    sample: SampledPairs

    @property
    def total(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    case: Case
    against: Against
    outputs: dict[str, Metrics]
    tile: int | None = None
    cores: int | None = None

    @property
    def total(self) -> int:
        return sum(metrics.total for metrics in self.outputs.values())

    @property
    def differing(self) -> int:
        return sum(metrics.differing for metrics in self.outputs.values())

    @property
    def equal(self) -> bool:
        """Every bit agrees, and nothing outside the views is known to have changed."""
        return not any(metrics.differing or metrics.gaps.changed for metrics in self.outputs.values())

    def __getitem__(self, output: str) -> Metrics:
        return self.outputs[output]

    def __repr__(self) -> str:  # not a message
        return f"<Comparison of {self.case!r}: {self.differing:,} of {self.total:,} differ from the {self.against}>"


def comparison(
    actual: Any,
    expected: Any = None,
    *,
    against: Against | None = None,
    tile: int | None = None,
    cores: int | None = None,
    marked: Mapping[str, Marker] | None = None,
) -> Comparison:
    """Compare a case's outputs with its exact reference (or else its golden), or one array or tensor with another.

    Expected values are rounded once into a floating-point output's dtype. `tile`, in elements, and `cores` are
    the kernel's tiling, which the error map then draws. `marked` chooses, by output, among the elements that
    differ those whose geometry is wanted.
    """
    if isinstance(actual, Case) == (expected is not None):
        raise InputError(tr('comparison takes a case, or two arrays; for a case\'s golden, pass against="golden"'))
    if against not in (None, "reference", "golden"):
        raise InputError(tr('against={against!r} is unknown; use "reference" or "golden"', against=against))
    if not all(number is None or isinstance(number, int | np.integer) and number > 0 for number in (tile, cores)):
        raise InputError(tr("tile={tile!r} and cores={cores!r} must be positive whole numbers", tile=tile, cores=cores))
    case = actual if expected is None else Case(None, {}, Tensor.of(actual), golden=expected, name=tr("two arrays"))
    trees = dict.fromkeys(case.outputs, GOLDEN) if against == "golden" else program.expected(case)
    if trees is None or against == "reference" and GOLDEN in trees.values():
        raise InputError(tr("{name}: there is no reference to compare with; give a formula", name=case.name))
    with np.errstate(all="ignore"):
        outputs = {name: _measure(case, name, tree, (marked or {}).get(name)) for name, tree in trees.items()}
    return Comparison(case, "golden" if GOLDEN in trees.values() else "reference", outputs, tile, cores)


def _source(case: Case, name: str, tree: Node) -> tuple[Callable[[Selection], np.ndarray], np.dtype, int]:
    """What gives the expected values of a block, the dtype to compare in, and the size of a block."""
    dtype, golden = case.outputs[name].dtype, case.outputs[name].golden
    if tree is not GOLDEN:
        evaluator = Evaluator(case, name)
        root = program.shaped_for_output(evaluator, tree)
        size = evaluator.block_size(root)
        return lambda block: evaluator.fork().stored(root, block), dtype, max(size, min(4 * size, BLOCK))
    if golden is None:
        problem = later("{case}: the output {name} has no golden; compare with the reference instead")
        raise InputError(tr(problem, case=case.name, name=name))
    if kind_of(dtype) != "float" and golden.dtype != dtype:
        # Truncating or wrapping the golden would hide a difference.
        dtype = DTYPES["float64" if kind_of(golden.dtype) == "float" else "int64"]
    return lambda block: pick(golden, block), dtype, BLOCK


def _measure(case: Case, name: str, tree: Node, marked: Marker | None) -> Metrics:
    output = case.outputs[name]
    expected, dtype, size = _source(case, name, tree)
    survey = Survey(output.shape)
    actual = output.array
    chosen = np.sort(np.random.default_rng(0).choice(output.size, min(output.size, _SAMPLED), replace=False))

    def measure(start: int, block: Selection) -> tuple[int, BlockMetrics, SampledPairs]:
        got, wanted = _flat(pick(actual, block), dtype), _flat(expected(block), dtype)
        found, mask = measure_block(got, wanted)
        mask = mask if marked is None else marked((start, block), mask)
        count = found.differing if marked is None else int(np.count_nonzero(mask))
        survey.add(start, block, mask, count)
        low, high = chosen.searchsorted((start, start + got.size))
        places = np.array([*(place for _, place in found.worst.values()), *_first(mask, count)], int)
        places = np.concatenate([chosen[low:high] - start, places])
        return start, found, SampledPairs(start + places, got[places], wanted[places], mask[places])

    parts = list(in_parallel(measure, blocks(output.shape, size))) if output.size else []
    tallies = [found for _, found, _ in parts]
    finite = sum(found.finite for found in tallies)
    beyond = [finite, *(sum(found.beyond[n] for found in tallies) for n in range(len(ULP_EDGES))), 0]
    sums = np.array([found.sums for found in tallies], np.longdouble).reshape(-1, 4).sum(axis=0)
    classes = sum((Counter(found.classes) for found in tallies), Counter[str]())
    return Metrics(
        shape=output.shape,
        dtype=dtype,
        differing=sum(found.differing for found in tallies),
        max_ulp=_worst(parts, "ulp"),
        max_absolute=_worst(parts, "absolute"),
        max_relative=_worst(parts, "relative"),
        rms=float(np.sqrt(sums[3] / finite)) if finite else None,
        cosine=_cosine(*sums),
        ulp_histogram=tuple(more - fewer for more, fewer in itertools.pairwise(beyond)),
        classes=dict(classes),
        geometry=survey.geometry(),
        gaps=gaps_of(output),
        sample=_joined([sample for _, _, sample in parts], dtype),
    )


def _flat(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if not values.flags.c_contiguous:
        # Gathered in the order of memory first, a transposed block is then turned within the cache.
        values = values.view(f"u{values.itemsize}").copy("K").view(values.dtype)
    return convert(values.ravel(), dtype)


def _first(mask: np.ndarray, count: int) -> list[int]:
    places = [-1]
    for _ in range(min(count, _FIRST_FEW)):
        places.append(places[-1] + 1 + int(mask[places[-1] + 1 :].argmax()))
    return places[1:]


def _worst(parts: list[tuple[int, BlockMetrics, SampledPairs]], metric: str) -> Extreme | None:
    found = [(*part.worst[metric], start) for start, part, _ in parts if metric in part.worst]
    value, place, start = max(found, key=lambda entry: entry[0], default=(0, 0, 0))
    return Extreme(value if isinstance(value, int) else float(value), start + place) if value else None


def _cosine(actual: Any, expected: Any, product: Any, error: Any) -> float | None:
    first, second = np.sqrt(actual), np.sqrt(expected)
    if not first or not second:
        return None
    if error < expected / 4:
        # Near 1, the product's rounding would swamp the difference; the error's own sum keeps it.
        return float(1 - max(error - (first - second) ** 2, 0) / (2 * first * second))
    return float(np.clip(product / first / second, -1, 1))


def _joined(samples: list[SampledPairs], dtype: np.dtype) -> SampledPairs:
    samples = samples or [SampledPairs(np.empty(0, int), np.empty(0, dtype), np.empty(0, dtype), np.empty(0, bool))]
    columns = [np.concatenate(column) for column in zip(*(vars(sample).values() for sample in samples))]
    kept = np.unique(columns[0], return_index=True)[1]
    return SampledPairs(*(column[kept] for column in columns))
