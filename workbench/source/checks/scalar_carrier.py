"""A kernel that fetches a scalar and holds it in a type too narrow for the tensors it is applied to.

The usual form picks the carrier with a test that the scalar's real type fails: int32 for an int32 scalar and float
for any other, in a kernel whose int32 tensors come with an int64 scalar.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.messages import tr
from workbench.source.builds import builds, macro
from workbench.source.cpp import SourceFile, bracketed, squashed
from workbench.source.declarations import Argument
from workbench.source.hit import Place, Remark
from workbench.source.operators import SourceOperator, Tree
from workbench.source.templates import TYPES, Binding, Kernel, is_integer

_CAST = re.compile(r"(?:static_cast\s*<\s*([\w:]+)\s*>\s*\(|\(\s*(\w+)\s*\)\s*\(?|\b(\w+)\s*\()\s*$")
_ASSIGNMENT = re.compile(r"(?:\b(\w+)\s+|this->|^\s*)(\w+)\s*=\s*$")


def search(tree: Tree) -> Iterator[Remark]:
    for operator in tree.operators:
        files = tree.files.with_includes(operator.kernel_files)
        fetches = [(file, fetch) for file in files for fetch in _fetches(file) if _is_scalar(fetch[1], operator)]
        if not fetches:
            continue
        kernel = Kernel(files, builds(operator, tree.files))
        remarks = {}
        for file, fetch in reversed(fetches):
            end = bracketed(file.code, fetch.end() - 1)[1]
            for remark in _judge(operator, kernel, fetch[1], Place(file, fetch.start()), end):
                remarks[file, remark.message.key] = remark  # chips often have a copy of the line each
        yield from remarks.values()


def _fetches(file: SourceFile) -> Iterator[re.Match[str]]:
    return file.find("GetValue", r"(?:this->)?\b(\w+)\s*\.\s*GetValue\s*\(")


def _judge(operator: SourceOperator, kernel: Kernel, tensor: str, fetch: Place, end: int) -> Iterator[Remark]:
    declared = kernel.nearest(rf"GlobalTensor\s*<\s*([\w:]+)\s*>\s*&?\s*{tensor}\b", fetch)
    if declared is None:
        return
    for carrier_name, place in _carriers(kernel, fetch, end):
        bindings = kernel.bindings(place) or _from_opdef(operator, kernel, place, declared[1])
        for binding in bindings:
            scalar, carrier = (kernel.type_of(name, place, binding) for name in (declared[1], carrier_name))
            data = _data_type(operator, binding)
            if scalar and carrier and data and (remark := _loss(operator.name, place, scalar, carrier, data)):
                yield remark
                return
        choice = kernel.nearest(rf"using\s+{carrier_name}\s*=[^;]*[Cc]onditional[^;]*\bint\w*\s*,\s*float\b", place)
        if choice and not any(kernel.type_of(carrier_name, place, binding) for binding in bindings):
            message = tr(
                "cannot tell whether {carrier} is float for an integer scalar: no use of the template shows its types",
                carrier=carrier_name,
            )
            yield Remark(
                "cannot tell", operator.name, place, message, tr("run an integer case with the scalar 16777217")
            )


def _loss(operator: str, place: Place, scalar: str, carrier: str, data: str) -> Remark | None:
    digits = TYPES[carrier].digits
    if is_integer(scalar) and is_integer(data) and digits < min(TYPES[scalar].digits, TYPES[data].digits):
        limit = digits - 1 if carrier.startswith("int") else digits
        message = tr(
            "for {data} tensors the {scalar} scalar is carried as {carrier}, which alters values past 2^{limit}",
            data=data,
            scalar=scalar,
            carrier=carrier,
            limit=limit,
        )
        return Remark(
            "error", operator, place, message, tr("keep the scalar in the tensor's type: {data} here", data=data)
        )
    if scalar in ("float", "double") and carrier in ("half", "bfloat16_t", "float") and digits < TYPES[scalar].digits:
        # Some contracts round the scalar to the tensor's dtype, so this need not be a fault.
        message = tr(
            "for {data} tensors the {scalar} scalar is rounded to {carrier} before it is used",
            data=data,
            scalar=scalar,
            carrier=carrier,
        )
        return Remark(
            "note", operator, place, message, tr("keep it as {scalar}, unless the contract rounds it", scalar=scalar)
        )
    return None


def _carriers(kernel: Kernel, value: Place, end: int, follow: bool = True) -> Iterator[tuple[str, Place]]:
    """The types that a value passes through: casts, the variable that receives it, and casts of that variable."""
    file = value.file
    before, after = file.code[file.statement_start(value.position) : value.position], file.code[end : end + 80]
    while (cast := _CAST.search(before)) and (not cast[0].rstrip().endswith("(") or after.lstrip().startswith(")")):
        yield cast[cast.lastindex or 0], value
        before, after = before[: cast.start()], after.lstrip()[cast[0].count("(") - cast[0].count(")") :]
    assignment = _ASSIGNMENT.search(before)
    if not assignment or not after.lstrip().startswith(";"):
        return
    kind, variable = assignment.groups()
    declared = None if kind else kernel.nearest(rf"\b(?!return|else)(\w+)\s+{variable}\s*[=;{{]", value)
    if kind or declared:
        yield declared[1] if declared else kind, value
    if follow:
        for use in re.compile(rf"\b{variable}\b").finditer(file.code, end, file.function_around(end).end):
            yield from _carriers(kernel, Place(file, use.start()), use.end(), follow=False)


def _scalars(operator: SourceOperator) -> list[Argument]:
    inputs = operator.opdef.inputs.values()
    return [one for one in inputs if one.settings & {"Scalar", "ScalarList"} or "scalar" in one.name.lower()]


def _is_scalar(tensor: str, operator: SourceOperator) -> bool:
    """Kernels also fetch indexes, counts and single elements, whose range is another matter."""
    names = ("scalar", "alpha", *(squashed(argument.name) for argument in _scalars(operator)))
    return any(name in squashed(tensor) for name in names)


def _from_opdef(operator: SourceOperator, kernel: Kernel, place: Place, scalar_parameter: str) -> list[Binding]:
    """For a template of a tensor type and a scalar type whose uses are out of sight, the OpDef's pairs."""
    template = kernel.template_around(place)
    scalars = _scalars(operator)
    names = [name for name, _ in template.parameters] if template else []
    if not template or len(scalars) != 1 or scalar_parameter not in names[1:] or any(kernel.uses(template)):
        return []
    data = macro(next(iter(operator.opdef.inputs)))
    scalar = macro(scalars[0].name)
    bindings = [{names[0]: build.get(data), scalar_parameter: build.get(scalar)} for build in kernel.builds]
    return [binding for binding in bindings if kernel.reaches(place, binding)]


def _data_type(operator: SourceOperator, binding: Binding) -> str | None:
    """The tensors' type: by convention a template's first. None if this build has no result of that type."""
    parameters = [kind for name, kind in binding.items() if not name.startswith("DTYPE_")]
    data = next(iter(parameters or binding.values()), None)
    result = next(iter(operator.opdef.outputs or operator.opdef.inputs), "")
    return data if binding.get(macro(result), data) == data else None
