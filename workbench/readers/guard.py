"""The boundary around every parser, and the limits past which a file is refused."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import InputError, blaming

MAX_TABLE_BYTES = 64 << 20
MAX_TABLE_ROWS = 200_000
MAX_TABLE_COLUMNS = 1_000
MAX_CELL_LENGTH = 100_000
MAX_FOLDERS = 200_000
MAX_JSON_BYTES = 512 << 20
MAX_INFLATED_BYTES = 2 << 30  # of one compressed tensor
MAX_DRAWN_BYTES = 2 << 30  # of the storages made for one table row
_NOT_DUMPS = (".", "~$", "__pycache__", "__MACOSX")


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Turn whatever a damaged file makes a parser raise into one line that names the file.

    The libraries underneath (zip, pickle, XML, protobuf) each raise an open set of errors.
    """
    with blaming(where):
        try:
            yield
        except (InputError, OSError):
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:120]
            raise InputError(f"is damaged or not in the expected format ({cause}); write it again") from error


def read_json(path: Path) -> Any:
    if not path.is_file() or path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"is not a file of at most {MAX_JSON_BYTES >> 20} MiB; dump fewer steps or operators")
    return json.loads(path.read_bytes())


def walk(
    root: Path, depth: int | None = None, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in natural order. Hidden names and links back to a folder are skipped."""
    seen = set()
    for folder, below, files in os.walk(root, onerror=on_error, followlinks=True):
        real, here = os.path.realpath(folder), Path(folder)
        fresh = real not in seen and (depth is None or len(here.parts) - len(root.parts) <= depth)
        seen.add(real)
        below[:] = sorted((name for name in below if fresh and not name.startswith(_NOT_DUMPS)), key=natural)
        if fresh:
            yield here, sorted((name for name in files if not name.startswith(_NOT_DUMPS)), key=natural)


def natural(name: str) -> list[Any]:
    """A sort key under which step2 comes before step10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", name))]
