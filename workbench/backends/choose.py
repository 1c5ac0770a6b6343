"""From what a user names, in Python or on the command line, to a backend."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from workbench.backends.base import Backend
from workbench.backends.function import FunctionBackend
from workbench.errors import InputError
from workbench.files import files_named, protect
from workbench.messages import listed, tr
from workbench.python_file import load_function


@dataclass(frozen=True)
class BackendKind:
    usage: str
    builder: str  # in this package; called with the text after the colon, if there is any, and the options
    isolated: bool = True
    extra: str = ""  # the optional dependencies that it needs

    def build(self, argument: str, options: dict[str, Any]) -> Backend:
        module, _, name = self.builder.rpartition(".")
        try:
            builder = getattr(importlib.import_module(f"workbench.backends.{module}"), name)
        except ModuleNotFoundError as error:
            message = tr(
                "{module} is not installed; pip install {packages}",
                module=error.name,
                packages=self.extra or error.name,
            )
            raise InputError(message) from error
        return builder(*filter(None, [argument]), **options)


def from_file(target: str, **options: Any) -> Backend:
    found = load_function(target)
    if not isinstance(found, Backend) and not callable(found):
        raise InputError(tr("{target}: is neither a function nor a backend; name one", target=target))
    return backend(found, **options)


KINDS = {
    "emulator": BackendKind("emulator[:FORMULA]", "emulator.Emulator", isolated=False),
    "python": BackendKind("python:FILE.py:FUNCTION", "choose.from_file"),
    "torch": BackendKind("torch[:DEVICE][:FILE.py:FUNCTION]", "pytorch.runtime.from_spec", extra="torch"),
    "triton": BackendKind("triton:FILE.py:FUNCTION", "triton.interpreter.from_file", False, "torch triton"),
    "onnx": BackendKind("onnx[:PROVIDER]", "onnx.runtime.OnnxRuntime", extra="onnx onnxruntime"),
    "aclnn": BackendKind("aclnn[:VENDOR_FOLDER|:built-in]", "aclnn.Aclnn"),
    "command": BackendKind("command:PROGRAM [ARGUMENT ...]", "process.command.Command"),
    "ttk": BackendKind("ttk:FOLDER", "ttk_replay.TtkReplay", isolated=False),
}
USAGE = ", ".join(kind.usage for kind in KINDS.values())


def backend(spec: Backend | Callable[..., Any] | str, **options: Any) -> Backend:
    """A backend from itself, from a plain function, or from text such as "torch:cuda" (see `KINDS`).

    `timeout` is a worker process's limit for one run, in seconds. `isolate=True` gives a plain function or the
    emulator a worker too. Other options go to the backend's class.
    """
    isolate = options.pop("isolate", None)
    timeout = options.pop("timeout", None)
    build: Callable[[], Backend]
    if isinstance(spec, Backend):
        if options:
            message = tr(
                "{backend} is already built, so it cannot take {names}", backend=spec.name, names=listed(options)
            )
            raise InputError(message)
        build = lambda: spec  # noqa: E731
        isolated = False
    elif callable(spec):
        build = functools.partial(FunctionBackend, spec, **options)
        isolated = False
    else:
        name, _, argument = str(spec).strip().partition(":")
        kind = KINDS.get(name.lower())
        if kind is None:
            raise InputError(tr("unknown backend {spec!r}; use one of {usage}", spec=str(spec)[:60], usage=USAGE))
        if not argument.strip() and kind.usage.startswith(f"{name.lower()}:"):
            raise InputError(tr("the backend {name} needs more; write {usage}", name=name, usage=kind.usage))
        protect(*files_named(argument))
        build = functools.partial(kind.build, argument.strip(), options)
        isolated = kind.isolated
    if not (isolated if isolate is None else isolate):
        return build()
    from workbench.backends.process.worker import TIMEOUT, Worker

    return Worker(build, timeout=TIMEOUT if timeout is None else timeout)


def opened(spec: Backend | Callable[..., Any] | str) -> AbstractContextManager[Backend]:
    """A context for a backend, which closes it only if it was built here."""
    return nullcontext(spec) if isinstance(spec, Backend) else backend(spec)
