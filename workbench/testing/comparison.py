"""The two arrays that a failed assertion compared, and the cases that they make."""

from __future__ import annotations

import contextlib
import hashlib
import numbers
import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Case, Tensor
from workbench.case.dtypes import widen
from workbench.errors import InputError
from workbench.messages import later, tr
from workbench.trace.places import is_array

# By package and function, the names of the two arguments.
_ASSERTIONS = {
    ("torch", "assert_close"): ("actual", "expected"),
    ("numpy", "assert_allclose"): ("actual", "desired"),
    ("numpy", "assert_array_equal"): ("actual", "desired"),
    ("numpy", "assert_array_almost_equal"): ("actual", "desired"),
}
_REFERENCE_WORDS = ("ref", "expect", "golden", "want", "baseline", "desired", "truth")
# What a comparison may check beside the values, with the options that turn the check on.
_CHECKS = {
    later("dtype"): ("check_dtype", "strict"),
    later("device"): ("check_device",),
    later("stride"): ("check_stride",),
}
_DIFFERENCE = later("the two sides differ in {what}: {first} and {second}")


class FailedComparison(NamedTuple):
    first: Any
    second: Any
    frames: list[FrameType]  # from the test to the assertion
    options: Mapping[str, Any]  # the assertion's own, such as `equal_nan`
    # Given a result and what it should be, a case with the formula that computed the latter.
    recovered: Callable[[Any, Any, list[FrameType]], Case | None] = lambda *_: None

    @property
    def of_tensors(self) -> bool:
        return any(hasattr(second, "untyped_storage") for _, second in _pairs(self.first, self.second))

    @property
    def arrays(self) -> list[tuple[Any, Any]]:
        """The pairs whose values can be compared."""
        return [
            (a, b) for a, b in _pairs(self.first, self.second) if is_array(a) and is_array(b) and a.shape == b.shape
        ]

    def other_cause(self) -> str:
        """Why it may fail whatever its tolerances are. Empty if only the values of its arrays differ."""
        causes = (self._other_cause(*pair) for pair in _pairs(self.first, self.second))
        return next(filter(None, causes), "")

    def _other_cause(self, first: Any, second: Any) -> str:
        if not (is_array(first) and is_array(second)):
            plain = all(each is None or isinstance(each, numbers.Number | str) for each in (first, second))
            if plain and first == second:
                return ""
            return tr("it also compares {first} with {second}", first=_sketch(first), second=_sketch(second))
        checked = [what for what, options in _CHECKS.items() if any(map(self.options.get, options))]
        for what in (later("shape"), *checked):
            a, b = (_attribute(each, what) for each in (first, second))
            if a != b:
                return tr(_DIFFERENCE, what=tr(what), first=a, second=b)
        a, b = (widen(Tensor.of(each).array) for each in (first, second))
        if not self.options.get("equal_nan") and (np.isnan(a) & np.isnan(b)).any():
            return tr("both sides hold a NaN, which this comparison takes for a difference")
        if (np.isfinite(a) != np.isfinite(b)).any():
            return tr("one side is not finite where the other is")
        return ""

    def cases(self, name: str) -> Iterator[Case]:
        """One for each pair of arrays. Either may be the reference, since tests write them in both orders."""
        for first, second in self.arrays:
            orders = [(first, second), (second, first)]
            if self._is_named_as_reference(first) != self._is_named_as_reference(second):
                orders = [order for order in orders if self._is_named_as_reference(order[1])]
            recovered = next(filter(None, (self.recovered(*order, self.frames) for order in orders)), None)
            actual, expected = orders[0]
            yield (recovered or _by_golden(actual, expected)).replace(name=name)

    def _is_named_as_reference(self, array: Any) -> bool:
        names = [name for name, value in self.frames[0].f_locals.items() if value is array]
        return any(word in name.lower() for name in names for word in _REFERENCE_WORDS)


def _by_golden(actual: Any, expected: Any) -> Case:
    """On copies, since a second run of the test may write the same memory."""
    tensor = Tensor.of(actual)
    return Case(None, {}, replace(tensor, storage=tensor.storage.copy()), golden=Tensor.of(expected).array.copy())


def fingerprint(array: Any) -> bytes:
    return hashlib.sha256(Tensor.of(array).array.tobytes()).digest()


def fingerprints_in(frame: FrameType) -> set[bytes]:
    """Of its arrays. pytest keeps the operands of a failed `assert` among the variables."""
    found = set()
    for value in filter(is_array, frame.f_locals.values()):
        with contextlib.suppress(InputError, RuntimeError):  # such as a complex or a sparse tensor
            found.add(fingerprint(value))
    return found


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """With their lines, the outermost first, and without pytest's own."""
    frames = traceback.walk_tb(error.__traceback__)
    return [pair for pair in frames if _package(pair[0]) not in ("_pytest", "pluggy", "workbench", "unittest")]


def comparison_behind(error: AssertionError) -> FailedComparison | None:
    """For the assertions that take the arrays as arguments, which the traceback still holds."""
    frames = [frame for frame, _ in frames_of(error)]
    for depth, frame in enumerate(frames):
        if names := _ASSERTIONS.get((_package(frame), frame.f_code.co_name)):
            options = {"equal_nan": True, **frame.f_locals}  # those without this option let NaN equal NaN
            return FailedComparison(options[names[0]], options[names[1]], frames[:depth], options)
    return None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _pairs(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """Members by key or by place. Two containers whose members do not match are then a pair themselves."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        members = [(value, second[key]) for key, value in first.items() if key in second]
    elif isinstance(first, list | tuple) and isinstance(second, list | tuple):
        members = list(zip(first, second))
    else:
        yield first, second
        return
    for pair in members:
        yield from _pairs(*pair)
    if not len(members) == len(first) == len(second):
        yield first, second


def _attribute(array: Any, what: str) -> Any:
    value = getattr(array, what, None)
    value = value() if callable(value) else value
    return tuple(value) if isinstance(value, tuple) else value


def _sketch(value: Any) -> str:
    if isinstance(value, Mapping):
        return tr("the keys {keys}", keys=list(value))
    if isinstance(value, list | tuple):
        return tr("a sequence of length {count}", count=len(value))
    return tr("an array") if is_array(value) else reprlib.repr(value)
