"""Python files that the user names. This is the only place where a file is run."""

from __future__ import annotations

import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.files import protect
from workbench.messages import tr


def run_file(file: str | Path) -> dict[str, Any]:
    """The names that a file defines. It runs like a script, so it can import its neighbours."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(tr("{file}: no such file; name a Python file", file=file))
    protect(path)
    if str(path.resolve().parent) not in sys.path:
        sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        message = tr("{file}: raised {error} while loading; correct the file", file=file, error=repr(error))
        raise InputError(message) from error


def load_function(target: str) -> Any:
    """What `FILE.py:NAME` names."""
    file, _, name = target.rpartition(":")
    if not Path(file).expanduser().is_file():
        raise InputError(tr("{file}: no such file, or no function named; write FILE.py:FUNCTION", file=file or target))
    if name not in (names := run_file(file)):
        raise InputError(tr("{file}: defines no {name!r}; write FILE.py:FUNCTION", file=file, name=name))
    return names[name]


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The parameters of a user's function. Empty for a compiled function that has no signature."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}
