"""The memory that one run may read and write: a private copy of each whole storage."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.backends.base import Backend, Refusal, Run
from workbench.case import Case, Scalar, Shape, Tensor
from workbench.case.dtypes import bits_of, widen
from workbench.formula.convert import convert

_MEANING = ("framework", "opset")  # provenance that says what the operator's name means


def prefilled(case: Case) -> Case:
    """The case just before a run: no results, and zeros wherever an output's old contents are not given."""
    outputs = {}
    for name, output in case.outputs.items():
        before = np.zeros(output.storage_size, output.dtype) if output.before is None else output.before
        outputs[name] = dataclasses.replace(output, storage=None, before=before)
    return case.replace(outputs=outputs, path=None, lost=tuple(what for what in case.lost if what != "before"))


def as_run(case: Case, storages: Mapping[str, np.ndarray], backend: Backend, /, **provenance: str) -> Case:
    """The case with new results. Where the old ones came from no longer applies."""
    kept = {key: value for key, value in case.provenance.items() if key in _MEANING}
    provenance = {"backend": backend.name} | provenance | kept
    return prefilled(case).with_results(storages, emulated=backend.emulated, provenance=provenance)


def number(scalar: Scalar) -> Any:
    """A scalar as plain Python, with the value that its dtype holds."""
    if scalar.value is None or isinstance(scalar.value, str | tuple):
        return scalar.value
    return convert(scalar.value, scalar.dtype).item()


def holds(dtype: np.dtype, value: Any) -> bool:
    """Whether passing a number in this dtype leaves it as it is. If not, the error would be ours, not the kernel's."""
    return bool(value != value or widen(convert(value, dtype)).tolist() == np.array(value, object).tolist())


def check_shape(name: str, shape: Shape, wanted: Shape) -> None:
    """Axes of length 1 may come and go, as in a formula."""
    if [n for n in shape if n != 1] != [n for n in wanted if n != 1]:
        raise Refusal(f"the result has shape {tuple(shape)} but the output {name} has shape {wanted}")


class Memory:
    """`inputs` and `outputs` are flat storages by name. An in-place output is the same array as its input."""

    def __init__(self, case: Case) -> None:
        self.case = prefilled(case)
        self.inputs = {name: np.array(tensor.storage) for name, tensor in case.tensors.items()}
        self.outputs = {
            name: np.array(output.before) if output.inplace is None else self.inputs[output.inplace]
            for name, output in self.case.outputs.items()
        }

    def arguments(self) -> dict[str, Any]:
        """Each input as a view with the case's strides, or as a Python number."""
        return {
            name: value.over(self.inputs[name]) if isinstance(value, Tensor) else number(value)
            for name, value in self.case.inputs.items()
        }

    def views(self) -> dict[str, np.ndarray]:
        return {name: output.over(self.outputs[name]) for name, output in self.case.outputs.items()}

    def store(self, name: str, values: np.ndarray) -> None:
        output = self.case.outputs[name]
        check_shape(name, values.shape, output.shape)
        output.over(self.outputs[name])[...] = convert(values, output.dtype).reshape(output.shape)

    def finished(self, backend: Backend, seconds: float | None = None, log: str = "", **provenance: str) -> Run:
        overwritten = {output.inplace for output in self.case.outputs.values()}
        changed = {
            name: storage
            for name, storage in self.inputs.items()
            if name not in overwritten
            and not np.array_equal(bits_of(storage), bits_of(self.case.tensors[name].storage))
        }
        return Run("ok", as_run(self.case, self.outputs, backend, **provenance), "", changed, seconds, log)
