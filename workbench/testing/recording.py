"""Record a whole test, and recover from it the formula and the inputs of the tensor that it expected."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest.mock import patch

import numpy as np

from workbench.case import Case, Tensor
from workbench.errors import InputError
from workbench.formula.listing import Listing
from workbench.formula.tree import Node, rebuild, variable, walk
from workbench.testing.comparison import FailedComparison, comparison_behind, frames_of
from workbench.trace.agreement import gives
from workbench.trace.frames import named_arrays
from workbench.trace.record import Trace, Untraceable, unused
from workbench.trace.recorder import Recorder

PREDICATES = ("allclose", "equal", "array_equal")  # of PyTorch or NumPy; they compare two arrays and give a bool
_MOST_REFUSALS = 100


class TestRecorder(Recorder):
    """The kernel runs in the recording too. A step of it that has no formula must not stop the recording."""

    def __init__(self) -> None:
        super().__init__(outputs=["y"])
        self._refusals = 0
        self._last_false: tuple[Any, Any, dict[str, Any], FrameType, int] | None = None

    def refuse(self, reason: str) -> Untraceable:
        self._refusals += 1
        return super().refuse(reason) if self._refusals > _MOST_REFUSALS else Untraceable(reason)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name in ("allclose", "array_equal"):
                stack.enter_context(patch.object(np, name, self._noting(getattr(np, name))))
            if torch := sys.modules.get("torch"):
                from workbench.trace.pytorch.modes import recording

                for owner in (torch, torch.Tensor):
                    for name in ("allclose", "equal"):
                        stack.enter_context(patch.object(owner, name, self._noting(getattr(owner, name))))
                stack.enter_context(recording(self))
            yield

    def _noting(self, predicate: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **keywords: Any) -> Any:
            caller = sys._getframe(1)
            if not (holds := predicate(*arguments, **keywords)) and len(arguments) > 1:
                self._last_false = arguments[0], arguments[1], keywords, caller, caller.f_lineno
            return holds

        return noted

    def comparison_behind(self, error: AssertionError) -> FailedComparison | None:
        frames = frames_of(error)
        found = comparison_behind(error)
        if found is None and self._last_false and self._last_false[3] is frames[-1][0]:
            first, second, options, _, line = self._last_false
            if line >= frames[-1][1] - 1:
                found = FailedComparison(first, second, [frame for frame, _ in frames], options)
        return found and found._replace(recovered=self._case_for)

    def _case_for(self, actual: Any, expected: Any, frames: list[FrameType]) -> Case | None:
        """None unless the formula gives the expected tensor again: a kernel may have changed an input unseen."""
        with contextlib.suppress(Untraceable, InputError):
            trace = self.trace({"y": expected})
            for inputs in (self._test_inputs(trace, frames), {}):
                case = _case_of(trace, inputs, actual, expected)
                tree = case.trace.listing.program["y"]
                if tree.args and case.inputs and gives(case, tree, Tensor.of(expected).array):
                    return case
        return None

    def _test_inputs(self, trace: Trace, frames: list[FrameType]) -> dict[Node, tuple[str, Any]]:
        """The test's variables that come from no other, as `x = torch.randn(8).half() * 3` does."""
        used = set(walk(trace.listing.program["y"]))
        scopes = [*(frame.f_locals for frame in frames), *(frame.f_globals for frame in frames)]
        named: dict[Node, tuple[str, Any]] = {}
        # A cast between floats leaves the tree as it is, and the kernel saw the narrowest.
        for name, array in sorted(named_arrays(scopes), key=lambda pair: pair[1].itemsize):
            if (node := self._known(array)) in used and name.replace(".", "_").isidentifier():
                named.setdefault(node, (name, array))

        def is_first(node: Node) -> bool:
            below = set(walk(node)) - {node}
            return below.isdisjoint(named) and sum(each.op == "variable" for each in below) < 2

        return {node: entry for node, entry in named.items() if is_first(node)}


def _case_of(trace: Trace, inputs: dict[Node, tuple[str, Any]], actual: Any, expected: Any) -> Case:
    """The trace, cut off at these inputs. The tensors that it still holds are inputs too."""
    tensors: dict[str, Tensor] = {}
    renamed: dict[Node, Node] = {}
    held = {variable(name): (name, tensor) for name, tensor in trace.held.items()}

    def cut(old: Node, new: Node) -> Node:
        if entry := inputs.get(old) or held.get(old):
            name = unused(entry[0], {"y", *tensors})
            tensors[name] = Tensor.of(entry[1])
            new = variable(name)
        renamed[old] = new
        return new

    listing = trace.listing
    tree = rebuild(listing.program["y"], cut)
    nodes = set(walk(tree))
    tensors = {name: tensor for name, tensor in tensors.items() if variable(name) in nodes}

    def kept(table: dict) -> dict:
        return {renamed[old]: value for old, value in table.items() if renamed.get(old) in nodes and renamed[old].args}

    names = {node: name for node, name in kept(listing.names).items() if name not in tensors}
    listing = Listing({"y": tree}, names, kept(listing.lines), kept(listing.rounded))
    return Case(None, tensors, Tensor.of(actual), golden=expected, trace=Trace(listing, {}, trace.steps))
