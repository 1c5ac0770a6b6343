"""From what a user names, in Python or on the command line, to a backend."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from workbench.backends.base import Backend
from workbench.backends.function import Function
from workbench.errors import InputError
from workbench.files import files_named, protect
from workbench.python_file import load_function


@dataclass(frozen=True)
class Kind:
    usage: str
    builder: str  # in this package; called with the text after the colon, if there is any, and the options
    isolated: bool = True
    extra: str = ""  # the optional dependencies that it needs

    def build(self, argument: str, options: dict[str, Any]) -> Backend:
        module, _, name = self.builder.rpartition(".")
        try:
            builder = getattr(importlib.import_module(f"workbench.backends.{module}"), name)
        except ModuleNotFoundError as error:
            raise InputError(f"{error.name} is not installed; pip install {self.extra or error.name}") from error
        return builder(*filter(None, [argument]), **options)


def from_file(target: str, **options: Any) -> Backend:
    found = load_function(target)
    if not isinstance(found, Backend) and not callable(found):
        raise InputError(f"{target}: is neither a function nor a backend; name one")
    return backend(found, **options)


KINDS = {
    "emulator": Kind("emulator[:FORMULA]", "emulator.Emulator", isolated=False),
    "python": Kind("python:FILE.py:FUNCTION", "choose.from_file"),
    "torch": Kind("torch[:DEVICE][:FILE.py:FUNCTION]", "pytorch.from_spec", extra="torch"),
    "onnx": Kind("onnx[:PROVIDER]", "onnx_runtime.OnnxRuntime", extra="onnx onnxruntime"),
    "aclnn": Kind("aclnn[:VENDOR_FOLDER|:built-in]", "aclnn.Aclnn"),
    "command": Kind("command:PROGRAM [ARGUMENT ...]", "command.Command"),
    "ttk": Kind("ttk:FOLDER", "ttk_replay.TtkReplay", isolated=False),
}
USAGE = ", ".join(kind.usage for kind in KINDS.values())


def backend(spec: Backend | Callable[..., Any] | str, **options: Any) -> Backend:
    """A backend from itself, from a plain function, or from text such as "torch:cuda" (see `KINDS`).

    `timeout` is a worker process's limit for one run, in seconds. `isolate=True` gives a plain function or the
    emulator a worker too. Other options go to the backend's class.
    """
    isolate, timeout = options.pop("isolate", None), options.pop("timeout", None)
    build: Callable[[], Backend]
    if isinstance(spec, Backend):
        if options:
            raise InputError(f"{spec.name} is already built, so it cannot take {', '.join(options)}")
        build, isolated = (lambda: spec), False
    elif callable(spec):
        build, isolated = functools.partial(Function, spec, **options), False
    else:
        name, _, argument = str(spec).strip().partition(":")
        kind = KINDS.get(name.lower())
        if kind is None:
            raise InputError(f"unknown backend {str(spec)[:60]!r}; use one of {USAGE}")
        if not argument.strip() and kind.usage.startswith(f"{name.lower()}:"):
            raise InputError(f"the backend {name} needs more; write {kind.usage}")
        protect(*files_named(argument))
        build, isolated = functools.partial(kind.build, argument.strip(), options), kind.isolated
    if not (isolated if isolate is None else isolate):
        return build()
    from workbench.backends.worker import TIMEOUT, Worker

    return Worker(build, timeout=TIMEOUT if timeout is None else timeout)


def opened(spec: Backend | Callable[..., Any] | str) -> AbstractContextManager[Backend]:
    """A context for a backend, which closes it only if it was built here."""
    return nullcontext(spec) if isinstance(spec, Backend) else backend(spec)
