"""Results are written whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import InputError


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
        raise InputError(f"{target}: cannot be written ({error.strerror}); choose another path") from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        elif scratch.exists():
            scratch.unlink()


def write_text(target: str | Path, text: str) -> Path:
    with atomic(target) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return Path(target)
