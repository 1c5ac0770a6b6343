"""Cases spread over processes, so that a worker's death costs one case."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from contextlib import closing, contextmanager
from typing import Any

from workbench.campaign.outcome import Outcome, failure
from workbench.errors import InputError
from workbench.messages import language, set_language, tr
from workbench.readers import CaseEntry

Work = Callable[[CaseEntry], Outcome]
Pending = Sequence[tuple[int, CaseEntry]]
Finished = Generator[tuple[int, Outcome], None, None]
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def running(work: Work, pending: Pending, executor: Executor | None, jobs: int | None) -> closing[Finished]:
    """Each case's number and outcome as it finishes. Leaving the block stops whatever has not."""
    return closing(_in_processes(work, pending, jobs) if executor is None else _on_executor(work, pending, executor))


def _outcome(future: Future[Outcome], entry: CaseEntry) -> Outcome:
    if (error := future.exception()) is None:
        return future.result()
    return failure(
        entry, tr("its worker was lost ({cause}), perhaps for lack of memory; run it alone", cause=type(error).__name__)
    )


def _in_language(name: str, work: Work, entry: CaseEntry) -> Outcome:
    """A cluster's workers do not inherit this process's environment."""
    if name != language():
        set_language(name)
    return work(entry)


def _on_executor(work: Work, pending: Pending, executor: Executor) -> Finished:
    futures = {executor.submit(_in_language, language(), work, entry): (number, entry) for number, entry in pending}
    try:
        for future in as_completed(futures):
            yield futures[future][0], _outcome(future, futures[future][1])
    finally:
        for future in futures:
            future.cancel()


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end this worker when the parent has gone, even if it was killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _in_processes(work: Work, pending: Pending, jobs: int | None) -> Finished:
    """A pool fails all its tasks when one worker dies, so each worker is a pool of its own with one task at a time.

    loky's workers start clean without importing the caller's script, so no `__main__` guard is needed.
    """
    import loky

    queue = deque(pending)
    pools = []
    busy: dict[Future[Outcome], tuple[Any, int, CaseEntry]] = {}

    def start(pool: Any) -> None:
        if pool is None:
            pool = loky.ProcessPoolExecutor(1, env=_ONE_THREAD, initializer=_follow, initargs=(os.getpid(),))
            pools.append(pool)
        try:
            busy[pool.submit(work, queue[0][1])] = pool, *queue[0]
            queue.popleft()
        except loky.BrokenProcessPool:
            start(None)

    try:
        for _ in range(min(jobs or loky.cpu_count(), len(queue))):
            start(None)
        while busy:
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                pool, number, entry = busy.pop(future)
                if queue:
                    start(pool)
                yield number, _outcome(future, entry)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """The Dask cluster at an address. Its workers need the workbench, and the dump under the same path."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(tr('--scheduler needs Dask; pip install "dask[distributed]"')) from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            tr("{address}: no Dask scheduler answers there; start one, or correct the address", address=address)
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(
                tr("{address}: the cluster has no workers; start some with `dask worker {address}`", address=address)
            )
        yield client.get_executor(pure=False)
