"""The boundary around every parser, and the limits past which a file is refused."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import InputError, blaming
from workbench.files import folders_under
from workbench.messages import tr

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
        except MemoryError as error:  # a damaged header can ask for any amount
            raise InputError(tr("does not fit in memory; save it uncompressed, or use a larger machine")) from error
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:120]
            message = tr("is damaged or not in the expected format ({cause}); write it again", cause=cause)
            raise InputError(message) from error


def read_json(path: Path) -> Any:
    if not path.is_file() or path.stat().st_size > MAX_JSON_BYTES:
        message = tr("is not a file of at most {limit} MiB; dump fewer steps or operators", limit=MAX_JSON_BYTES >> 20)
        raise InputError(message)
    return json.loads(path.read_bytes())


def dump_folders(
    root: Path, depth: int | None = None, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in natural order. Hidden names are skipped."""
    for folder, subfolders, names in folders_under(root, on_error):
        subfolders[:] = _visible(subfolders)
        if len(folder.parts) - len(root.parts) == depth:
            subfolders.clear()
        yield folder, _visible(names)


def _visible(names: list[str]) -> list[str]:
    return sorted((name for name in names if not name.startswith(_NOT_DUMPS)), key=natural)


def natural(name: str) -> list[Any]:
    """A sort key under which step2 comes before step10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", name))]
