"""Functions that rearrange values: reshaping, indexing, scattering, and addressing a storage in another way."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.case import Layout, Shape, dense_strides
from workbench.case.dtypes import widen
from workbench.errors import InputError
from workbench.formula.evaluation.selection import Points, addresses, coordinates, lengths, pick
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.function import REQUIRED, Call, Function
from workbench.formula.primitives.reductions import numbers
from workbench.formula.tree import Node
from workbench.messages import listed, tr

_SMALL = 1 << 16

# Which element stands at an index outside an axis of length n, in each of np.pad's modes.
_EXTENSIONS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "constant": lambda index, n: np.clip(index, 0, n - 1),
    "edge": lambda index, n: np.clip(index, 0, n - 1),
    "wrap": lambda index, n: index % n,
    "reflect": lambda index, n: n - 1 - abs(index % max(2 * n - 2, 1) - (n - 1)),
    "symmetric": lambda index, n: np.minimum(index % (2 * n), (-1 - index) % (2 * n)),
}


def _rearranging(function: Callable[..., np.ndarray], **options: Any) -> Function:
    """A NumPy function that makes a view, so that trying it on a tensor without data gives the shape."""

    def shape(call: Call) -> Shape:
        return function(np.broadcast_to(False, call.shapes[0]), *call.options.values()).shape

    def run(call: Call) -> np.ndarray:
        return function(call.full(call.node.args[0]), *call.options.values())

    return Function("move", run, options=options, shape=shape, kind="same", whole=True)


def read(call: Call, source: Node | np.ndarray, indexes: list[np.ndarray]) -> np.ndarray:
    """Index a tensor, giving `call.missing` for what lies outside it."""
    shape = call.evaluator.type(source).shape if isinstance(source, Node) else source.shape
    inside = [(index >= 0) & (index < n) for index, n in zip(indexes, shape)]
    everywhere = all(ok.all() for ok in inside)
    safe = indexes if everywhere else [index * ok for index, ok in zip(indexes, inside)]
    if isinstance(source, Node) and _worth_picking(call, source):
        spread = np.broadcast_arrays(*safe)
        values = call.at(source, tuple(Points(index.ravel()) for index in spread)).reshape(spread[0].shape)
    else:
        values = widen((call.full(source) if isinstance(source, Node) else source)[tuple(safe)])
    if not everywhere:
        values = np.where(math.prod(inside), values, np.array(call.missing, values.dtype))
    return np.broadcast_to(values, lengths(call.selection))


def _worth_picking(call: Call, source: Node) -> bool:
    """Whether to work out only the elements that are read, as the whole of a large tensor would take far longer."""
    size, wanted = math.prod(call.evaluator.type(source).shape), math.prod(lengths(call.selection))
    affordable = wanted * call.evaluator.work(source) <= max(64 * _SMALL, size)
    return bool(source.args) and size > max(_SMALL, 4 * wanted) and affordable


def _unravelled(flat: np.ndarray, shape: Shape) -> list[np.ndarray]:
    """Like `np.unravel_index`, but a position outside the tensor gives a first index outside it."""
    first, rest = np.divmod(flat, math.prod(shape[1:]))
    return [first, *(np.unravel_index(rest, shape[1:]) if shape[1:] else ())]


def _view_shape(call: Call) -> Shape:
    shape = call.shapes[0] if call.options["shape"] is None else tuple(call.options["shape"])
    if call.options["strides"] is not None and len(call.options["strides"]) != len(shape):
        raise InputError(
            tr(
                "view: strides {strides} do not fit shape {shape}; give one per axis",
                strides=call.options["strides"],
                shape=shape,
            )
        )
    return shape


def _view(call: Call) -> np.ndarray:
    source, options = call.node.args[0], call.options
    tensor = call.evaluator.tensor(source)
    strides = tensor.strides if tensor and len(call.shape) == len(tensor.shape) else dense_strides(call.shape)
    strides = options["strides"] or strides
    offset = options["offset"] if options["offset"] is not None else tensor.offset if tensor else 0
    if tensor is None and options["dtype"] is None and call.shapes[0]:
        return read(call, source, _unravelled(addresses(call.selection, strides, offset), call.shapes[0]))
    storage = tensor.storage if tensor else call.full(source).ravel()
    if options["dtype"] is not None:
        stored = call.evaluator.type(source).dtype
        if stored is None:
            raise InputError(tr("view: only an input or a converted value has bits to read as another dtype"))
        raw = (storage if storage.dtype == stored else convert(storage, stored)).view(np.uint8)
        storage = raw[: raw.size // options["dtype"].itemsize * options["dtype"].itemsize].view(options["dtype"])
    asks_what_is_outside = call.missing is True and (tensor is not None or options["dtype"] is not None)
    if (
        min((*strides, offset)) >= 0
        and (view := Layout(storage.dtype, call.shape, strides, offset)).extent <= storage.size
    ):
        return pick(np.broadcast_to(False, call.shape) if asks_what_is_outside else view.over(storage), call.selection)
    storage = np.broadcast_to(False, storage.shape) if asks_what_is_outside else storage
    return read(call, storage, [addresses(call.selection, strides, offset)])


def _remap(call: Call) -> np.ndarray:
    source, rule, shape = call.node.args[0], call.options["source"], call.shape
    if call.options["axis"] is None:
        flat = call.evaluator.rule(rule, addresses(call.selection, dense_strides(shape)), math.prod(shape))
        return read(call, source, _unravelled(flat, shape))
    indexes, axis = coordinates(call.selection), call.axis()
    indexes[axis] = taken = call.evaluator.rule(rule, indexes[axis], shape[axis])
    if isinstance(call.selection[axis], range) and taken.size and 0 <= taken.min() <= taken.max() < shape[axis]:
        span = range(taken.min(), taken.max() + 1)
        part = (*call.selection[:axis], span, *call.selection[axis + 1 :])
        values = call.at(source, part)
        return np.broadcast_to(values, (len(values), *lengths(part)[1:])).take(taken.ravel() - span.start, axis + 1)
    return read(call, source, indexes)


def _pad_shape(call: Call) -> Shape:
    shape, multiple = list(call.shapes[0]), call.options["multiple"]
    shape[call.axis()] += -shape[call.axis()] % multiple
    return tuple(shape)


def _pad(call: Call) -> np.ndarray:
    source, fill = call.node.args
    indexes, axis = coordinates(call.selection), call.axis()
    inside = indexes[axis] < call.shapes[0][axis]
    indexes[axis] = indexes[axis] * inside
    return np.where(inside, read(call, source, indexes), widen(call.full(fill)).flat[0])


def _widths(call: Call) -> list[list[int]]:
    return np.broadcast_to(call.options["widths"], (len(call.shapes[0]), 2)).tolist()


def _extended_shape(call: Call) -> Shape:
    if call.options["mode"] not in _EXTENSIONS:
        raise InputError(
            tr(
                "unknown padding mode {mode!r}; use one of {names}",
                mode=call.options["mode"],
                names=listed(_EXTENSIONS),
            )
        )
    return tuple(left + n + right for n, (left, right) in zip(call.shapes[0], _widths(call)))


def _extend(call: Call) -> np.ndarray:
    source, fill = call.node.args
    if call.options["mode"] == "constant" and not math.prod(call.shapes[0]):
        return np.full(lengths(call.selection), widen(call.full(fill)).flat[0])
    indexes = [index - left for index, (left, _) in zip(coordinates(call.selection), _widths(call))]
    mapped = [_EXTENSIONS[call.options["mode"]](index, n) for index, n in zip(indexes, call.shapes[0])]
    values = read(call, call.full(source), mapped)
    if call.options["mode"] != "constant":
        return values
    return np.where(math.prod(a == b for a, b in zip(indexes, mapped)), values, widen(call.full(fill)).flat[0])


def _steps(call: Call, name: str) -> Shape:
    """One count for each axis; those that are not given, at the front, are 1."""
    steps = np.atleast_1d(call.options[name]).tolist()
    return (1,) * (len(call.shapes[0]) - len(steps)) + tuple(steps)


def _dilated_shape(call: Call) -> Shape:
    return tuple(max((n - 1) * step + 1, 0) for n, step in zip(call.shapes[0], _steps(call, "steps"), strict=True))


def _dilate(call: Call) -> np.ndarray:
    places = [np.divmod(index, step) for index, step in zip(coordinates(call.selection), _steps(call, "steps"))]
    values = read(call, call.full(call.node.args[0]), [index for index, _ in places])
    return np.where(sum(rest for _, rest in places), np.zeros((), values.dtype), values)


def _tiled_shape(call: Call) -> Shape:
    counts = _steps(call, "reps")
    return tuple(n * count for n, count in zip((1,) * (len(counts) - len(call.shapes[0])) + call.shapes[0], counts))


def _tile(call: Call) -> np.ndarray:
    source = call.full(call.node.args[0])
    source = source[(None,) * (len(call.shape) - source.ndim) + (...,)]
    return read(call, source, [index % max(n, 1) for index, n in zip(coordinates(call.selection), source.shape)])


def _repeated_shape(call: Call) -> Shape:
    shape, count = call.shapes[0], operator.index(call.options["repeats"])
    if call.options["axis"] is None:
        return (math.prod(shape) * count,)
    return tuple(n * count if axis == call.axis() else n for axis, n in enumerate(shape))


def _repeat(call: Call) -> np.ndarray:
    source, indexes, flat = call.full(call.node.args[0]), coordinates(call.selection), call.options["axis"] is None
    axis = 0 if flat else call.axis()
    indexes[axis] = indexes[axis] // max(call.options["repeats"], 1)
    return read(call, source.ravel() if flat else source, indexes)


def _joined_shape(call: Call) -> Shape:
    axis, first = call.axis(), call.shapes[0]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in call.shapes}) > 1:
        raise InputError(tr("concatenate: shapes {shapes} differ off axis {axis}", shapes=call.shapes, axis=axis))
    return (*first[:axis], sum(shape[axis] for shape in call.shapes), *first[axis + 1 :])


def _take_shape(call: Call) -> Shape:
    x, index = call.shapes
    return index if call.options["axis"] is None else (*x[: call.axis()], *index, *x[call.axis() + 1 :])


def _take(call: Call) -> np.ndarray:
    return np.take(call.full(call.node.args[0]), call.indexes(1), call.options["axis"], mode=call.options["mode"])


def _along(call: Call) -> tuple[np.ndarray, ...]:
    """Full coordinates for an index tensor that replaces one of them."""
    places = list(np.indices(call.shapes[1], sparse=True))
    places[call.axis()] = call.indexes(1)
    return tuple(places)


def _scattering(places: Callable[[Call], tuple], adds: bool) -> Function:
    def run(call: Call) -> np.ndarray:
        x, updates = (widen(call.full(call.node.args[operand])) for operand in (0, 2))
        x, updates = numbers(call, [x, updates], lambda a, b: a + b * updates.size)
        targets = np.arange(x.size).reshape(x.shape)[places(call)]
        if places is _along and updates.ndim:
            updates = updates[tuple(slice(n) for n in targets.shape)]
        targets, updates = targets.ravel(), np.broadcast_to(updates, targets.shape).ravel()
        if call.options["duplicates"] != "add":
            step = -1 if call.options["duplicates"] == "last" else 1
            targets, chosen = np.unique(targets[::step], return_index=True)
            updates = updates[::step][chosen]
        result = x.astype(np.result_type(x, updates), order="C").ravel()
        if not adds:
            result[targets] = 0
        if (dtype := call.options["accumulate"]) is not None:
            result, updates = convert(result, dtype), convert(updates, dtype)
        np.add.at(result, targets, updates)
        return result.reshape(x.shape)

    def terms(call: Call) -> int:
        return 1 + int(np.unique(call.indexes(1), return_counts=True)[1].max(initial=0))

    options = {"axis": 0, "duplicates": "add" if adds else "last", "accumulate": None}
    return Function("sum", run, ("x", "index", "updates"), options, lambda c: c.shapes[0], whole=True, terms=terms)


def _rows(call: Call) -> tuple:
    return (*(slice(None),) * call.axis(), call.indexes(1))


def _moving(
    run: Callable, shape: Callable, operands: tuple[str, ...] = ("x",), /, *, whole: bool = False, **options: Any
) -> Function:
    return Function("move", run, operands, options, shape, "same", whole=whole)


def _same_shape(call: Call) -> Shape:
    return call.shapes[0]


def _concatenate(call: Call) -> np.ndarray:
    return np.concatenate([widen(call.full(arg)) for arg in call.node.args], call.axis())


def _roll(call: Call) -> np.ndarray:
    return np.roll(call.full(call.node.args[0]), call.options["shift"], call.options["axis"])


def _is_flat_take(call: Call) -> bool:
    """Whether it has `axis=None`. A node does not keep that, but only then may the ranks differ."""
    return call.node.get("axis") is None and len(call.shapes[1]) == 1


def _taken_along_shape(call: Call) -> Shape:
    x, index = call.shapes
    if _is_flat_take(call):
        return index
    if len(x) != len(index):
        raise InputError(
            tr("take_along_axis: shapes {x} and {index} differ in rank; give the index every axis", x=x, index=index)
        )
    return np.broadcast_shapes((*x[: call.axis()], 1, *x[call.axis() + 1 :]), index)


def _take_along_axis(call: Call) -> np.ndarray:
    source, flat = call.node.args[0], _is_flat_take(call)
    index = pick(np.broadcast_to(call.indexes(1), call.shape), call.selection)
    length = math.prod(call.shapes[0]) if flat else call.shapes[0][call.axis()]
    if ((index < -length) | (index >= length)).any():
        raise IndexError(tr("an index is outside an axis of length {length}", length=length))
    index = np.where(index < 0, index + length, index)
    if flat:
        return read(call, source, _unravelled(index, call.shapes[0]))
    places = [grid * (n > 1) for grid, n in zip(coordinates(call.selection), call.shapes[0])]
    places[call.axis()] = index
    return read(call, source, places)


MOVEMENT: dict[str, Function] = {
    "transpose": _rearranging(np.transpose, axes=None),
    "swapaxes": _rearranging(np.swapaxes, axis1=REQUIRED, axis2=REQUIRED),
    "moveaxis": _rearranging(np.moveaxis, start=REQUIRED, destination=REQUIRED),
    "reshape": _rearranging(np.reshape, shape=REQUIRED),
    "broadcast_to": _rearranging(np.broadcast_to, shape=REQUIRED),
    "expand_dims": _rearranging(np.expand_dims, axis=REQUIRED),
    "squeeze": _rearranging(np.squeeze, axis=None),
    "flip": _rearranging(np.flip, axis=None),
    "subscript": _rearranging(lambda x, key: np.asarray(x[key]), key=REQUIRED),
    "roll": _moving(_roll, _same_shape, whole=True, shift=REQUIRED, axis=None),
    "concatenate": _moving(_concatenate, _joined_shape, ("*",), whole=True, axis=0),
    "take": _moving(_take, _take_shape, ("x", "index"), whole=True, axis=None, mode="raise"),
    "take_along_axis": _moving(_take_along_axis, _taken_along_shape, ("x", "index"), axis=-1),
    "index_add": _scattering(_rows, adds=True),
    "index_copy": _scattering(_rows, adds=False),
    "scatter_add": _scattering(_along, adds=True),
    "scatter": _scattering(_along, adds=False),
    "view": _moving(_view, _view_shape, strides=None, offset=None, shape=None, dtype=None),
    "remap": _moving(_remap, _same_shape, source=REQUIRED, axis=None),
    "pad": _moving(_pad, _pad_shape, ("x", "fill"), multiple=REQUIRED, axis=-1),
    "extend": _moving(_extend, _extended_shape, ("x", "fill"), widths=REQUIRED, mode="constant"),
    "dilate": _moving(_dilate, _dilated_shape, steps=REQUIRED),
    "tile": _moving(_tile, _tiled_shape, reps=REQUIRED),
    "repeat": _moving(_repeat, _repeated_shape, repeats=REQUIRED, axis=None),
    # Only the emulator looks at the options: as a value, a store is what it stores.
    "store": _moving(lambda call: call.at(call.node.args[0], call.selection), _same_shape, strides=None, offset=None),
}
