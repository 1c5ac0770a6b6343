"""Subscripts with arrays and masks. Those with only slices and numbers are views, which need no translation."""

from __future__ import annotations

import math
import string
from typing import Any, NamedTuple

import numpy as np

from workbench.formula.tree import Node
from workbench.trace.numpy.array import Array, apply, leaves, mapped, real, this_thread


class Write(NamedTuple):
    view: np.ndarray
    node: Node


class _Unmasked(NamedTuple):
    """What `f(x[mask])` is a part of. With it, `y[mask] = f(x[mask])` becomes `where(mask, f(x), y)`."""

    mask: Node
    whole: Array
    part: Node | None = None  # the tree of the part, which shows whether that has been overwritten since


def tree(text: str, /, *operands: Any, **options: Any) -> Node:
    """A formula over the operands `a`, `b`, `c`, ..., with plain values for its other names."""
    tracer: Any = this_thread.tracer
    named = dict(zip(string.ascii_lowercase, map(tracer.node_of, operands)))
    node = tracer.recorder.formula(text, **named, **tracer.option(options))
    if node.op != "tuple" and node.args:
        tracer.recorder.type(node)  # raises if the formula language does not take these arguments
    return node


def _is_mask(key: Any, x: Any) -> bool:
    return isinstance(key, np.ndarray | np.bool_) and key.dtype == bool and key.shape == x.shape


def _whole(value: Any, mask: Node) -> Any:
    """The value for every element, not only those of the mask. None if that is not known."""
    if not np.ndim(real(value)):
        return value
    known = value.unmasked if type(value) is Array else None
    return known.whole if known and known.mask is mask and known.part is tree("a", value) else None


def unmasked_result(name: str, function: Any, args: Any, keywords: dict[str, Any]) -> _Unmasked | None:
    """For `x[mask]`, and for an elementwise step on such parts."""
    if name == "getitem":
        return _Unmasked(tree("a", args[1]), args[0].copy()) if _is_mask(args[1], args[0]) else None
    known = next((x.unmasked for x in args if type(x) is Array and x.unmasked), None)
    ufunc = getattr(function, "__self__", function)
    is_map = isinstance(getattr(np, name, ufunc), np.ufunc) or name in ("where", "clip", "astype", "round")
    if known is None or not is_map or name == "matmul" or any(type(x) is Array for x in leaves(keywords)):
        return None
    wholes = [_whole(x, known.mask) if isinstance(x, np.ndarray | list) else x for x in args]
    if any(whole is None and x is not None for whole, x in zip(wholes, args)):
        return None
    copies = mapped(lambda x: x.copy() if type(x) is Array else x, wholes)  # the step may work in place
    with np.errstate(all="ignore"):
        whole = apply(name, function, *copies, **keywords)
    return _Unmasked(known.mask, whole) if type(whole) is Array else None


class _Lookup(NamedTuple):
    """A subscript as `take(source, index, axis)`."""

    view: Any  # what the slices leave, with the indexed axes side by side
    source: Node
    indexes: Node
    axis: int


def _lookup(x: Any, key: Any) -> _Lookup | None:
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, np.ndarray | list | tuple | range):
            part = apply("asarray", np.asarray, part)
        parts += np.nonzero(part) if type(part) is Array and part.dtype == bool else [part]
    if not any(type(part) is Array for part in parts):
        return None
    # Beside an array, a number is an index too. Indexes that are apart put their result first.
    indexed = [place for place, part in enumerate(parts) if type(part) is Array or isinstance(part, int | np.integer)]
    together = indexed[-1] - indexed[0] < len(indexed)
    view = x[tuple(slice(None) if type(part) is Array else part for part in parts)]
    kept = [part for part in parts if type(part) is Array or not isinstance(part, int | np.integer)]
    dots = next((place for place, part in enumerate(kept) if part is ...), len(kept))
    axes = [n if n < dots else n - len(kept) + view.ndim for n, part in enumerate(kept) if type(part) is Array]
    axis = axes[0] if together else 0
    view = np.moveaxis(view, axes, range(axis, axis + len(axes)))
    lengths = view.shape[axis : axis + len(axes)]
    index, *others = (tree("a", part) for part in kept if type(part) is Array)
    for other, length in zip(others, lengths[1:]):  # `take` wraps a negative first index itself
        index = tree("a * n + b % n", index, other, n=length)
    shape = (*view.shape[:axis], math.prod(lengths), *view.shape[axis + len(axes) :])
    return _Lookup(view, tree("reshape(a, shape)", view, shape=shape), index, axis)


def read(x: Any, key: Any) -> Node | None:
    if (found := _lookup(x, key)) is not None:
        return tree("take(a, b, n)", found.source, found.indexes, n=found.axis)
    if isinstance(x.value[real(key)], np.ndarray):
        return None
    return tree("a", x.array[(*real(key if isinstance(key, tuple) else (key,)), ...)])  # a scalar is a copy


def written(x: Any, key: Any, value: Any, adds: bool = False) -> Write:
    if _is_mask(key, x) and not adds and (whole := _whole(value, tree("a", key))) is not None:
        return Write(x.array, tree("where(a, b, c)", key, _as_stored(whole, x), x))
    value = _as_stored(value, x)
    if (found := _lookup(x, key)) is None:
        parts = real(key if isinstance(key, tuple) else (key,))
        view = x.array[parts if ... in parts else (*parts, ...)]
        return Write(view, tree("a + b", view, value) if adds else tree("a", value))
    text = "index_add(a, b, c, n)" if adds else "index_copy(a, b, c, n)"
    return Write(found.view.array, tree(text, found.source, found.indexes, value, n=found.axis))


def _as_stored(value: Any, x: Any) -> Any:
    return apply("asarray", np.asarray, value, x.dtype)
