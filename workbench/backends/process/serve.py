"""The worker's side of `worker.py`: build the backend, then answer requests until the pipe closes."""

from __future__ import annotations

import ctypes
import dataclasses
import faulthandler
import os
import pickle
import resource
import traceback
from multiprocessing.connection import Connection
from typing import Any

from workbench.backends.base import Backend, Refusal
from workbench.case import Case
from workbench.errors import InputError
from workbench.messages import tr


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a sweep can crash a kernel hundreds of times
    pipe = Connection(descriptor)
    flush = ctypes.CDLL(None).fflush
    try:
        backend = pickle.loads(pipe.recv())()
    except InputError as error:
        return pipe.send(error)
    except Exception as error:
        return pipe.send(InputError(tr("the backend did not start: {cause}", cause=repr(error))))
    pipe.send((backend.name, backend.emulated, backend.keeps_layout, dict(backend.switches)))
    while True:
        answer = _answer(backend, *pipe.recv())
        flush(None)  # what C code printed belongs in this run's log
        pipe.send(answer)


def _answer(backend: Backend, request: str, case: Case, switches: dict[str, Any]) -> Any:
    if request == "close":
        return backend.close()
    if request == "switches_for":
        return dict(backend.switches_for(case))
    try:
        run = backend.run(case, **switches)
    except Exception as error:
        traceback.print_exc()
        run = Refusal.of(case, error)
    storages = {name: output.storage for name, output in run.case.outputs.items() if run.status == "ok"}
    return dataclasses.replace(run, case=None), storages, run.case.provenance  # type: ignore[arg-type]
