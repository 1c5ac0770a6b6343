"""A case as a whole aclnn call, by the operator's signature. The aclnn backend and TTK's replay both make this call."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from workbench.case import Case, Scalar
from workbench.case.ascend import ACL_NUMBERS
from workbench.case.dtypes import DTYPES, dtype_named, kind_of
from workbench.formula.catalogue.arguments import match_inputs, match_outputs, require, with_lists
from workbench.formula.catalogue.entry import Entry, Parameter, folded
from workbench.formula.primitives.convert import convert
from workbench.messages import tr

Argument = list[tuple[str, Any]]  # each member's name in the case, or "", and its tensor, output or scalar

HAS_CHANNELS = re.compile(r"conv(?!ert)|pool|^aclnnBatchNorm$", re.IGNORECASE)
_PER_AXIS = ("kernelsize", "stride", "padding", "dilation", "outputpadding", "outputsize")


def format_of(op: str, rank: int) -> str:
    """Operators with channels refuse ND, so their tensors are labelled by rank, as torch_npu does."""
    return {3: "NCL", 4: "NCHW", 5: "NCDHW"}.get(rank, "ND") if HAS_CHANNELS.search(op) else "ND"


def foreach_carrier(data: np.dtype, kind: str, many: bool) -> np.dtype:
    """The dtype in which a foreach operator takes its numbers."""
    if data.itemsize == 8:
        return data
    if kind_of(data) != "float":
        return DTYPES["int32" if kind == "tensor" else "int64"]
    if kind == "tensor":
        return data if data == np.float16 else DTYPES["float32"]
    return DTYPES["float32" if many else "float64"]


def members_by_name(case: Case, values: dict[str, Any]) -> dict[str, Argument]:
    return {name: [(m, values[m]) for m in case.lists.get(name, (name,))] for name in case.grouped(values)}


def whole_call(entry: Entry, case: Case) -> dict[Parameter, Argument]:
    """Every parameter in order, and then the outputs that are not in place. An empty argument is NULL."""
    case = with_lists(entry, case)
    matched, inputs = match_inputs(entry, case), members_by_name(case, case.inputs)
    given = {p.role: inputs[matched[p.name]] for p in entry.parameters if p.name in matched}
    call = {}
    for parameter in entry.parameters:
        argument = inputs.get(matched.get(parameter.name, ""), [])
        if not argument or isinstance(argument[0][1], Scalar) and argument[0][1].value is None:
            require(not parameter.required, tr("the argument {name!r} is missing", name=parameter.name))
            default = _default(parameter, case, given)
            argument = [] if default is None else [("", Scalar.of(default))]
        call[parameter] = _as_taken(entry, parameter, argument, case) if argument else []
    outputs = members_by_name(case, case.outputs)
    results = {result: outputs[name] for name, result in match_outputs(entry, case).items()}
    for name, result in zip(entry.outputs, entry.results):
        if name not in entry.overwritten:
            call[Parameter(name, "result", "Optional" not in name)] = results.get(result, [])
        elif result in results:
            source = [member for member, _ in inputs.get(matched.get(entry.overwritten[name], ""), [])]
            reason = tr("it has no parameter for the output {name}, which is not in place", name=results[result][0][0])
            require([output.inplace for _, output in results[result]] == source, reason)
    return call


def _default(parameter: Parameter, case: Case, given: dict[str, Argument]) -> Any:
    """The signature's default, or else what the shapes and the output's dtype say."""
    if parameter.default is not None or parameter.kind in ("tensor", "scalar"):
        return parameter.default
    out, x = next(iter(case.outputs.values())), given["x"][0][1]
    if folded(parameter.name) in ("dtype", "dsttype"):
        return out.dtype.name
    if parameter.role == "stride":
        return given["kernelsize"][0][1].value
    if "start" in given:  # a slice's axes and steps
        count = np.size(given["start"][0][1].value)
        return (1,) * count if parameter.role == "step" else tuple(range(count))
    if parameter.kind == "array":
        return ()
    if parameter.role == "keepdims":
        return len(out.shape) == len(x.shape)
    require(parameter.role == "_" and len(x.shape) > 1, tr("the argument {name!r} is missing", name=parameter.name))
    return {"N": x.shape[0], "C": x.shape[1], "HxW": math.prod(x.shape[2:])}[parameter.name]


def _as_taken(entry: Entry, parameter: Parameter, argument: Argument, case: Case) -> Argument:
    """The argument in the form, length and dtype that the operator checks for."""
    name, first = argument[0]
    if not isinstance(first, Scalar):
        require(parameter.kind == "tensor", tr("{name!r} cannot be a tensor", name=name))
        return argument
    values = [n for _, s in argument for n in (s.value if isinstance(s.value, tuple) else (s.value,))]
    if folded(parameter.name) in ("dtype", "dsttype") and isinstance(first.value, str):
        return [(name, Scalar.of(ACL_NUMBERS.get(dtype_named(first.value).name, -1)))]
    is_text = isinstance(first.value, str) and not isinstance(parameter.default, str)
    require(not is_text, tr("{name} needs a number, not {values}; give it one", name=parameter.name, values=values))
    out = next(iter(case.outputs.values()))
    if entry.foreach:
        dtype = foreach_carrier(out.dtype, parameter.kind, parameter.many)
        values *= len(case.outputs) if parameter.name == "scalars" and len(values) == 1 else 1
        carried = [Scalar(value, dtype) for value in values]
        reason = tr("{name} is passed as {dtype}, which cannot hold {values}", name=name, dtype=dtype, values=values)
        # The catalogue permits a number's rounding to float16. The case's own formula does not.
        rounded = dtype == np.float16 and not np.array_equal(convert(values, dtype).tolist(), values, equal_nan=True)
        require(all(scalar.fits_dtype for scalar in carried) and not (rounded and case.formula), reason)
        return [(argument[k % len(argument)][0], scalar) for k, scalar in enumerate(carried)]
    require(parameter.kind != "tensor", tr("{name!r} must be a tensor", name=name))
    if parameter.kind != "array":
        require(len(values) == 1, tr("{name!r} must be one number", name=name))
        return [(name, Scalar(values[0], first.dtype))]
    if parameter.role in _PER_AXIS and len(values) == 1 and HAS_CHANNELS.search(entry.name):
        named = re.search(r"(\d)d", entry.name)
        values *= int(named[1]) if named else max(len(out.shape) - 2, 1 + ("Pool" in entry.name))
    return [(name, Scalar.of(values))]
