"""A plain Python function as a backend."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.backends.base import NO_SWITCHES, Backend, Refusal, Run, Switches
from workbench.backends.memory import Memory
from workbench.backends.triton.watch import Watch, chosen_watch, watched_by
from workbench.backends.write_back import with_its_own_writes
from workbench.case import Case, Tensor
from workbench.messages import later, listed, tr
from workbench.python_file import parameters_of
from workbench.trace.reference import libraries_for

_HOST = ("numpy", "cpu")
_LOST = later(
    "{error}. This process can no longer use the device; the backend torch:DEVICE:FILE.py:FUNCTION survives such faults"
)
_INTERPRETED = later(
    "Triton's interpreter runs one program at a time in full precision, so it hides TF32 and some races"
)


class FunctionBackend(Backend):
    """Calls `kernel` with the inputs and the switches as keywords. An exception is a refusal.

    A parameter `out` gets the output view (a list for a tensor list, a tuple for several outputs), and a parameter
    named after an output gets that one. Otherwise the kernel returns its results, or changes an input in place.

    The kernel gets NumPy arrays or torch tensors, whichever it was written for, on the device of the case.
    With `interpret`, Triton kernels run in the interpreter even where there is a device for them.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        *,
        switches: Switches = NO_SWITCHES,
        name: str | None = None,
        emulated: bool = False,
        interpret: bool = False,
    ) -> None:
        self.kernel = kernel
        self.switches = switches
        self.emulated = emulated
        self.name = name or str(getattr(kernel, "__name__", type(kernel).__name__))
        self._place = ""  # where its arguments were in the first call that worked
        self._interpret = interpret
        self._lost_device = False  # after which every call fails, whatever the kernel does

    def run(self, case: Case, **switches: Any) -> Run:
        settings = self.settings(switches)
        watch = chosen_watch() or Watch()
        looks_for_lines = watch.closely and "triton" in sys.modules
        interpreted = self._interpret or looks_for_lines or not case.device and _triton_has_no_device()
        with _interpreter() if interpreted else contextlib.nullcontext():
            places = self._places(case, interpreted)
            run = self._first_that_runs(case, settings, watch, places)
            return with_its_own_writes(run, lambda dense: self._first_that_runs(dense, settings, Watch(), places))

    def _places(self, case: Case, interpreted: bool) -> list[str]:
        """Where the kernel's arguments may have to be, the likeliest first: "numpy", or a PyTorch device."""
        if self._place:
            return ["cpu" if interpreted and self._place != "numpy" else self._place]
        places = ["cpu" if library == "torch" else library for library in libraries_for(self.kernel, case)]
        if interpreted or "cpu" not in places:
            return places
        # A kernel that also runs on the CPU must be tested where its example was.
        return [case.device] if case.device else [*places, *_accelerators()]

    def _first_that_runs(self, case: Case, settings: Mapping[str, Any], watch: Watch, places: list[str]) -> Run:
        refusals = []
        for place in places:
            run = self._run(case, settings, place, watch)
            if run.status != "refused" or watch.arguments:
                self._place = self._place or place
                return run
            refusals.append(run)
        return refusals[0]

    def _run(self, case: Case, settings: Mapping[str, Any], place: str, watch: Watch) -> Run:
        memory = Memory(case)
        try:
            with watched_by(watch), _arguments(memory, place) as (inputs, outputs), np.errstate(all="ignore"):
                call = KernelCall(self.kernel, case, inputs, outputs, settings)
                start = time.perf_counter()
                returned = call.results(call())
                results = {name: Tensor.of(values).array for name, values in returned.items()}
                seconds = time.perf_counter() - start
            for name, values in results.items():
                memory.store(name, values)
        except Exception as error:
            if place not in _HOST and not self._lost_device and not _is_alive(place):
                self._lost_device = True
                return Run("crashed", case, tr(_LOST, error=Refusal.of(case, error).message))
            if watch.stopped:
                return Run(watch.stopped[0], case, watch.stopped[1], interpreted=True)
            return Refusal.of(case, error)
        if not watch.arguments:
            return memory.finished(self, seconds, **({} if place in _HOST else {"device": place}))
        run = memory.finished(self, device=tr("Triton's interpreter, on the CPU"))
        return dataclasses.replace(
            run,
            overruns=(*run.overruns, *watch.overruns),
            interpreted=True,
            caveats=(tr(_INTERPRETED), *watch.caveats),
            hazards=tuple(watch.hazards),
        )


