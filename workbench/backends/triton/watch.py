"""What a Triton kernel does, line by line. Every load and store goes through here, so no address can harm the process.

Each pointer argument gets an address range of its own, far from the others. An address therefore names its argument.
"""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from workbench.backends.memory import GUARD_BYTE
from workbench.backends.triton.sharing import SharedStorage
from workbench.case import Tensor
from workbench.case.dtypes import kind_of
from workbench.compare.distance import same_bits
from workbench.messages import later, tr

_RANGE_BITS = 44
_FIRST_RANGE = 16  # real addresses lie below it
_WILD_BYTES = 2 << 20  # a device maps memory in pages of this size, so an access further out is a fault there
_MOST_STEPS = 60_000
Kind = Literal["stray read", "stray write", "two writers", "unwritten", "unread", "padding", "not finite", "rounding"]
_READS_OUTSIDE = later("{file}:{line} reads outside the storage of {name}, which may be a fault on a device")
_RACES = later("{file}:{line} shares elements of {name} with another program, so on a device they may race")
_MAY_LOCK = later(
    "{file}:{line} shares elements of {name} with another program; whether atomics order them is not tested"
)


class Event(NamedTuple):
    """Something unusual that a line does. It need not be a fault."""

    kind: Kind
    file: str
    line: int
    subject: str  # an argument, or a dtype


@dataclass
class PointerArgument:
    name: str
    tensor: Tensor  # it shares the kernel's memory
    address: int  # of the storage
    read: np.ndarray  # these two are shared by every argument with this storage, in all launches
    writer: np.ndarray  # the last program that wrote each element; 0 for none
    in_view: np.ndarray
    lanes: dict[Kind, Counter[tuple[str, int]]] = field(default_factory=dict)  # loaded and stored, by line

    def count(self, kind: Kind, lanes: int) -> None:
        self.lanes.setdefault(kind, Counter())[_kernel_line()] += lanes

    def busiest_line(self, kind: Kind) -> tuple[str, int]:
        return self.lanes[kind].most_common(1)[0][0]

    def missed(self, kind: Kind) -> np.ndarray:
        """The elements of its storage that lie in its view, and were never read or never written."""
        return self.in_view & (~self.read if kind == "unread" else self.writer == 0)


