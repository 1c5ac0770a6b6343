"""TTK's golden plugins as reference functions. A plugin is code, so only a file that the user names is run."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Tensor
from workbench.compare.standards import standard_named
from workbench.errors import InputError
from workbench.messages import tr
from workbench.python_file import run_file
from workbench.readers.formats.ttk.row import Slot, TtkRow

_run_once = functools.cache(lambda path, modified: run_file(path))


def _declared(path: Path, row: TtkRow) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The golden of the row's operator, and its standards by dtype."""
    if not path.is_file():
        raise InputError(tr("{path}: is not a file; name the plugin's golden.py", path=path))
    names = _run_once(path, path.stat().st_mtime_ns)
    spec = names.get((names.get("__spec__") or {}).get(row.op, ""))
    golden = getattr(spec, "golden", None) or names.get(names.get("__golden__", {}).get(row.mode, {}).get(row.op, ""))
    if isinstance(golden, str):
        module, _, name = golden.rpartition(".")
        golden = getattr(importlib.import_module(module), name)
    if not callable(golden):
        message = tr(
            "{path}: declares no {mode} golden for {op}; add it to __golden__ or __spec__",
            path=path,
            mode=row.mode,
            op=row.op,
        )
        raise InputError(message)
    return golden, getattr(spec, "tolerance", None) or {}


def _call(function: Callable[..., Any], positional: list[Any], keywords: dict[str, Any]) -> Any:
    """With only the keywords that the function takes."""
    if inspect.isclass(function):
        return _call(_call(function, [], keywords), positional, keywords)
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a built-in, which gets no keywords
        return function(*positional)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    filled = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(positional)]
    wanted = {key: value for key, value in keywords.items() if key not in filled and (takes_all or key in parameters)}
    return function(*positional, **wanted)


def _to_torch(value: Any) -> Any:
    import torch

    if isinstance(value, list):
        return [_to_torch(member) for member in value]
    if not isinstance(value, np.ndarray) or not hasattr(torch, value.dtype.name):
        return value
    raw = torch.from_numpy(np.array(value, order="C").reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, value.dtype.name)).reshape(value.shape)


@dataclass(frozen=True)
class _Reference:
    """Takes the case's inputs as keywords, and passes them on as TTK would."""

    path: Path
    row: TtkRow

    def __call__(self, **inputs: Any) -> Any:
        row = self.row
        golden = _declared(self.path, self.row)[0]
        keywords = {key: inputs.get(key, value) for key, value in row.attributes.items()}
        keywords = {key: list(value) if isinstance(value, tuple) else value for key, value in keywords.items()}
        tensors = [inputs.get(f"x{number}") for number in range(len(row.inputs))]
        if row.mode == "kernel":
            return _call(golden, tensors, keywords | self._described())
        if row.mode == "e2e":
            return _call(golden, _to_torch(tensors), keywords)
        return _call(golden, self._c_parameters(golden, inputs, keywords), keywords | {"testcase_name": row.name})

    def _described(self) -> dict[str, Any]:
        def each(slots: list[Slot], field: str) -> list[Any]:
            values = [[getattr(spec, field) for spec in slot.members] for slot in slots]
            return [value if slot.is_list else next(iter(value), None) for slot, value in zip(slots, values)]

        columns = {"dtypes": "dtype", "formats": "layout", "ori_formats": "order", "ori_shapes": "shape"}
        sides = {"input": self.row.inputs, "output": self.row.outputs}
        described = {
            f"{side}_{key}": each(slots, field) for side, slots in sides.items() for key, field in columns.items()
        }
        return described | {"testcase_name": self.row.name}

    def _c_parameters(self, golden: Callable[..., Any], inputs: dict[str, Any], keywords: dict[str, Any]) -> list[Any]:
        """Every C parameter in order. The table does not give that order, so the golden's own names do."""
        row = self.row

        def values(slot: Slot, given: Any) -> Any:
            given = given if isinstance(given, list) else [given] * len(slot.members)
            arrays = [np.full(spec.shape, value, spec.dtype) for spec, value in zip(slot.members, given)]
            return _to_torch(arrays if slot.is_list else next(iter(arrays), None))

        tensors = [_to_torch(inputs.get(n)) if n[0] == "x" else values(row.outputs[int(n[1:])], 1) for n in row.order]
        scalars = {name: values(slot, inputs[name]) for name, slot in row.scalars.items()}
        unnamed = [value for name, value in scalars.items() if name not in keywords]
        reads = sum(name[0] == "x" for name in row.order)
        pending = tensors[:reads] + unnamed + tensors[reads:]
        ordered = []
        for name, parameter in inspect.signature(golden).parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                ordered += pending
            elif parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and (name in keywords or pending):
                ordered.append(scalars.get(name, keywords[name]) if name in keywords else pending.pop(0))
        return ordered


def with_plugin(case: Case, row: TtkRow, path: Path) -> Case:
    """The case with the plugin as its reference, as its standard, and as its golden where none was dumped."""
    tolerance = dict(_declared(path, row)[1].get(next(iter(case.outputs.values())).dtype.name, {}))
    if "standard" in tolerance and tolerance["standard"] != "cross_check":
        case = case.replace(standard={"name": standard_named(tolerance.pop("standard"))} | tolerance)
    case = case.replace(reference=_Reference(path, row))
    if not case.has_run or "scalars" in case.lost or any(out.golden is not None for out in case.outputs.values()):
        return case
    given = {
        name: np.array(value.array) if isinstance(value, Tensor) else value.value for name, value in case.inputs.items()
    }
    try:
        results = _Reference(path, row)(**case.grouped(given))
    except Exception as error:
        message = tr("{path}: the golden raised {error}; check it on this case", path=path, error=repr(error))
        raise InputError(message) from error
    results = results if isinstance(results, list | tuple) else [results]
    flat = [member for result in results for member in (result if isinstance(result, list | tuple) else [result])]
    goldens = {
        name: replace(output, golden=Tensor.of(result).array.reshape(output.shape))
        for (name, output), result in zip(case.outputs.items(), flat)
        if result is not None
    }
    return case.replace(outputs=case.outputs | goldens)
