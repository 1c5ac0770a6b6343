"""What the user adds to a case that a format gave: its formula, missing arguments, a reference or a standard."""

from __future__ import annotations

import dataclasses
from typing import Any

from workbench.case import Case, Scalar
from workbench.compare.standards import parse_standard
from workbench.errors import InputError
from workbench.messages import tr
from workbench.python_file import load_function
from workbench.readers import bundles
from workbench.readers.entry import Options
from workbench.readers.formats.ttk.row import READ_TOLERANCES
from workbench.readers.named_files import read_argument, with_roles
from workbench.readers.shared_storage import check_inputs_survive
from workbench.readers.stored_values import check_order, sort_values


def adjusted(case: Case, options: Options, format: str = "") -> Case:
    """The readers of bundles have already used `options.arguments`."""
    if options.formula or options.op or options.reference:
        case = case.replace(formula=options.formula, op=options.op or case.op)
    if options.arguments and format not in bundles.FORMATS:
        case = _with_arguments(case, options)
    if options.reference is not None and case.carried:
        dtype = next(iter(case.carried.values()))
        raise InputError(tr("a reference function cannot take {dtype}; give a formula or a plugin", dtype=dtype))
    if options.reference is not None:
        named = options.reference
        case = case.replace(reference=named if callable(named) else load_function(named))
    if format in bundles.FORMATS:
        case = sort_values(case, options.arguments)
        if not bundles.keeps_order(format, case.path):
            check_order(case, options.arguments)
    if format in ("", *bundles.FORMATS):
        check_inputs_survive(case)
    if options.standard:
        chosen = parse_standard(options.standard) if isinstance(options.standard, str) else dict(options.standard)
        columns = case.standard.get("outputs") or case.standard.get("table")
        keeps = columns and chosen.keys() == {"name"} and chosen["name"] in READ_TOLERANCES
        case = case.replace(standard={"outputs": columns} | chosen if keeps else chosen)
    return case


def _with_arguments(case: Case, options: Options) -> Case:
    outputs, plain = with_roles(case.grouped(case.outputs), options.arguments)
    inputs: dict[str, Any] = dict(case.inputs)
    for name, spec in plain.items():
        value = read_argument(name, spec, options)
        members = case.lists.get(name, (name,))
        if isinstance(value, Scalar) and all(member in case.scalars for member in members):
            # A bare number takes the dtype that the dump recorded for it.
            bare = isinstance(value.value, int | float) and not isinstance(spec, Scalar) and ":" not in str(spec)
            for member in members:
                typed = f"{value.value}:{case.scalars[member].dtype.name}"
                inputs[member] = read_argument(member, typed, options) if bare else value
        elif name in outputs:
            outputs[name] = _with_result(outputs[name], value, name)
        else:
            inputs[name] = value
    case = case.replace(inputs=inputs, outputs=outputs)
    lost = tuple(what for what in case.lost if what != "scalars")
    unrecorded = any(scalar.value is None for scalar in case.scalars.values())
    return case.replace(lost=(*lost, "scalars") if unrecorded else lost)


def _with_result(output: Any, tensor: Any, name: str) -> Any:
    if isinstance(output, list) or getattr(tensor, "dtype", None) != output.dtype or isinstance(tensor, Scalar):
        raise InputError(tr("{name} is an output; give one file of its dtype", name=name))
    view = {key: getattr(tensor, key) for key in ("shape", "strides", "offset")} if tensor.shape == output.shape else {}
    return dataclasses.replace(output, storage=tensor.storage, **view)
