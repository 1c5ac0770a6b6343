"""Python files that the user names. This is the only place where a file is run."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.files import protect


def run_file(file: str | Path) -> dict[str, Any]:
    """The names that a file defines. It runs like a script, so it can import its neighbours."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"{file}: no such file; name a Python file")
    protect(path)
    if str(path.resolve().parent) not in sys.path:
        sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise InputError(f"{file}: raised {error!r} while loading; correct the file") from error


def load_function(target: str) -> Any:
    """What `FILE.py:NAME` names."""
    file, _, name = target.rpartition(":")
    if not Path(file).expanduser().is_file():
        raise InputError(f"{file or target}: no such file, or no function named; write FILE.py:FUNCTION")
    if name not in (names := run_file(file)):
        raise InputError(f"{file}: defines no {name!r}; write FILE.py:FUNCTION")
    return names[name]
