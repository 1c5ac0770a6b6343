"""Runs Triton's launches in its interpreter, whether or not the kernels were defined under TRITON_INTERPRET."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, TensorHandle

from workbench.backends.base import Backend, Refusal
from workbench.backends.function import FunctionBackend
from workbench.backends.triton.arithmetic import corrections, numpy_dtype, with_library_functions
from workbench.backends.triton.logic import WithTensorLogic, logic
from workbench.backends.triton.watch import Watch, chosen_watch
from workbench.case import Tensor
from workbench.messages import clauses, labelled, later, tr
from workbench.python_file import load_function
from workbench.trace.pytorch.on_the_cpu import OnTheCpu

_ONE_CONFIGURATION = later("{kernel} ran in only one of its {count} configurations, and a device may choose another")


@contextlib.contextmanager
def triton_interpreter() -> Iterator[None]:
    """Inside, Triton kernels run on the CPU, with a device's rounding and with every address checked.

    An autotuned kernel runs in its first configuration. Tensors that are made for a device are made on the CPU.
    A launch that writes outside a storage raises RuntimeError. One that reads there, or whose programs race, warns.
    """
    tune = triton.runtime.Autotuner.run

    def run(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        if warmup:
            return
        watch = chosen_watch() or Watch()
        _launch(watch, kernel.fn, grid, arguments, keywords)
        if watch is not chosen_watch():  # no backend is there to put these in its run
            _report(watch, kernel.fn.__name__)

    def run_tuned(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        if (watch := chosen_watch()) and len(tuner.configs) > 1:
            watch.caveats[tr(_ONE_CONFIGURATION, kernel=tuner.base_fn.__name__, count=len(tuner.configs))] = None
        return tune(tuner, *arguments, **keywords)

    with (
        patch.object(triton.runtime.JITFunction, "run", run),
        patch.object(InterpretedFunction, "run", run),
        patch.object(triton.runtime.Autotuner, "_bench", lambda *_, **__: [0.0]),
        patch.object(triton.runtime.Autotuner, "run", run_tuned),
        OnTheCpu(copies=False),
    ):
        yield


def _report(watch: Watch, kernel: str) -> None:
    if watch.overruns:
        raise RuntimeError(labelled(kernel, clauses(*watch.overruns)))
    for hazard in watch.hazards:
        warnings.warn(hazard, RuntimeWarning, stacklevel=1)


def from_file(target: str, **options: Any) -> Backend:
    return FunctionBackend(load_function(target), interpret=True, **options)


@functools.lru_cache(maxsize=256)
def _rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    rewriter = InterpretedFunction(function).rewriter
    rewriter.ast_transformer = WithTensorLogic()
    return rewriter.rewrite_ast()


def _launch(watch: Watch, function: Callable[..., Any], grid: Any, arguments: tuple, keywords: dict) -> None:
    signature = inspect.signature(function)
    bound = signature.bind(*arguments, **{key: value for key, value in keywords.items() if key in signature.parameters})
    bound.apply_defaults()
    grid = (*(grid(bound.arguments) if callable(grid) else grid), 1, 1)[:3]
    with contextlib.ExitStack() as stack:
        prepared: set[Any] = set()

        def call(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
            return prepare(kernel.fn)(*arguments, **keywords)

        def prepare(function: Callable[..., Any]) -> Callable[..., Any]:
            if function.__module__ not in prepared:
                prepared.add(function.__module__)
                stack.enter_context(with_library_functions(function.__globals__, watch))
            return _rewritten(function)

        stack.enter_context(warnings.catch_warnings(action="ignore", category=RuntimeWarning))  # a device gives none
        stack.enter_context(triton.knobs.runtime.scope())
        triton.knobs.runtime.interpret = True
        # It patches the modules of the language that it finds among a function's globals.
        stack.callback(interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore)
        for kind in (triton.runtime.JITFunction, InterpretedFunction):
            stack.enter_context(patch.object(kind, "__call__", call))
            stack.enter_context(patch.object(kind, "__get__", _as_method, create=True))
        for owner, name, replacement in (*corrections(watch), *_memory_operations(watch)):
            stack.enter_context(patch.object(owner, name, replacement))
        stack.enter_context(patch.object(interpreter.interpreter_semantic, "logic", logic, create=True))
        given = {
            name: value if "constexpr" in str(signature.parameters[name].annotation) else _converted(watch, name, value)
            for name, value in bound.arguments.items()
        }
        body = prepare(function)
        interpreter.interpreter_builder.set_grid_dim(*grid)
        for number, program in enumerate(itertools.product(*map(range, grid))):
            watch.start_program(number, math.prod(grid))
            interpreter.interpreter_builder.set_grid_idx(*program)
            body(**given)
    watch.end_launch()


def _as_method(kernel: Any, tensor: Any, _: Any = None) -> Any:
    """For calls such as `x.sum()`."""
    return kernel if tensor is None else functools.partial(kernel, tensor)


def _converted(watch: Watch, name: str, value: Any) -> Any:
    if isinstance(value, float):  # a device gets it as a float32; the interpreter would give it the data's dtype
        return tl.tensor(TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
    if isinstance(value, tuple):
        return tuple(_converted(watch, name, member) for member in value)
    converted = interpreter._implicit_cvt(value)
    if hasattr(value, "data_ptr") or hasattr(value, "block_shape"):
        tensor = value if hasattr(value, "untyped_storage") else value.base
        if tensor.device.type != "cpu":
            raise Refusal(tr("the interpreter needs {name} on the CPU", name=name))
        getattr(converted.handle, "base", converted.handle).data[0] = watch.pointer(name, Tensor.of(tensor.detach()))
    return converted


def _memory_operations(watch: Watch) -> Iterator[tuple[Any, str, Any]]:
    builder = interpreter.InterpreterBuilder
    modify, swap = builder.create_atomic_rmw, builder.create_atomic_cas

    def spread(pointers: Any, handle: Any, dtype: Any) -> np.ndarray:
        return np.broadcast_to(0 if handle is None else handle.data, pointers.data.shape).astype(dtype)

    def load(_: Any, pointers: Any, mask: Any, other: Any, *__: Any) -> Any:
        dtype = pointers.get_element_ty()
        padding = spread(pointers, other, numpy_dtype(dtype))
        return TensorHandle(watch.load(pointers.data, spread(pointers, mask, bool), padding), dtype)

    def store(_: Any, pointers: Any, values: Any, mask: Any, *__: Any) -> None:
        data = spread(pointers, values, numpy_dtype(pointers.get_element_ty()))
        watch.store(pointers.data, spread(pointers, mask, bool), data)

    def atomic(self: Any, operation: Any, pointers: Any, values: Any, mask: Any, *more: Any) -> Any:
        real = watch.store(pointers.data, spread(pointers, mask, bool), values.data, atomic=True)
        allowed = TensorHandle(real > 0, tl.int1)
        return modify(self, operation, TensorHandle(real, pointers.dtype), values, allowed, *more)

    def compare_and_swap(self: Any, pointers: Any, old: Any, new: Any, *more: Any) -> Any:
        real = watch.store(pointers.data, np.ones(pointers.data.shape, bool), new.data, atomic=True)
        return swap(self, TensorHandle(real, pointers.dtype), old, new, *more) if real.all() else old

    yield builder, "create_masked_load", load
    yield builder, "create_masked_store", store
    yield builder, "create_atomic_rmw", atomic
    yield builder, "create_atomic_cas", compare_and_swap
