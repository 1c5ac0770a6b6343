"""One call of an aclnn operator: both phases, timed, with everything freed afterwards."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.aclnn.arguments import AclnnArguments
from workbench.backends.aclnn.codes import TIMEOUTS
from workbench.backends.aclnn.header import plain
from workbench.backends.aclnn.matching import describe, match
from workbench.backends.aclnn.packages import AclnnOperator, Packages, cann_version, find_home
from workbench.backends.aclnn.runtime import AclError, Buffer, Runtime
from workbench.backends.base import Backend, Refusal, Run
from workbench.backends.forms import forms, names_operator_of
from workbench.backends.memory import Guarded, Memory
from workbench.case import Case
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.catalogue.call import Argument
from workbench.messages import tr


class Aclnn(Backend):
    """`package` is a vendor package's folder or name, or "built-in"; by default, whichever CANN would choose."""

    def __init__(self, package: str | Path | None = None, *, device: int = 0) -> None:
        home = find_home()
        self.packages = Packages(home, package)
        self.runtime = Runtime(home, device)
        self._version = cann_version(home)
        self.name = "aclnn" if package is None else f"aclnn:{package}"

    def close(self) -> None:
        self.runtime.close()

    def run(self, case: Case, **switches: Any) -> Run:
        self.settings(switches)
        try:
            operator, arguments = self._choose(case)
            with ExitStack() as owner:
                return self._call(owner, case, operator, arguments)
        except (Refusal, InputError) as error:
            return Refusal.of(case, error)

    def _choose(self, case: Case) -> tuple[AclnnOperator, list[Argument]]:
        """The operator that the case names if that is installed, and otherwise one with the same formula."""
        known = list(forms(case, "aclnn"))
        names = [form.entry.name for form in known]
        if case.op and not any(form.named for form in known):
            own = plain(case.op) in map(plain, names)
            if own or not catalogue.entries(case.op) or names_operator_of(case, "aclnn"):
                names = [case.op]
        refusals = []
        for name in names:
            try:
                operator = self.packages.find(name)
                return operator, match(operator.signature, case)
            except Refusal as refusal:
                refusals.append(refusal)
        raise next(iter(refusals), Refusal(tr('no aclnn operator is known for this case; name one as its "op"')))

    def _call(self, owner: ExitStack, case: Case, operator: AclnnOperator, arguments: list[Argument]) -> Run:
        runtime = self.runtime
        signature = operator.signature
        memory = Memory(case)
        made = AclnnArguments(runtime, owner, memory, signature.name, max(map(len, arguments), default=1))
        values = [made.passed(parameter, argument) for parameter, argument in zip(signature.parameters, arguments)]
        start, end = (runtime.acquire(owner, "aclrtCreateEvent", "aclrtDestroyEvent") for _ in range(2))
        size = ctypes.c_uint64()
        executor = ctypes.c_void_p()
        milliseconds = ctypes.c_float()
        code = operator.plan(*values, ctypes.byref(size), ctypes.byref(executor))
        runtime.check(f"{signature.name}GetWorkspaceSize", code)
        workspace = ctypes.c_void_p()
        if size.value:
            # Random, with a fixed seed, so that a kernel which expects zeros fails in the same way each time.
            noise = Guarded(np.random.default_rng(0).integers(0, 256, size.value, np.uint8))
            memory.blocks[noise] = tr("the workspace")
            made.buffers[noise] = Buffer(runtime, owner, noise)
            workspace.value = made.buffers[noise].address
        runtime.call("aclrtRecordEvent", start, runtime.stream)
        try:
            code = operator.launch(workspace, size, executor, runtime.stream)  # which frees the executor
            runtime.check(signature.name, code)
            runtime.call("aclrtRecordEvent", end, runtime.stream)
        finally:
            fault = self._synchronize(case)  # even after a failure: nothing may be freed while work is queued
        if fault is not None:
            return fault
        runtime.call("aclrtEventElapsedTime", ctypes.byref(milliseconds), start, end)
        for buffer in made.buffers.values():
            buffer.read_back()
        origin = {"package": operator.package, "library": str(operator.library), "device": runtime.chip} | self._version
        log = tr("ran {function} from {library}", function=signature.name, library=operator.library) + "\n"
        return memory.finished(self, milliseconds.value / 1000, log, call=describe(signature, arguments), **origin)

    def _synchronize(self, case: Case) -> Run | None:
        try:
            self.runtime.call("aclrtSynchronizeStream", self.runtime.stream)
        except AclError as error:
            return Run("timed out" if error.code in TIMEOUTS else "crashed", case, str(error))
        return None
