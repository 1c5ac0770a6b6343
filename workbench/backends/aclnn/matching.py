"""Which of a case's arguments goes to each parameter in an operator's header."""

from __future__ import annotations

import re
from typing import Any

from workbench.backends.aclnn.header import CParameter, Signature
from workbench.backends.base import Refusal
from workbench.backends.forms import Form
from workbench.case import Case, Output, Scalar, Tensor
from workbench.formula.catalogue.entry import folded, role_of
from workbench.messages import tr

_OUTPUT_NAME = re.compile(r"(y|z|out|output|result)\d*(Optional)?|\w+Out(Optional)?")
_DEFAULTS = {"alpha": 1, "cubemathtype": 0}

Argument = list[tuple[str, Tensor | Output | Scalar]]  # the members by name; empty for NULL


def match(signature: Signature, case: Case, form: Form | None) -> list[Argument]:
    """By the catalogue's names where it knows the operator, then by the case's, and then in order.

    Anything left over on either side is refused: a wrong call would accuse a correct kernel.
    """
    inputs, outputs = _members(case, case.inputs), _members(case, case.outputs)
    given: dict[int, Argument] = {}
    parameters = dict(enumerate(signature.parameters))

    def assign(place: int, source: dict[str, Argument], name: str) -> None:
        given[place] = source.pop(name)
        del parameters[place]

    spelled = {case_name: own for own, case_name in form.arguments.items()} if form else {}
    for source in (inputs, outputs):
        for name in list(source):
            wanted = role_of(spelled.get(name, name) if source is inputs else name)
            places = [place for place, p in parameters.items() if role_of(p.name) == wanted and _fits(source[name], p)]
            if places and (source is outputs or name in spelled or not _is_output(parameters[places[0]])):
                assign(places[0], source, name)
    for name in list(outputs):
        places = [place for place, p in parameters.items() if _fits(outputs[name], p)]
        # An in-place output is its input, unless the operator has a parameter for it as well.
        places = [p for p in places if _is_output(parameters[p])] or ([] if _in_place(outputs[name]) else places)
        required = [place for place in places if not parameters[place].optional]
        if places:
            assign((required[-len(outputs) :] or places)[0], outputs, name)
        elif not _in_place(outputs.pop(name)):
            message = tr(
                "{function} has no parameter for the output {name}; is it an in-place operator?",
                function=_show(signature),
                name=name,
            )
            raise Refusal(message)
    order = [p.name for p in form.entry.parameters] if form else []
    for name in sorted(inputs, key=lambda name: order.index(spelled[name]) if name in spelled else len(order)):
        places = [place for place, p in parameters.items() if _fits(inputs[name], p)]
        if not places:
            message = tr(
                "{function} has no parameter for the input {name}; name the inputs as it does",
                function=_show(signature),
                name=name,
            )
            raise Refusal(message)
        assign(places[0], inputs, name)
    for place, parameter in parameters.items():
        given[place] = _default(parameter, signature, case, form)
    return [given[place] for place in sorted(given)]


def _members(case: Case, arguments: dict[str, Any]) -> dict[str, Argument]:
    return {name: [(m, arguments[m]) for m in case.lists.get(name, (name,))] for name in case.grouped(arguments)}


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


def _default(parameter: CParameter, signature: Signature, case: Case, form: Form | None) -> Argument:
    known = {p.role: p.default for p in form.entry.parameters if not p.required} if form else {}
    role = role_of(parameter.name)
    value: Any
    if parameter.type == "aclDataType":
        value = next(iter(case.outputs.values())).dtype.name
    elif known.get(role) is not None:
        value = known[role]
    elif role == "keepdims" and role in known:
        value = len(next(iter(case.outputs.values())).shape) == len(next(iter(case.tensors.values())).shape)
    elif parameter.optional or role in known and parameter.type.endswith("*"):
        return [("", Scalar.of(()))] if parameter.type == "aclIntArray*" and not parameter.optional else []
    elif role in _DEFAULTS:
        value = _DEFAULTS[role]
    else:
        message = tr(
            "{function} needs {name}, which the case does not give; add it to the case",
            function=_show(signature),
            name=parameter.name,
        )
        raise Refusal(message)
    return [("", Scalar.of(value))]


def _show(signature: Signature) -> str:
    return f"{signature.name}({', '.join(parameter.name for parameter in signature.parameters)})"


def describe(signature: Signature, arguments: list[Argument]) -> str:
    """The call as it was made, so that a reader can check the matching."""

    def text(argument: Argument) -> str:
        words = [name or repr(getattr(value, "value", None)) for name, value in argument]
        return f"[{', '.join(words)}]" if words[1:] else words[0] if words else "NULL"

    pairs = (f"{parameter.name}={text(argument)}" for parameter, argument in zip(signature.parameters, arguments))
    return f"{signature.name}({', '.join(pairs)})"
