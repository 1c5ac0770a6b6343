"""The memory that one run may read and write: a private copy of each whole storage."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.backends.base import Backend, Refusal, Run
from workbench.case import Case, Layout, Scalar, Shape, Tensor
from workbench.case.carried import NOT_RUN
from workbench.case.dtypes import bits_of, widen
from workbench.compare.distance import same_bits
from workbench.errors import InputError
from workbench.formula.catalogue.arguments import NOT_SCALARS, TENSOR_ORDER
from workbench.formula.primitives.convert import convert
from workbench.messages import later, tr

_OTHER_SHAPE = later("the result has shape {shape} but the output {name} has shape {wanted}")
GUARD_BYTES = 4096
GUARD_BYTE = 0xFE  # NaN or huge in every float type, so that a read outside the storage shows too
RETURNED = "returned"  # a key of the provenance: the kernel may overwrite an input, but what it returns is its result
_MEANING = ("framework", "opset", TENSOR_ORDER, NOT_SCALARS, RETURNED)  # provenance that says what the call means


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
    if not _fits(shape, wanted):
        raise Refusal(tr(_OTHER_SHAPE, shape=tuple(shape), name=name, wanted=wanted))


def _fits(shape: Shape, wanted: Shape) -> bool:
    """Axes of length 1 are ignored, as in a formula."""
    return [n for n in shape if n != 1] == [n for n in wanted if n != 1]


class _Allocation(np.ndarray):
    """Ends the chain of `base`, so that a kernel which follows it finds the storage without its guard bands."""

    base = None  # type: ignore[assignment]


class Guarded:
    """A copy of a storage between two guard bands, so that a small overrun is seen and corrupts nothing."""

    def __init__(self, storage: np.ndarray) -> None:
        self.image = np.full(storage.nbytes + 2 * GUARD_BYTES, GUARD_BYTE, np.uint8)
        self.storage = self.image[GUARD_BYTES:-GUARD_BYTES].view(storage.dtype)
        self.storage[:] = storage

    def view(self, layout: Layout) -> np.ndarray:
        allocation = self.image.view(_Allocation)[GUARD_BYTES:-GUARD_BYTES].view(self.storage.dtype)
        plain = layout.over(self.storage)
        start = layout.offset * plain.itemsize if layout.size else 0
        return np.ndarray(plain.shape, plain.dtype, allocation, start, plain.strides)

    def overruns(self, name: str) -> list[str]:
        bands = {
            later("wrote up to {count:,} bytes before the start of {name}"): self.image[GUARD_BYTES - 1 :: -1],
            later("wrote up to {count:,} bytes past the end of {name}"): self.image[-GUARD_BYTES:],
        }
        return [
            tr(template, count=int(touched[-1]) + 1, name=name)
            for template, band in bands.items()
            if (touched := np.flatnonzero(band != GUARD_BYTE)).size
        ]


class Memory:
    """`inputs` and `outputs` hold the storages by name. An in-place output has its input's."""

    def __init__(self, case: Case) -> None:
        if case.carried:
            raise InputError(tr(NOT_RUN, dtype=next(iter(case.carried.values()))))
        self.case = prefilled(case)
        self.inputs = {name: Guarded(tensor.storage) for name, tensor in case.tensors.items()}
        self.outputs = {
            name: Guarded(np.asarray(output.before)) if output.inplace is None else self.inputs[output.inplace]
            for name, output in self.case.outputs.items()
        }
        self._returned: dict[str, np.ndarray] = {}
        self._before_storing: dict[str, np.ndarray] = {}
        self._misfits: list[str] = []  # results that are too short or too long
        # Each storage once, with its name.
        self.blocks = {block: name for name, block in (*self.outputs.items(), *self.inputs.items())}

    def arguments(self) -> dict[str, Any]:
        """Each input as a view with the case's strides, or as a Python number."""
        return {
            name: self.inputs[name].view(value) if isinstance(value, Tensor) else number(value)
            for name, value in self.case.inputs.items()
        }

    def views(self) -> dict[str, np.ndarray]:
        return {name: self.outputs[name].view(output) for name, output in self.case.outputs.items()}

    def store(self, name: str, values: np.ndarray) -> None:
        """A result that is too short or too long fails the run. The part of it that fits is stored."""
        output = self.case.outputs[name]
        storage = self.outputs[name].storage
        view = output.over(storage)
        if values.ndim == view.ndim and not _fits(values.shape, view.shape):
            self._misfits.append(tr(_OTHER_SHAPE, shape=values.shape, name=name, wanted=view.shape))
            common = tuple(map(slice, np.minimum(values.shape, view.shape)))
            values, view = values[common], view[common]
        check_shape(name, values.shape, view.shape)
        self._returned[name] = values
        converted = convert(values, output.dtype).reshape(view.shape)
        if output.inplace and not same_bits(view, converted).all():
            self._before_storing[name] = storage.copy()
        view[...] = converted

    def finished(self, backend: Backend, seconds: float | None = None, log: str = "", **provenance: str) -> Run:
        changed = {
            name: block.storage.copy()
            for name, block in self.inputs.items()
            if block not in self.outputs.values()
            and not np.array_equal(bits_of(block.storage), bits_of(self.case.tensors[name].storage))
        }
        storages = {name: block.storage.copy() for name, block in self.outputs.items()}
        overruns = [overrun for block, name in self.blocks.items() for overrun in block.overruns(name)]
        return Run(
            "ok",
            as_run(self.case, storages, backend, **provenance),
            changed_inputs=changed,
            seconds=seconds,
            log=log,
            overruns=(*overruns, *self._misfits),
            returned=self._returned,
            before_storing=self._before_storing,
        )
