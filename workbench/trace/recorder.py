"""Follow a running function: which tree each of its arrays holds. It knows no library's operations.

A tracer reads the operands' trees with `formula` or `node_of`, lets the operation run, and then calls `bind` on its
result. Views need no translation, because arrays are known by their place in memory.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from workbench.case import Case, Output, Scalar, Tensor
from workbench.case.dtypes import bits_of, dtype_named, kind_of, widen
from workbench.errors import MAX_FORMULA_DEPTH, MAX_LIVE_ARRAYS, MAX_RECORDED_STEPS, InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.listing import Listing, SourceLine
from workbench.formula.parse import RESERVED, expression, make_room_for
from workbench.formula.tree import Node, call, constant, variable, walk
from workbench.messages import tr
from workbench.trace import frames, numbers
from workbench.trace.agreement import StepCheck
from workbench.trace.memory import TracedBuffer
from workbench.trace.places import ArrayPlace, allocation, is_array
from workbench.trace.record import OpaqueStep, Trace, Untraceable, unused
from workbench.trace.storing import Storing
from workbench.trace.tidy import TreeBuilder, sliced

_MOST_TRACED_NUMBERS = 64  # that Python takes from one array


class Recorder:
    def __init__(
        self,
        taken: Collection[str] = (),
        *,
        outputs: Collection[str] = (),
        outside: FrameType | None = None,
        careful: bool = False,
    ) -> None:
        """No value gets a name in `taken`, and only an output gets one in `outputs`.

        Lines are kept up to the frame `outside`.
        A careful recorder keeps every value, and checks each step against the library's result.
        """
        self._taken, self._outside = {*RESERVED, *taken, *outputs}, outside
        self.careful = careful
        self._trace = Trace(Listing({}))
        self._case = Case(None, {}, Output.blank("float32", ()), trace=self._trace)
        self._builder = TreeBuilder(Evaluator(self._case, "y"), self._made)
        self._storing = Storing(self._builder)
        self._check = StepCheck(self._case) if careful else None
        self._buffers: dict[int, tuple[int, weakref.ref, TracedBuffer]] = {}  # by address, with their length and owner
        self._names: dict[Node, str] = {}
        self._arguments: set[tuple[str, Node]] = set()
        self._lines: dict[Node, tuple[SourceLine, ...]] = {}
        self._stack: list[FrameType] = []
        self._here: tuple[SourceLine, ...] | None = None
        self._count = 0
        self.scopes: list[Mapping[str, Any]] = []  # more variables whose names a held tensor may get
        self.refusal: str | None = None  # kept here too, since the function may catch the exception
        self.type = self._builder.type

    def input(self, name: str, array: Any, values: Tensor) -> None:
        """Declare that a dense array, which is a copy of these values, is an input."""
        self._case.inputs[name] = values
        self._taken.add(name)
        if values.size:
            self._allocate(array, ArrayPlace.of(array), variable(name))

    def number(self, name: str, scalar: Scalar) -> Any:
        """The value to pass for a scalar input."""
        self._case.inputs[name] = scalar
        self._taken.add(name)
        if isinstance(scalar.value, tuple) and any(isinstance(member, float) for member in scalar.value):
            shape = (len(scalar.value),)
            return tuple(numbers.traced(x, sliced(variable(name), shape, [k])) for k, x in enumerate(scalar.value))
        return numbers.traced(scalar.value, variable(name))

    def formula(self, text: str, /, **operands: Any) -> Node:
        """An expression of the formula language over arrays, numbers, trees and plain options."""
        return expression(text, **{name: self.node_of(value) for name, value in operands.items()})

    def node_of(self, value: Any) -> Node:
        """What an operand holds now. An array that no recorded step made is held as a constant."""
        if isinstance(value, Node | numbers.Number):
            return value if isinstance(value, Node) else value.node
        if isinstance(value, list | tuple):
            return Node("tuple", tuple(map(self.node_of, value)))
        if not is_array(value):
            return constant(value.item() if isinstance(value, np.generic) else value)
        place = ArrayPlace.of(value)
        if not place.size:
            return call("broadcast_to", np.zeros((), place.dtype).item(), shape=place.shape)
        self._here = None
        return (self._buffer(value) or self._capture(value)).read(place)

    def verified(self, value: Any) -> Node:
        """Like `node_of`. A careful recorder also checks that the array was not changed behind its back."""
        node = self.node_of(value)
        if self._check is not None and is_array(value):
            self._check.verify(node, Tensor.of(value).array)
        return node

    def bind(self, array: Any, node: Node) -> None:
        """The array, new or written in place, now holds this tree: broadcast to its shape, and cast to its dtype."""
        self._step()
        if not (place := ArrayPlace.of(array)).size:
            return
        node, shape = self._builder.tidy(node), self.type(node).shape
        same_size = np.prod(shape) == place.size
        node = self._builder.tidy(call("reshape" if same_size else "broadcast_to", node, shape=place.shape))
        node = self._storing.stored(node, place.dtype)
        if self._check is not None:
            node = self._builder.tidy(self._check.checked(node, Tensor.of(array).array))
        make_room_for(node.depth)
        if node.depth > MAX_FORMULA_DEPTH:
            raise self.refuse(tr("more than {limit:,} of its steps follow one from another", limit=MAX_FORMULA_DEPTH))
        if (buffer := self._buffer(array)) is None and place.fills(*allocation(array)[1:]):
            self._allocate(array, place, node)
        else:
            (buffer or self._capture(array)).write(place, node)

    def opaque(self, name: str, run: Callable[..., Any], operands: Sequence[Node], result: Any) -> Node:
        """A step that has no formula. `run` takes a NumPy array for each operand, and gives one like `result`."""
        name = unused(name, self._trace.steps)
        self._trace.steps[name] = OpaqueStep(run, tuple(result.shape), dtype_named(result.dtype))
        return call("opaque", *operands, step=name)

    def cast(self, value: Any, dtype: np.dtype) -> Node:
        return self._storing.stored(self._builder.tidy(self.node_of(value)), dtype)

    def forget(self, array: Any) -> None:
        """The array now holds values that have no formula, such as random ones. They are held as constants."""
        place, (_, start, length) = ArrayPlace.of(array), allocation(array)
        if place.fills(start, length):
            self._buffers.pop(start, None)
        elif place.size:
            self.bind(array, self.node_of(np.array(Tensor.of(array).array)))

    def viewed(self, array: Any) -> None:
        """Note the line that makes a view. Without this, the view belongs to the line that first uses it."""
        self._step()
        if (buffer := self._buffer(array)) is not None and len(buffer.writes) == 1:
            self.node_of(array)

    def looked(self, array: Any) -> bool:
        """Note that Python has seen an array's values. False if they are the same for all inputs."""
        nodes = walk(self.node_of(array))
        varies = any(node.op == "variable" and node.get("name") not in self._case.scalars for node in nodes)
        self._trace.looked |= varies
        return varies

    def as_numbers(self, array: Any, values: Any) -> Any:
        """Python takes an array's values, as a number or nested lists. Give it what this returns in their place."""
        node, place = self.node_of(array), ArrayPlace.of(array)
        if not self.looked(array) or kind_of(place.dtype) != "float":
            return values
        self._trace.took_floats = True
        if place.size > _MOST_TRACED_NUMBERS:
            raise self.refuse(tr("it computes with the elements of a tensor one by one"))

        def traced(value: Any, key: list[range | int]) -> Any:
            if isinstance(value, list):
                return [traced(member, [*key, number]) for number, member in enumerate(value)]
            return numbers.traced(value, sliced(node, place.shape, key or [0] * len(place.shape)))

        return traced(values, [])

    def refuse(self, reason: str) -> Untraceable:
        """The exception to raise where the function cannot have a formula."""
        self.refusal = self.refusal or reason
        return Untraceable(reason)

    def trace(self, results: Mapping[str, Any]) -> Trace:
        """The formula of these arrays, by output name."""
        if self.refusal:
            raise Untraceable(self.refusal)
        program = {name: self._builder.tidy(self.verified(value)) for name, value in results.items()}
        self._step()
        nodes = set(walk(*program.values()))
        taken = {*self._taken, *program}
        names: dict[Node, str] = {}
        for node, name in self._names.items():
            if node in nodes and node.op not in ("variable", "constant"):
                is_output = program.get(name) is node and name not in self._case.inputs
                names[node] = name if is_output else unused(name, taken)
                taken.add(names[node])
        lines = {node: found for node, found in self._lines.items() if node in nodes and found}
        rounded = {node: dtype for node, dtype in self._storing.rounded.items() if node in nodes}
        used = {node.get("name") for node in nodes}
        held = {name: tensor for name, tensor in self._trace.held.items() if name in used}
        steps = {node.get("step"): self._trace.steps[node.get("step")] for node in nodes if node.op == "opaque"}
        return Trace(Listing(program, names, lines, rounded), held, steps, self._trace.looked, self._trace.took_floats)

    def _made(self, node: Node) -> None:
        if node.op not in ("variable", "constant"):
            if self._here is None:
                self._here = tuple(map(frames.line_of, frames.user_frames(self._outside)))
            self._lines.setdefault(node, self._here)

    def _step(self) -> None:
        """Name the values that have been assigned since the last step. A caller's name is preferred."""
        self._count += 1
        if self._count > MAX_RECORDED_STEPS:
            raise self.refuse(tr("it takes more than {limit:,} steps", limit=MAX_RECORDED_STEPS))
        if len(self._buffers) > MAX_LIVE_ARRAYS:
            raise self.refuse(tr("it holds more than {limit:,} arrays at once", limit=MAX_LIVE_ARRAYS))
        stack = frames.user_frames(self._outside)
        for frame in dict.fromkeys([*stack[::-1], *self._stack[::-1]]):
            for name, value in frames.variables(frame.f_locals):
                if (node := self._known(value)) is None:
                    continue
                # A helper's name for its argument, such as `x`, would hide what the caller wrote.
                if frame not in self._stack and name in frames.parameters(frame):
                    self._arguments.add((name, node))
                if (name, node) not in self._arguments:
                    self._names.setdefault(node, name)
        self._stack, self._here = stack, None

    def _known(self, value: Any) -> Node | None:
        if isinstance(value, numbers.Number):
            return self._builder.tidy(value.node) if isinstance(value, float) else None
        try:
            buffer = self._buffer(value) if is_array(value) else None
            return buffer.views.get(ArrayPlace.of(value)) if buffer else None
        except (InputError, RuntimeError):  # an array of another kind, such as a sparse one
            return None

    def _buffer(self, array: Any) -> TracedBuffer | None:
        _, start, length = allocation(array)
        # Another library may know only a part of the allocation.
        for address in itertools.chain(self._buffers.keys() & {start}, self._buffers):
            size, owner, buffer = self._buffers[address]
            if address <= start and start + length <= address + size and _still_owns(owner(), address):
                return buffer
        return None

    def _allocate(self, array: Any, place: ArrayPlace, node: Node) -> TracedBuffer:
        owner, start, length = allocation(array)
        self._buffers = {address: entry for address, entry in self._buffers.items() if entry[1]() is not None}
        self._buffers[start] = (length, weakref.ref(owner), buffer := TracedBuffer(self._builder, place, node))
        return buffer

    def _capture(self, array: Any) -> TracedBuffer:
        """Hold the whole allocation behind an array that was made without the inputs."""
        _, start, length = allocation(array)
        stack = frames.user_frames(self._outside)
        scopes = [*self.scopes, *(frame.f_locals for frame in stack[::-1]), *(frame.f_globals for frame in stack)]
        named = [*frames.named_arrays(scopes), ("table", array)]
        sharing = [(name, other) for name, other in named if _starts_at(other, start) and other.dtype == array.dtype]
        name, whole = next(
            (pair for pair in sharing if ArrayPlace.of(pair[1]).fills(start, length)), (sharing[0][0], None)
        )
        values = np.array(Tensor.of(array).storage if whole is None else Tensor.of(whole).array, order="C")
        place = ArrayPlace.dense(start, values.shape, values.dtype) if whole is None else ArrayPlace.of(whole)
        if (bits_of(values) == bits_of(values).flat[0]).all() and (name == "table" or values.size == 1):
            first = widen(values).flat[0]
            value = float(str(first)) if values.dtype == np.float32 else first.item()  # 0.1, as it was written
            return self._allocate(array, place, self._builder.tidy(call("broadcast_to", value, shape=place.shape)))
        name = unused(name, self._taken)
        self._taken.add(name)
        self._trace.held[name] = Tensor.of(values)
        return self._allocate(array, place, variable(name))


def _still_owns(owner: Any, address: int) -> bool:
    """A torch storage moves when it grows."""
    return owner is not None and (isinstance(owner, np.ndarray) or owner.data_ptr() == address)


def _starts_at(array: Any, address: int) -> bool:
    try:
        return allocation(array)[1] == address
    except RuntimeError:  # a sparse tensor has no storage
        return False
