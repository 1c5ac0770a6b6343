"""Which of a case's arguments goes to each parameter in an operator's header."""

from __future__ import annotations

import re

from workbench.backends.aclnn.header import CParameter, Signature
from workbench.backends.base import Refusal
from workbench.case import Case, Output, Scalar
from workbench.formula import catalogue
from workbench.formula.catalogue.arguments import TENSOR_ORDER, Declined, numbered_as
from workbench.formula.catalogue.call import Argument, members_by_name, whole_call
from workbench.formula.catalogue.entry import folded, role_of
from workbench.messages import later, tr

_OUTPUT_NAME = re.compile(r"(y|z|out|output|result)\d*(Optional)?|\w+Out(Optional)?")
_DEFAULTS = {"alpha": 1, "cubemathtype": 0}
_NO_INPUT = later("{function} has no parameter for the input {name}; name the inputs as it does")
_NO_OUTPUT = later("{function} has no parameter for the output {name}; is it an in-place operator?")
_NOT_GIVEN = later("{function} needs {name}, which the case does not give; add it to the case")


def match(signature: Signature, case: Case) -> list[Argument]:
    """Anything left over on either side is refused: a wrong call would accuse a correct kernel."""
    entry = catalogue.lookup(signature.name)
    try:
        given = _by_header(signature, case) if entry is None else _by_catalogue(signature, entry, case)
    except Declined as reason:
        raise Refusal(f"{_show(signature)}: {reason}") from reason
    return [given[n] if n in given else _default(p, signature, case) for n, p in enumerate(signature.parameters)]


def _by_catalogue(signature: Signature, entry: catalogue.Entry, case: Case) -> dict[int, Argument]:
    """By name. Headers spell some tensors in other ways, such as `input` for `self`, and those go in order."""
    call, given = whole_call(entry, case), {}
    free = dict(enumerate(signature.parameters))
    named = {folded(parameter.name): place for place, parameter in free.items()}
    for parameter in sorted(call, key=lambda parameter: folded(parameter.name) not in named):
        argument = call[parameter]
        alike = [n for n, p in free.items() if parameter.kind == "tensor" and p.type.startswith("aclTensor")]
        place = named.get(folded(parameter.name), next(iter(alike), None))
        if place is None and argument and argument[0][0]:
            template = _NO_OUTPUT if parameter.role == "result" else _NO_INPUT
            raise Refusal(tr(template, function=_show(signature), name=argument[0][0]))
        if place is not None:
            del free[place]
            if argument or parameter.role != "result":
                given[place] = argument
    return given


def _by_header(signature: Signature, case: Case) -> dict[int, Argument]:
    """By the order that a table gave, then by the case's numbers, then by its names, and then in order."""
    inputs, outputs = members_by_name(case, case.inputs), members_by_name(case, case.outputs)
    given: dict[int, Argument] = {}
    free = dict(enumerate(signature.parameters))

    def assign(place: int, argument: Argument) -> None:
        given[place] = argument
        del free[place]

    names = list(inputs)
    stated = case.provenance.get(TENSOR_ORDER, "").split()
    tensors = [place for place, p in free.items() if p.type.startswith("aclTensor")]
    for place, name in zip(tensors, stated) if len(tensors) == len(stated) else ():
        assign(place, inputs.pop(name, []) or outputs.pop(name, []) or outputs.pop("y" if name == "y0" else "", []))
    positional = any(name in case.scalars for name in numbered_as("x", names))
    for letter, kind in (("s", "aclScalar"), ("x", "" if positional else "aclTensor")):
        numbered = {number: name for name, number in numbered_as(letter, names).items() if name in inputs}
        places = [place for place, p in free.items() if p.type.startswith(kind)]
        for number, place in enumerate(places[: max(numbered, default=-1) + 1]):
            assign(place, inputs.pop(numbered[number]) if number in numbered else [])
    for source in (inputs, outputs):
        for name in [name for name in source if not (source is outputs and "y0" in outputs)]:
            places = [place for place, p in free.items() if role_of(p.name) == role_of(name) and _fits(source[name], p)]
            if places and (source is outputs or not _is_output(free[places[0]])):
                assign(places[0], source.pop(name))
    writes_inputs = any(parameter.name.endswith("Ref") for parameter in signature.parameters)
    for name in list(outputs):
        argument = outputs.pop(name)
        places = [place for place, p in free.items() if _fits(argument, p)]
        results = [place for place in places if _is_output(free[place])]
        # An in-place output is its input, unless the operator has a parameter for it instead.
        if _in_place(argument) and (writes_inputs or not results):
            continue
        if not (places := results or places):
            raise Refusal(tr(_NO_OUTPUT, function=_show(signature), name=name))
        required = [place for place in places if not free[place].optional]
        assign((required[-len(outputs) - 1 :] or places)[0], argument)
    for name, argument in inputs.items():
        if not (places := [place for place, p in free.items() if _fits(argument, p)]):
            raise Refusal(tr(_NO_INPUT, function=_show(signature), name=name))
        assign(places[0], argument)
    return given


def _is_output(parameter: CParameter) -> bool:
    return bool(_OUTPUT_NAME.fullmatch(parameter.name))


def _in_place(argument: Argument) -> bool:
    return all(isinstance(value, Output) and value.inplace for _, value in argument)


def _fits(argument: Argument, parameter: CParameter) -> bool:
    value = argument[0][1]
    if not isinstance(value, Scalar):
        return parameter.type == "aclTensorList*" or parameter.type == "aclTensor*" and len(argument) == 1
    if parameter.type == "aclTensor*":  # the foreach operators take their numbers as one-element tensors
        return value.value is None or folded(parameter.name) in ("alpha", "scalar", "scalars", "weight")
    return parameter.type != "aclTensorList*"


def _default(parameter: CParameter, signature: Signature, case: Case) -> Argument:
    if parameter.type == "aclDataType":
        return [("", Scalar.of(next(iter(case.outputs.values())).dtype.name))]
    if parameter.optional:
        return []
    if role_of(parameter.name) not in _DEFAULTS:
        raise Refusal(tr(_NOT_GIVEN, function=_show(signature), name=parameter.name))
    return [("", Scalar.of(_DEFAULTS[role_of(parameter.name)]))]


def _show(signature: Signature) -> str:
    return f"{signature.name}({', '.join(parameter.name for parameter in signature.parameters)})"


def describe(signature: Signature, arguments: list[Argument]) -> str:
    """The call as it was made, so that a reader can check the matching."""

    def text(argument: Argument) -> str:
        words = [name or repr(getattr(value, "value", None)) for name, value in argument]
        return f"[{', '.join(words)}]" if words[1:] else words[0] if words else "NULL"

    pairs = (f"{parameter.name}={text(argument)}" for parameter, argument in zip(signature.parameters, arguments))
    return f"{signature.name}({', '.join(pairs)})"