class Watch:
    """With `noting`, it counts events. With `altered`, that one event turns out otherwise, to show what it affects."""

    def __init__(self, *, noting: bool = False, altered: Event | None = None, padding: float = np.nan) -> None:
        self.events: Counter[Event] = Counter()  # the earliest first
        self.arguments: list[PointerArgument] = []
        self.overruns: dict[str, None] = {}
        self.hazards: dict[str, None] = {}  # these two become the run's
        self.caveats: dict[str, None] = {}
        self.stopped: tuple[Literal["refused", "crashed"], str] | None = None
        self.closely = noting or altered is not None
        self.skips_nan = altered is not None and altered.kind == "padding" and bool(np.isnan(padding))
        self._altered = altered
        self._padding = padding
        self._steps = 0
        self._program = 0
        self._first_program = 0  # of this launch
        self._steps_at_launch = 0
        self._storages: dict[tuple[int, int], SharedStorage] = {}  # of this launch
        self._shared: dict[str, tuple[str, int]] = {}  # by argument, the first line to meet another program
        self._has_atomics = False

    def pointer(self, name: str, tensor: Tensor) -> int:
        address = tensor.storage.ctypes.data
        same = [each for each in self.arguments if (each.address, each.read.size) == (address, tensor.storage.size)]
        in_view = np.zeros(tensor.storage.size, bool)
        tensor.over(in_view)[...] = True
        read, writer = (same[0].read, same[0].writer) if same else (np.zeros_like(in_view), np.zeros(in_view.size, int))
        self.arguments.append(PointerArgument(name, tensor, address, read, writer, in_view))
        middle = (2 * (_FIRST_RANGE + len(self.arguments)) - 1) << (_RANGE_BITS - 1)
        return middle + tensor.offset * tensor.dtype.itemsize

    def start_program(self, number: int, programs: int) -> None:
        self._program += 1
        if number == 0:
            self._first_program = self._program
            self._steps_at_launch = self._steps
            self._storages, self._shared, self._has_atomics = {}, {}, False
        elif number == 1 and (self._steps - self._steps_at_launch) * programs > _MOST_STEPS:
            self._stop_as_too_long()

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            self._stop_as_too_long()

    def _stop_as_too_long(self) -> NoReturn:
        self._stop("refused", tr("it takes over {limit:,} steps in Triton's interpreter", limit=_MOST_STEPS))

    def _stop(self, status: Literal["refused", "crashed"], why: str) -> NoReturn:
        self.stopped = status, why
        raise RuntimeError(why)

    def note(self, kind: Kind, subject: str, where: np.ndarray, place: tuple[str, int] | None = None) -> bool:
        """Returns whether to alter this event."""
        if not self.closely or not where.any():
            return False
        event = Event(kind, *(place or _kernel_line()), subject)
        self.events[event] += int(where.sum())
        return event == self._altered

    def _use(self, argument: PointerArgument, offsets: np.ndarray, changed: np.ndarray | None = None) -> None:
        """A plain load, or a store that changes some of the lanes."""
        key = argument.address, argument.read.size
        if key not in self._storages:
            self._storages[key] = SharedStorage(argument.read.size)
        storage = self._storages[key]
        elements = offsets // argument.tensor.dtype.itemsize
        if (
            storage.load(elements, self._program)
            if changed is None
            else storage.store(elements, changed, self._program)
        ):
            self._shared.setdefault(argument.name, _kernel_line())

    def _reached(self, addresses: np.ndarray, mask: np.ndarray, dtype: np.dtype) -> Iterator[tuple]:
        """For each argument: its lanes, their elements in its storage, those inside that, and those inside its view."""
        self.step()
        ranges = (addresses >> np.uint64(_RANGE_BITS)).astype(np.int64) - _FIRST_RANGE
        for number in np.unique(ranges[mask]):
            lanes = mask & (ranges == number)
            offsets = (addresses[lanes] % np.uint64(1 << _RANGE_BITS)).astype(np.int64) - (1 << _RANGE_BITS - 1)
            if number < 0 and addresses[lanes].any():
                self._stop("refused", tr("it takes addresses from a table, which cannot be checked"))
            argument = self.arguments[number] if 0 <= number < len(self.arguments) else None
            if not argument or max(-offsets.min(), offsets.max() - argument.tensor.storage.nbytes) > _WILD_BYTES:
                file, line = _kernel_line()
                self._stop("crashed", tr("{file}:{line} uses an address far outside its tensor", file=file, line=line))
            inside = (offsets >= 0) & (offsets <= argument.tensor.storage.nbytes - dtype.itemsize)
            elements = offsets // argument.tensor.dtype.itemsize
            in_view = inside.copy()
            in_view[inside] = argument.in_view[elements[inside]]
            yield argument, lanes, offsets, inside, in_view

    def load(self, addresses: np.ndarray, mask: np.ndarray, other: np.ndarray) -> np.ndarray:
        result = np.array(other)
        for argument, lanes, offsets, inside, in_view in self._reached(addresses, mask, result.dtype):
            values = np.full(offsets.size * result.itemsize, GUARD_BYTE, np.uint8).view(result.dtype)
            values[inside] = _at_any_byte(argument, result.dtype)[offsets[inside]]
            self._use(argument, offsets[inside])
            if not inside.all():
                file, line = _kernel_line()
                self.hazards[tr(_READS_OUTSIDE, file=file, line=line, name=argument.name)] = None
            if self.note("stray read", argument.name, ~in_view):
                values[~in_view] = _other_than(values[~in_view])
            result[lanes] = values
            if self.closely:
                argument.read[_elements(argument, offsets[inside], result.dtype)] = True
                argument.count("unread", int(in_view.sum()))
        if kind_of(result.dtype) == "float" and self.note("padding", "", ~mask):
            result[~mask] = self._padding
        return result

    def store(self, addresses: np.ndarray, mask: np.ndarray, data: np.ndarray, *, atomic: bool = False) -> np.ndarray:
        """Returns the real addresses, and 0 where nothing may be written. An atomic writes there itself."""
        real = np.zeros_like(addresses)
        self._has_atomics |= atomic
        for argument, lanes, offsets, inside, in_view in self._reached(addresses, mask, data.dtype):
            memory = _at_any_byte(argument, data.dtype)
            if self.note("stray write", argument.name, ~in_view):
                inside = in_view
            elif not inside.all():
                self.overruns[tr("wrote outside the storage of {name}", name=argument.name)] = None
            real[lanes] = np.where(inside, offsets + argument.address, 0)
            offsets, values = offsets[inside], data[lanes][inside]
            if self.closely:
                writers = argument.writer[offsets // argument.tensor.dtype.itemsize]
                argument.writer[_elements(argument, offsets, data.dtype)] = self._program
                argument.count("unwritten", offsets.size)
                clash = (writers >= self._first_program) & (writers != self._program)
                if not atomic and self.note("two writers", argument.name, clash & (memory[offsets] != values)):
                    offsets, values = offsets[~clash], values[~clash]
            if not atomic:
                self._use(argument, offsets, changed=~same_bits(memory[offsets], values))
                memory[offsets] = values
        return real

    def end_launch(self) -> None:
        # Atomics may be a lock, or a count of the programs that have finished.
        notes, template = (self.caveats, _MAY_LOCK) if self._has_atomics else (self.hazards, _RACES)
        for name, (file, line) in self._shared.items():
            notes[tr(template, file=file, line=line, name=name)] = None
        for argument in self.arguments:
            stores = "unwritten" in argument.lanes
            if stores and Event("unwritten", *argument.busiest_line("unwritten"), argument.name) == self._altered:
                missed = argument.missed("unwritten")
                argument.tensor.storage[missed] = _other_than(argument.tensor.storage[missed])

    def finish(self) -> None:
        for argument in self.arguments:
            for kind in argument.lanes:
                self.note(kind, argument.name, argument.missed(kind), argument.busiest_line(kind))


_CHOSEN: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def watched_by(watch: Watch) -> Iterator[Watch]:
    """The run inside uses this watch."""
    token = _CHOSEN.set(watch)
    try:
        yield watch
    finally:
        _CHOSEN.reset(token)


def chosen_watch() -> Watch | None:
    return _CHOSEN.get()


def _kernel_line() -> tuple[str, int]:
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").partition(".")[0] in ("triton", "workbench"):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _at_any_byte(argument: PointerArgument, dtype: np.dtype) -> np.ndarray:
    """The storage, indexed by byte, since a kernel may cast its pointer to another type."""
    raw = argument.tensor.storage.view(np.uint8)
    return np.ndarray(max(raw.size - dtype.itemsize + 1, 0), dtype, raw, strides=(1,))


def _elements(argument: PointerArgument, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    size = argument.tensor.dtype.itemsize
    return (offsets[:, None] + np.arange(0, dtype.itemsize, size)) // size


def _other_than(values: np.ndarray) -> np.ndarray:
    """1, or 0 where they are 1 already."""
    return (values != 1).astype(values.dtype)
