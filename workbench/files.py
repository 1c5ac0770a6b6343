"""Paths: finding the files that a user names, and writing results whole and never over an input."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import InputError
from workbench.messages import tr

# No result has such a name, so a file that does is part of some dump.
_DUMP_FILES = (".json", ".bin", ".npy", ".npz", ".pt", ".pth", ".safetensors", ".xlsx", ".xlsm", "/mapping.csv")
_inputs: set[str] = set()  # every file that this process has been given to read


def protect(*paths: str | Path) -> None:
    """Record inputs, so that no result replaces them."""
    _inputs.update(map(os.path.abspath, paths))


def refuse_if_input(target: str | Path) -> None:
    """Files are compared and not their names, so a link or another spelling of the path makes no difference."""
    if not os.path.isfile(target):
        return
    was_read = any(os.path.isfile(path) and os.path.samefile(path, target) for path in list(_inputs))
    if was_read or os.path.realpath(target).lower().endswith(_DUMP_FILES):
        message = tr(
            "{target}: is an input or part of a dump, which is never overwritten; choose another name", target=target
        )
        raise InputError(message)


def leading_file(text: str) -> str | None:
    """The file's name at the start of such as `a.bin:float16`, `all.npz#x` or `kernel.py:run`. It may hold colons."""
    ends = [len(text), *(mark.start() for mark in reversed(list(re.finditer("[:#]", text))))]
    return next((text[:end] for end in ends if os.path.exists(os.path.expanduser(text[:end]))), None)


def files_named(value: object) -> list[str]:
    """Every file that some options mention, such as in `w=weights.npy:float16` or `torch:cpu:kernel.py:run`."""
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return [file for part in parts for file in files_named(part)]
    if not isinstance(value, str | Path):
        return []
    text = str(value)
    starts = [0, *(mark.end() for mark in re.finditer("[:= ]", text))]
    found = (leading_file(piece) for start in starts for piece in (text[start:], text[start:].partition(" ")[0]))
    return [path for path in map(os.path.expanduser, filter(None, found)) if os.path.isfile(path)]


@contextmanager
def atomic(target: str | Path) -> Iterator[Path]:
    """Yield a scratch path, to be made a file or a folder, that becomes `target` if the block succeeds.

    An existing file is replaced. A folder that holds anything is never replaced.
    """
    target = Path(target)
    scratch = target.parent / f".{uuid.uuid4().hex[:12]}{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        os.replace(scratch, target)
    except OSError as error:
        message = tr("{target}: cannot be written ({cause}); choose another path", target=target, cause=error.strerror)
        raise InputError(message) from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        elif scratch.exists():
            scratch.unlink()


def write_text(target: str | Path, text: str) -> Path:
    refuse_if_input(target)
    with atomic(target) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return Path(target)


def folders_under(
    root: Path, on_error: Callable[[OSError], None] | None
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`: remove a name from the subfolders to skip it. Links are followed, but no folder comes twice."""
    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=on_error, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            subfolders.clear()
        else:
            seen.add(real)
            yield Path(folder), subfolders, names
