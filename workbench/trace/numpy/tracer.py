"""Record each call that the function makes into NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.case.dtypes import dtype_named, kind_of
from workbench.errors import InputError
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node, walk
from workbench.messages import tr
from workbench.trace import numbers
from workbench.trace.agreement import Disagreement
from workbench.trace.numpy import indexing
from workbench.trace.numpy.array import Array, leaves, mapped, real, this_thread
from workbench.trace.numpy.functions import DESCRIBING, KEEPING_VALUES, translated
from workbench.trace.places import allocation, is_array
from workbench.trace.record import Untraceable
from workbench.trace.recorder import Recorder

# Past these, Python does the work itself, and the formula would hold for this data alone.
_MOST_DECISIONS = 16
_MOST_INTEGERS = 256
_MOST_SCALAR_STEPS = 1000  # such a loop is slow to record, and gives no formula that a person can read
_COUNTING = ("nonzero", "where", "flatnonzero", "argwhere", "unique")  # the values decide the shape of the result


class Tracer:
    def __init__(self, recorder: Recorder, tensors: Collection[str]) -> None:
        """`tensors` are the names of the input tensors."""
        self.recorder, self._tensors = recorder, tensors
        self.running = False
        self._decisions = self._integers = self._scalar_steps = 0
        self._masks: dict[tuple[int, ...], Any] = {}  # what each result of `nonzero` came from

    @contextmanager
    def active(self) -> Iterator[None]:
        self.running = True
        try:
            with _tracing_by(self):
                yield
        finally:
            self.running = False

    def stand_in(self, value: Any) -> Any:
        """For an array or scalar of a dtype that formulas have. Any other value is returned as it is."""
        return Array(self, value) if _is_numeric(value) else value

    def apply(self, name: str, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
        if self.recorder.refusal:
            raise Untraceable(self.recorder.refusal)
        if name in DESCRIBING:
            return function(*real(args), **real(keywords))
        args, keywords = mapped(_from_torch, (args, keywords))
        if name in ("getitem", "setitem"):
            args = (args[0], self._key(args[1]), *args[2:])
        given = leaves((args, keywords))
        operands = [leaf for leaf in given if _is_traced(leaf)]
        unmasked = indexing.unmasked_result(name, function, args, keywords)
        found = translated(name, args, keywords)
        before = functools.cache(lambda: [self.node_of(operand) for operand in operands])
        if name != "getitem" and (found is None or self.recorder.careful):
            before()  # the step may overwrite its operands
        with _tracing_by(None):
            result = function(*real(args), **real(keywords))
        in_place = result is None and bool(args) and isinstance(args[0], np.ndarray)
        results = [real(args[0])] if in_place else _members(result)
        if not all(map(_is_numeric, results)):
            if self._sources(*before()):
                raise self.recorder.refuse(tr("it passes a tensor through {name}, which gives no array", name=name))
            return result
        if not operands and all(isinstance(member, int | np.integer | np.bool_) for member in results):
            return result
        arrays = [Array(self, np.asarray(x)[()] if type(x) in (bool, int, float) else x) for x in results]
        self._scalar_steps += not arrays[0].ndim
        if self._scalar_steps > _MOST_SCALAR_STEPS:
            raise self.recorder.refuse(tr("it computes with the elements of a tensor one by one"))
        writes = in_place or keywords.get("out") is not None
        for number, array in enumerate(member.array for member in arrays):
            sharing = [leaf for leaf in given if _shares(leaf, array)]
            if sharing and not writes and (found is None or name in KEEPING_VALUES):
                self.recorder.viewed(array)
            elif sharing and all(type(leaf) is not Array for leaf in sharing):
                raise self.recorder.refuse(tr("it writes to an array that was made outside it"))
            elif (operands or found and array.ndim) and not self._bound(name, array, found, number):
                run = _rerun(function, (args, keywords), operands, None if in_place else number)
                self.recorder.bind(array, self.recorder.opaque(name, run, before(), array))
        arrays[0].unmasked = unmasked and unmasked._replace(part=self.node_of(arrays[0]))
        if name in _COUNTING and found is None and type(args[0]) is Array:
            self._counted(name, args[0], arrays)
        if isinstance(result, list | tuple):
            return getattr(result, "_make", type(result))(arrays)
        return None if in_place else arrays[0]

    def _bound(self, name: str, array: np.ndarray, found: Any, number: int) -> bool:
        """Give a result its tree. False if it has none, or if a careful recorder finds that to be wrong."""
        if found is None:
            return False
        if name in ("empty", "empty_like"):
            array.view(f"u{array.itemsize}").fill(0)
        try:
            self.recorder.bind(*(found if isinstance(found, indexing.Write) else (array, found[number])))
        except Disagreement:
            return False
        return True

    def _counted(self, name: str, source: Array, results: list[Array]) -> None:
        self.recorder.looked(source.array)
        if name in ("nonzero", "where") and source.dtype == bool:
            self._masks[tuple(map(id, results))] = source.copy(), results, list(map(self.node_of, results))

    def node_of(self, value: Any) -> Node:
        """The tree of a stand-in, a number, or a list of them."""
        if type(value) is Array:
            return self.recorder.node_of(value.array)
        if isinstance(value, list | tuple) and any(map(_is_traced, leaves(value))):
            return Node("tuple", tuple(map(self.node_of, value)))
        is_table = isinstance(value, list | tuple | range | np.generic)
        return self.recorder.node_of(np.asarray(real(value)) if is_table else value)

    def option(self, value: Any) -> Any:
        """Such as an axis, as plain Python."""
        return real(mapped(lambda leaf: leaf.tolist() if isinstance(leaf, np.ndarray | np.generic) else leaf, value))

    def looked(self, array: Array, values: Any) -> Any:
        """Python takes the values, and gets numbers that keep their trees if they are floats."""
        if this_thread.tracer is self and kind_of(array.dtype) == "float":
            return self.recorder.as_numbers(array.array, values)
        self.escaped(array, decides=kind_of(array.dtype) == "bool")
        return values

    def escaped(self, array: Array, decides: bool = False) -> None:
        """The values go where they cannot be followed. Whatever comes of them would look like a constant.

        This only notes a refusal, since NumPy can crash if an index raises an exception while it is converted.
        """
        if (tracer := this_thread.tracer) is not self:
            return self.used_elsewhere() if tracer is None else tracer.escaped(array, decides)
        if not (sources := self._sources(self.node_of(array))):
            return None
        if "float" not in sources and kind_of(array.dtype) != "float":
            self._integers += array.size
        elif decides:
            self._decisions += array.size
        else:
            self.recorder.refuse(tr("it takes values out of a tensor, and computes with them elsewhere"))
        if self._decisions > _MOST_DECISIONS or self._integers > _MOST_INTEGERS:
            self.recorder.refuse(tr("it computes with the elements of a tensor one by one"))
        self.recorder.looked(array.array)
        return None

    def used_elsewhere(self) -> None:
        if self.running:
            self.recorder.refuse(tr("it uses a tensor in another thread, or in a function that NumPy calls"))

    def _sources(self, *nodes: Node) -> set[str]:
        """The kinds of the input tensors that these trees depend on."""
        return {self.recorder.type(node).kind for node in walk(*nodes) if node.get("name") in self._tensors}

    def _key(self, key: Any) -> Any:
        """`x[np.where(mask)]` is `x[mask]`."""
        mask, _, nodes = self._masks.get(tuple(map(id, key)) if type(key) is tuple else (), (None, None, None))
        return mask if nodes and nodes == list(map(self.node_of, key)) else mapped(self._index, key)

    def _index(self, part: Any) -> Any:
        """A scalar index makes a view, unless floats decide it, as in `x[argmax(x)]`."""
        if type(part) is not Array or part.ndim or kind_of(part.dtype) != "int":
            return part
        return Array(self, part.array) if "float" in self._sources(self.node_of(part)) else int(part)


def _from_torch(value: Any) -> Any:
    return value.detach().numpy() if hasattr(type(value), "untyped_storage") else value


@contextmanager
def _tracing_by(tracer: Tracer | None) -> Iterator[None]:
    earlier, this_thread.tracer = this_thread.tracer, tracer
    try:
        yield
    finally:
        this_thread.tracer = earlier


def _is_numeric(value: Any) -> bool:
    if type(value) is not np.ndarray and not issubclass(type(value), np.generic):
        return type(value) in (bool, int, float)
    try:
        return dtype_named(value.dtype) is not None
    except InputError:
        return False


def _is_traced(value: Any) -> bool:
    return type(value) is Array or isinstance(value, numbers.Number)


def _members(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) and result else [result]


def _shares(value: Any, array: np.ndarray) -> bool:
    return is_array(value := real(value)) and allocation(value)[1] == allocation(array)[1]


def _rerun(function: Callable[..., Any], arguments: Any, operands: list[Any], number: int | None) -> Callable[..., Any]:
    """The call on other values of its operands. It gives one of its results, or else the array that it writes."""
    places = {id(operand): place for place, operand in enumerate(operands)}

    def run(*values: np.ndarray) -> np.ndarray:
        def replaced(leaf: Any) -> Any:
            if id(leaf) not in places:
                return real(leaf)
            if type(leaf) is not Array:
                return type(real(leaf))(values[places[id(leaf)]])
            is_rounded = kind_of(leaf.dtype) == "float" and leaf.itemsize == 2  # which a formula's steps are not
            dtype = np.dtype(np.float32) if is_rounded else leaf.dtype
            held = np.array(convert(values[places[id(leaf)]], dtype_named(dtype))).view(dtype)
            return held if isinstance(leaf, np.ndarray) else held[()]

        args, keywords = mapped(replaced, arguments)
        with _tracing_by(None):
            result = function(*args, **keywords)
        result = np.asarray(args[0] if number is None else _members(result)[number])
        return result.view(dtype_named(result.dtype))

    return run
