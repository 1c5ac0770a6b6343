"""A case from an example's inputs alone. The reference gives the outputs' shapes, and the kernel their dtypes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.backends import Run
from workbench.backends.memory import RETURNED
from workbench.case import Case, Output, Shape, Tensor
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.experiments.cases.fills import prefill
from workbench.experiments.cases.validity import plain_inputs
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind
from workbench.messages import tr
from workbench.trace.reference import returned_by


def example_case(reference: Callable[..., Any] | str | None, inputs: Mapping[str, Any] | Case) -> Case:
    meaning = {"formula": reference} if isinstance(reference, str) else {"formula": None, "reference": reference}
    if isinstance(inputs, Case):
        return (inputs if reference is None else inputs.replace(**meaning)).with_inputs()
    if not isinstance(inputs, Mapping) or reference is None:
        raise InputError(tr("give a reference, and the example's inputs by name, as in `dict(x=x)`"))
    name = "y" if "y" not in inputs else "result"
    case = Case(inputs=inputs, outputs={name: Output.blank("float64", ())}, name=tr("the example"), **meaning)
    dtypes = [tensor.dtype for tensor in case.tensors.values()] or [np.dtype("float64")]
    floats = [dtype for dtype in dtypes if kind_of(dtype) == "float"]
    if isinstance(reference, str):
        found = Evaluator(case, name).type(bind(case, reference)[name])
        dtype = (floats or dtypes)[0] if found.kind == "float" else found.dtype or dtypes[0]
        return case.replace(outputs={name: _unwritten(dtype, found.shape)})
    returned = returned_by(case, plain_inputs(case))[2]
    if not isinstance(returned, Mapping):
        many = isinstance(returned, list | tuple)
        returned = {f"{name}{n}": each for n, each in enumerate(returned)} if many else {name: returned}
    outputs = {}
    for key, result in returned.items():
        tensor = Tensor.of(result)
        widened = tensor.dtype == np.float64 and floats and tensor.dtype not in floats
        outputs[key] = _unwritten(floats[0] if widened else tensor.dtype, tensor.shape)
    return case.replace(outputs=outputs)


def _unwritten(dtype: np.dtype, shape: Shape) -> Output:
    blank = Output.blank(dtype, shape)
    return replace(blank, before=prefill("sentinel", dtype, blank.size))


def as_the_kernel_returns(case: Case, run: Run) -> Case:
    """With outputs of the dtypes that the kernel returned. A result that is a changed input is in place.

    Nobody promised that it always is, so a kernel may still return a copy of a view.
    """
    changes = {}
    for name, values in run.returned.items():
        shape = case.outputs[name].shape
        if values.dtype != case.outputs[name].dtype:
            changes[name] = _unwritten(values.dtype, shape)
        for key, storage in run.changed_inputs.items():
            tensor = case.tensors[key]
            if tensor.shape == shape and tensor.over(storage).tobytes() == values.tobytes():
                changes[name] = Output(tensor.dtype, shape, tensor.strides, tensor.offset, inplace=key)
    if not changes:
        return case
    in_place = [name for name, output in changes.items() if output.inplace]
    provenance = {RETURNED: ", ".join(in_place)} if in_place else {}
    return case.replace(outputs=case.outputs | changes, provenance={**case.provenance, **provenance})
