"""The user's own code on the stack: its lines, and its names for arrays."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from workbench.formula.listing import SourceLine
from workbench.trace.places import is_array

_LIBRARIES = {"torch", "numpy", "scipy", "ml_dtypes", "workbench", "_pytest", "pluggy"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class StandIn:
    """What a NumPy function holds in place of an array."""

    __slots__ = ("array",)
    array: Any


def variables(scope: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(name, value.array if isinstance(value, StandIn) else value) for name, value in list(scope.items())]


def is_users(module: Mapping[str, Any], code: CodeType) -> bool:
    package = str(module.get("__name__")).partition(".")[0]
    standard = package in sys.stdlib_module_names and code.co_filename.startswith((_STANDARD_LIBRARY, "<frozen"))
    return package not in _LIBRARIES and not standard


def user_frames(outside: FrameType | None) -> list[FrameType]:
    """The innermost first, up to the frame that started the recording."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not outside:
        if is_users(frame.f_globals, frame.f_code):
            frames.append(frame)
        frame = frame.f_back
    return frames


def line_of(frame: FrameType) -> SourceLine:
    file, number = frame.f_code.co_filename, frame.f_lineno
    lines = linecache.getlines(file, frame.f_globals)
    first, last = _statements("".join(lines)).get(number, (number, number))
    return SourceLine(file, number, "".join(lines[first - 1 : last]).rstrip())


@functools.lru_cache(maxsize=32)
def _statements(source: str) -> dict[int, tuple[int, int]]:
    """For each line of a statement without a body, the statement's first and last lines."""
    try:
        parts = ast.walk(ast.parse(source))
    except SyntaxError:  # a notebook's cell, or a file that has changed
        return {}
    simple = [part for part in parts if isinstance(part, ast.stmt) and not {"body", "cases"} & set(part._fields)]
    spans = [(part.lineno, part.end_lineno or part.lineno) for part in simple]
    return {number: (first, last) for first, last in spans for number in range(first, last + 1)}


def named_arrays(scopes: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The arrays in these variables, and the weights of the modules among them."""
    for scope in scopes:
        for name, value in variables(scope):
            if is_array(value):
                yield name, value
            elif hasattr(type(value), "named_buffers"):
                prefix = "" if name == "self" else name
                yield from (*value.named_parameters(prefix), *value.named_buffers(prefix))
            elif name == "self":
                yield from named_arrays([getattr(value, "__dict__", {})])


def parameters(frame: FrameType) -> tuple[str, ...]:
    return frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
