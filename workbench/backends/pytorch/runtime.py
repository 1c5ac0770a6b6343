"""PyTorch on any device, with the case's strides and offsets."""

from __future__ import annotations

import importlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from workbench.backends.base import NO_SWITCHES, Backend, Refusal, Run, Switches
from workbench.backends.function import KernelCall, named_results
from workbench.backends.memory import Memory, check_shape
from workbench.backends.pytorch.formula import TorchFormula
from workbench.backends.pytorch.operators import NoOut, TorchOperator
from workbench.backends.tensors import is_alive, torch_arguments
from workbench.backends.write_back import with_its_own_writes
from workbench.case import Case, Tensor
from workbench.errors import InputError
from workbench.messages import tr
from workbench.python_file import load_function

_ROUTES: Switches = {"in_place": (None, True, False), "foreach": (None, True, False)}  # None: as the case has it
_EVENT_DEVICES = ("cuda", "npu")


def from_spec(text: str = "cpu", **options: Any) -> Backend:
    """From "cuda:1", "FILE.py:FUNCTION" or "cuda:1:FILE.py:FUNCTION"."""
    parts = text.split(":")
    if len(parts) > 1 and parts[-2].endswith(".py"):
        parts, options["function"] = parts[:-2], load_function(":".join(parts[-2:]))
    return PyTorch(options.pop("device", ":".join(parts).lower() or "cpu"), **options)


class PyTorch(Backend):
    """Runs the first that exists of: `function`, the case's operator, and the case's formula node by node."""

    def __init__(
        self, device: str = "cpu", *, function: Callable[..., Any] | None = None, switches: Switches = NO_SWITCHES
    ) -> None:
        try:
            if device.startswith("npu"):
                importlib.import_module("torch_npu")
            self.device = torch.ones(1, device=device).device
            torch.ones(1, device=self.device).cpu()
        except Exception as error:
            cause = re.split(r"\. |\n", str(error).strip())[0][:160]
            message = tr(
                "PyTorch cannot use the device {device!r} ({cause}); choose another", device=device, cause=cause
            )
            raise InputError(message) from error
        self.name = f"torch:{device}"
        self.function = function
        self._own = switches
        self._module = getattr(torch, self.device.type)
        self._device_name = self._module.get_device_name(self.device) if self.device.type in _EVENT_DEVICES else device
        tf32 = {"tf32": (False, True)} if self.device.type in _EVENT_DEVICES else {}
        narrow = {"narrow_sums": (False, True)} if self.device.type == "cuda" else {}
        self.switches = {**({} if function else _ROUTES), "contiguous": (False, True), **tf32, **narrow, **switches}

    def switches_for(self, case: Case) -> Switches:
        found = {key: values for key, values in self.switches.items() if key not in _ROUTES or key in self._own}
        if all(tensor.contiguous for tensor in case.tensors.values()):
            del found["contiguous"]
        try:
            operator = None if self.function else TorchOperator.of(case)
        except InputError:
            operator = None
        return {**(operator.switches() if operator else {}), **found}

    def run(self, case: Case, **switches: Any) -> Run:
        settings = self.settings(switches)
        if "tf32" in settings:
            self._allow_tf32(settings["tf32"])
        if "narrow_sums" in settings:
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = settings["narrow_sums"]
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = settings["narrow_sums"]
        run = self._observed(case, settings)
        if self.function is None or settings["contiguous"]:  # then the copy back is ours to make
            return run
        return with_its_own_writes(run, lambda dense: self._observed(dense, settings))

    def _observed(self, case: Case, settings: Mapping[str, Any]) -> Run:
        try:
            return self._first_that_runs(case, settings)
        except Exception as error:
            refusal = Refusal.of(case, error)
            return refusal if is_alive(self.device) else Run("crashed", case, refusal.message)

    def _first_that_runs(self, case: Case, settings: Mapping[str, Any]) -> Run:
        """Each attempt gets fresh memory, and the result records which one ran."""
        operator = None if self.function else TorchOperator.of(case)
        routed = not self.function and any(settings[key] is not None for key in _ROUTES)
        if operator is not None:
            try:
                with suppress(NoOut):
                    return self._run(case, operator, settings, out=True)
                return self._run(case, operator, settings)
            except Exception:  # an operator that merely has the same formula may not take these arguments
                if routed or operator.form is None or operator.form.named or not is_alive(self.device):
                    raise
        if routed:
            raise Refusal(tr("a formula has only one route; name a PyTorch operator to compare its routes"))
        return self._run(case, None, settings)

    def _run(self, case: Case, operator: TorchOperator | None, settings: Mapping[str, Any], out: bool = False) -> Run:
        memory = Memory(case)
        with torch_arguments(memory, self.device) as (inputs, outputs):
            with torch.no_grad(), self._timed() as seconds:
                if settings["contiguous"]:
                    inputs |= {name: inputs[name].contiguous() for name in case.tensors}
                results, called = self._compute(case, operator, inputs, outputs, settings, out)
            if settings["contiguous"]:
                results = {name: inputs[y.inplace] for name, y in case.outputs.items() if y.inplace} | results
            unstored = {name: Tensor.of(y).array.copy() for name, y in results.items() if y is not outputs[name]}
        for name, values in unstored.items():
            if self.function is None:  # another shape means that the operator is not the case's
                check_shape(name, values.shape, case.outputs[name].shape)
            memory.store(name, values)
        origin = {"library": f"PyTorch {torch.__version__}", "device": self._device_name, "call": called}
        return memory.finished(self, seconds[0], tr("ran {function}", function=called) + "\n", **origin)

    def _compute(
        self, case: Case, operator: TorchOperator | None, inputs: dict, outputs: dict, settings: Mapping, out: bool
    ) -> tuple[dict[str, Any], str]:
        if self.function is not None:
            call = KernelCall(self.function, case, inputs, outputs, {key: settings[key] for key in self._own})
            return call.results(call()), getattr(self.function, "__name__", tr("a function"))
        if operator is not None:
            return named_results(case, operator.run(inputs, outputs, settings, out)), operator.called
        results = TorchFormula(inputs, self.device).results(case)
        return {name: results[name].expand(y.shape) for name, y in outputs.items()}, tr("the formula, node by node")

    @contextmanager
    def _timed(self) -> Iterator[list[float]]:
        seconds: list[float] = []
        self._synchronize()
        if self.device.type in _EVENT_DEVICES:
            with self._module.device(self.device):
                start, end = (self._module.Event(enable_timing=True) for _ in range(2))
                start.record()
                yield seconds
                end.record()
            self._synchronize()
            seconds.append(start.elapsed_time(end) / 1000)
        else:
            began = time.perf_counter()
            yield seconds
            self._synchronize()
            seconds.append(time.perf_counter() - began)

    def _synchronize(self) -> None:
        if self.device.type in _EVENT_DEVICES:
            self._module.synchronize(self.device)
        else:
            self._module.synchronize()

    def _allow_tf32(self, allowed: bool) -> None:
        if self.device.type == "npu":
            self._module.matmul.allow_hf32 = self._module.conv.allow_hf32 = allowed
        else:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
