"""Which axes of a case must change together."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping

from workbench.case import Case, Shape
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected
from workbench.formula.tree import walk
from workbench.rules.features.inference import infer

Axis = tuple[str, int]
_MAX_TRIALS = 400


@functools.lru_cache(maxsize=1)
def tied_axes(case: Case) -> dict[str, tuple[Axis, ...]]:
    """The dimensions that can be changed, each with its axes. An axis whose length the formula fixes is in none."""
    shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
    if (own := infer(case, shapes, case.scalars)) is None:
        return {}
    by_length: dict[int, list[Axis]] = {}
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            by_length.setdefault(length, []).append((name, axis))

    def fits(group: tuple[Axis, ...], length: int) -> bool:
        changed = {
            name: tuple(length if (name, axis) in group else n for axis, n in enumerate(shape))
            for name, shape in shapes.items()
        }
        found = infer(case, changed, case.scalars)
        return found is not None and all(
            found.outputs[name] == changed[output.inplace]
            for name, output in case.outputs.items()
            if output.inplace and own.outputs[name] == output.shape
        )

    def free(group: tuple[Axis, ...], length: int) -> bool:
        if length < 2:
            return fits(group, next(n for n in itertools.count(3) if n not in by_length))
        larger = fits(group, 2 * length) or fits(group, length + 1)
        # A scatter accepts some operands that are too long, so those must also fit when shorter.
        return larger and (not own.bounds or length == 2 or fits(group, length - 1))

    groups: list[tuple[Axis, ...]] = []
    for length, axes in by_length.items():
        left = set(axes)
        for group in _subsets(axes, shapes, together_first=length == 1):
            if left.issuperset(group) and free(group, length):
                groups.append(group)
                left.difference_update(group)
            if not left:
                break
        if left and free(rest := tuple(axis for axis in axes if axis in left), length):
            groups.append(rest)
    groups.sort(key=lambda group: (list(shapes).index(group[0][0]), group[0][1]))
    letters = _matrix_letters(case)
    return {
        next((letters[a] for a in group if a in letters), "{}.shape[{}]".format(*group[0])): group for group in groups
    }


def alike_axes(case: Case) -> tuple[tuple[Axis, Axis], ...]:
    """Axes that the formula leaves apart and a kernel may not, such as the widths of attention's keys and values.

    They have the same length and the same place in different tensors.
    """

    def place(axis: Axis) -> tuple[int, ...]:
        shape = case.tensors[axis[0]].shape
        return shape[axis[1]], axis[1], len(shape)

    return tuple(
        (first[0], second[0])
        for first, second in itertools.combinations(tied_axes(case).values(), 2)
        if place(first[0]) == place(second[0]) and place(first[0])[0] > 1 and not dict(first).keys() & dict(second)
    )


def joined(groups: Mapping[str, tuple[Axis, ...]], pairs: Iterable[tuple[Axis, Axis]]) -> dict[str, tuple[Axis, ...]]:
    found = dict(groups)
    for pair in pairs:
        names = [name for name, axes in found.items() if {*axes} & {*pair}]
        if len(names) == 2:
            found[names[0]] += found.pop(names[1])
    return found


def _subsets(axes: list[Axis], shapes: Mapping[str, Shape], together_first: bool) -> Iterator[tuple[Axis, ...]]:
    """Likely groups first. Axes of length 1 broadcast against each other, so there the widest group is the true one."""
    aligned: dict[int, list[Axis]] = {}
    for name, axis in axes:
        aligned.setdefault(axis - len(shapes[name]), []).append((name, axis))
    if together_first:
        yield from map(tuple, aligned.values())
    by_size = itertools.chain.from_iterable(itertools.combinations(axes, size) for size in range(1, len(axes) + 1))
    yield from itertools.islice(by_size, _MAX_TRIALS if len(axes) <= 8 else len(axes))
    yield from map(tuple, aligned.values())
    yield from itertools.islice(by_size, _MAX_TRIALS)


def _matrix_letters(case: Case) -> dict[Axis, str]:
    """M, K and N, where the formula has one matrix product."""
    products = [node for node in walk(*(expected(case) or {}).values()) if node.op == "matmul"]
    letters: dict[Axis, str] = {}
    if len(products) != 1 or set("MKN") & set(case.inputs):
        return letters
    for operand, pair in zip(products[0].args, ("MK", "KN")):
        while len(operand.args) == 1 and (operand.op == "transpose" or FUNCTIONS[operand.op].family == "map"):
            pair = pair[::-1] if operand.op == "transpose" else pair
            operand = operand.args[0]
        tensor = case.tensors.get(operand.get("name"))
        if tensor and len(tensor.shape) > 1:
            letters |= {(operand.get("name"), len(tensor.shape) - 2 + n): pair[n] for n in (0, 1)}
    return letters
