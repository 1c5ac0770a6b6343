"""Work through a tensor's blocks on several threads; NumPy releases the interpreter while it computes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_BLOCKS_PER_TASK = 8
_MOST_THREADS = 4


def in_parallel(function: Callable[..., Any], arguments: Iterator[tuple], *, threads: bool = True) -> Iterator[Any]:
    """Results in order. The first is worked out alone, and with it any whole tensor that the blocks share."""

    def task(batch: list[tuple]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(itertools.starmap(function, batch))

    # Once glibc has freed one large array, it stops handing each block's temporaries back to the system.
    # Faulting those pages in again would take three times as long as the arithmetic.
    np.empty(24 << 20, np.uint8)
    yield from itertools.starmap(function, itertools.islice(arguments, 1 if threads else None))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for results in pool.map(task, iter(lambda: list(itertools.islice(arguments, _BLOCKS_PER_TASK)), [])):
            yield from results
