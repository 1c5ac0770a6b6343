"""The two arrays that a failed assertion compared, and the cases that they make."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from workbench.case import Case, Tensor
from workbench.trace.places import is_array

# By package and function, the names of the two arguments.
_ASSERTIONS = {
    ("torch", "assert_close"): ("actual", "expected"),
    ("numpy", "assert_allclose"): ("actual", "desired"),
    ("numpy", "assert_array_equal"): ("actual", "desired"),
    ("numpy", "assert_array_almost_equal"): ("actual", "desired"),
}
_REFERENCE_WORDS = ("ref", "expect", "golden", "want", "baseline", "desired", "truth")


class FailedComparison(NamedTuple):
    first: Any
    second: Any
    frames: list[FrameType]  # from the test to the assertion
    # Given a result and what it should be, a case with the formula that computed the latter.
    recovered: Callable[[Any, Any, list[FrameType]], Case | None] = lambda *_: None

    @property
    def of_tensors(self) -> bool:
        return any(hasattr(each, "untyped_storage") for each in _arrays(self.second))

    def cases(self, name: str) -> Iterator[Case]:
        """One for each pair of arrays. Either may be the reference, since tests write them in both orders."""
        for first, second in zip(_arrays(self.first), _arrays(self.second)):
            if first.shape != second.shape:
                continue
            orders = [(first, second), (second, first)]
            if self._is_named_as_reference(first) != self._is_named_as_reference(second):
                orders = [order for order in orders if self._is_named_as_reference(order[1])]
            recovered = next(filter(None, (self.recovered(*order, self.frames) for order in orders)), None)
            actual, expected = orders[0]
            yield (recovered or Case(None, {}, Tensor.of(actual), golden=expected)).replace(name=name)

    def _is_named_as_reference(self, array: Any) -> bool:
        names = [name for name, value in self.frames[0].f_locals.items() if value is array]
        return any(word in name.lower() for name in names for word in _REFERENCE_WORDS)


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """With their lines, the outermost first, and without pytest's own."""
    frames = traceback.walk_tb(error.__traceback__)
    return [pair for pair in frames if _package(pair[0]) not in ("_pytest", "pluggy", "workbench", "unittest")]


def comparison_behind(error: AssertionError) -> FailedComparison | None:
    """For the assertions that take the arrays as arguments, which the traceback still holds."""
    frames = [frame for frame, _ in frames_of(error)]
    for depth, frame in enumerate(frames):
        if names := _ASSERTIONS.get((_package(frame), frame.f_code.co_name)):
            return FailedComparison(frame.f_locals[names[0]], frame.f_locals[names[1]], frames[:depth])
    return None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _arrays(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [array for member in value for array in _arrays(member)]
    return [value] if is_array(value) else []