@contextlib.contextmanager
def _arguments(memory: Memory, place: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    if place == "numpy":
        yield memory.arguments(), memory.views()
        return
    from workbench.backends.tensors import known_contents, torch_arguments

    with torch_arguments(memory, place) as arguments, known_contents(memory):
        yield arguments


def _is_alive(device: str) -> bool:
    from workbench.backends.tensors import is_alive

    return is_alive(device)


def _interpreter() -> contextlib.AbstractContextManager:
    from workbench.backends.triton.interpreter import triton_interpreter

    return triton_interpreter()


def _accelerators() -> list[str]:
    accelerator = getattr(sys.modules["torch"], "accelerator", None)
    return [accelerator.current_accelerator().type] if accelerator and accelerator.is_available() else []


def _triton_has_no_device() -> bool:
    if "triton" not in sys.modules or "torch" not in sys.modules:
        return False
    return os.environ.get("TRITON_INTERPRET") == "1" or not _accelerators()


class KernelCall:
    """One call of a user's function, on NumPy views or on any other kind."""

    def __init__(
        self, kernel: Callable[..., Any], case: Case, inputs: dict, outputs: dict, settings: Mapping[str, Any]
    ) -> None:
        self.kernel = kernel
        self.case = case
        parameters = parameters_of(kernel)
        grouped = case.grouped(outputs)
        self.keywords = case.grouped(inputs)
        places = sum(parameter.kind == parameter.POSITIONAL_ONLY for parameter in parameters.values())
        self.positional = [self.keywords.pop(name) for name in list(self.keywords)[:places]]
        given = {name: view for name, view in grouped.items() if name in parameters and name not in self.keywords}
        if "out" in parameters and "out" not in self.keywords | given:
            given = {"out": tuple(grouped.values()) if len(grouped) > 1 else next(iter(grouped.values()))}
        self.writes = bool(given)
        self.keywords |= given | dict(settings)

    def __call__(self) -> Any:
        return self.kernel(*self.positional, **self.keywords)

    def results(self, returned: Any) -> dict[str, Any]:
        """What is still to be stored, by output name."""
        return {} if self.writes else named_results(self.case, returned)


def named_results(case: Case, returned: Any) -> dict[str, Any]:
    """A returned array, list, tuple or mapping, by output name. In-place outputs may be left out."""
    fresh = [name for name, output in case.outputs.items() if output.inplace is None]
    if isinstance(returned, Mapping):
        results: dict[str, Any] = {}
        for key, value in returned.items():
            results |= dict(zip(case.lists[key], value)) if key in case.lists else {key: value}
        if not set(fresh) <= results.keys() <= case.outputs.keys():
            message = tr(
                "the kernel returned {names} but the outputs are {outputs}",
                names=listed(results),
                outputs=listed(case.outputs),
            )
            raise Refusal(message)
        return results
    if returned is None and fresh:
        raise Refusal(tr("the kernel returned nothing; return the result, or take a parameter `out` and write into it"))
    if len(case.outputs) == 1 and isinstance(returned, list) and not any(hasattr(row, "dtype") for row in returned):
        returned = np.array(returned)
    values = _flattened(returned)
    if len(values) not in (len(case.outputs), len(fresh)):
        message = tr(
            "the kernel returned {count} results but the outputs are {outputs}",
            count=len(values),
            outputs=listed(case.outputs),
        )
        raise Refusal(message)
    return dict(zip(fresh if len(values) == len(fresh) else case.outputs, values))


def _flattened(value: Any) -> list:
    if isinstance(value, list | tuple):
        return [leaf for member in value for leaf in _flattened(member)]
    return [] if value is None else [value]
