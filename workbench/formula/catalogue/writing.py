"""An operator's formula, written out in one case's own names."""

from __future__ import annotations

import ast
import keyword

import numpy as np

from workbench.case import Case, Output, Scalar, Tensor
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.formula.carried import written_out
from workbench.formula.catalogue.arguments import Arguments, Declined, match_inputs, match_outputs, require, with_lists
from workbench.formula.catalogue.entry import Entry
from workbench.formula.catalogue.stated import check_stated
from workbench.formula.parse import expression
from workbench.formula.text import program_text
from workbench.formula.tree import GOLDEN, UNJUDGED, Node, Program, call, constant, rebuild, substitute, variable
from workbench.messages import tr

_ABSENT, _ONE = constant(None), constant(1)  # type: ignore[arg-type]
_WORDS = {"inf", "nan", "pi", "unjudged"}


def write(entry: Entry, case: Case) -> dict[str, str]:
    """The formula of each behaviour that the operator permits, with the standard practice that it follows, if any."""
    case = with_lists(entry, case)
    matched = match_inputs(entry, case)
    names = {p.role: matched[p.name] for p in entry.parameters if p.name in matched and p.role != "_"}
    for name in (*names.values(), *case.outputs):
        require(
            name.isidentifier() and not keyword.iskeyword(name), tr("a formula cannot use the name {name!r}", name=name)
        )
    flag = case.inputs.get(matched.get("inplace", ""))  # the same place holds a scale in ATen's form of elu
    require(flag is None or flag.dtype == bool, tr("a number stands where `inplace` is expected"))
    formulas: dict[str, str] = {}
    choice, choices = 0, 1
    while choice < choices:
        try:
            program, arguments = (_each if entry.foreach else _once)(entry, case, names, choice)
            if case.carried:
                require(not entry.foreach, tr("lists of complex or coded tensors are not understood"))
                program = {name: written_out(case, name, tree) for name, tree in program.items()}
        except (InputError, IndexError, ValueError, TypeError, ZeroDivisionError) as error:
            raise Declined(tr("the arguments do not fit the operator ({error})", error=error)) from error
        formulas.setdefault(program_text(program), arguments.practice)
        choice, choices = choice + 1, arguments.choices
    return formulas


def _once(entry: Entry, case: Case, names: dict[str, str], choice: int) -> tuple[Program, Arguments]:
    wanted = match_outputs(entry, case)
    outputs = {result: case.outputs[case.lists.get(name, (name,))[0]] for name, result in wanted.items()}
    arguments = Arguments(case, entry, names, outputs, choice)
    results = _results(arguments, {})
    check_stated(arguments)
    program: Program = {}
    for name, result in wanted.items():
        members = case.lists.get(name, (name,))
        tree = results[result] if result < len(results) else _not_given(case, outputs[result])
        trees = tree.args if tree.op == "tuple" else (tree,)
        require(len(members) == len(trees), tr("{name!r} should have {count} members", name=name, count=len(trees)))
        program |= dict(zip(members, trees))
    return program, arguments


def _not_given(case: Case, output: Output) -> Node:
    """For an output that the formula lacks. Indexes have no rounding error, so a golden can judge them."""
    if kind_of(output.dtype) != "float" and output.golden is not None:
        return GOLDEN
    require(case.reference is None, tr("the catalogue does not give all of its outputs"))
    return UNJUDGED


def _each(entry: Entry, case: Case, names: dict[str, str], choice: int) -> tuple[Program, Arguments]:
    """A foreach operator: the plain one on each member, written once where the members agree."""
    (group,) = match_outputs(entry, case)
    members, program, general = case.lists.get(group, (group,)), {}, set()
    for k, member in enumerate(members):
        own, picked = dict(names), {}
        for role, name in names.items():
            if name in case.lists:
                require(
                    len(case.lists[name]) == len(members),
                    tr("{name!r} and {group!r} differ in length", name=name, group=group),
                )
                own[role] = case.lists[name][k]
            elif (count := _scalars_in(entry, role, case.inputs[name], group in case.lists)) is not None:
                reason = tr(
                    "{name!r} holds {count} scalars for {size} tensors", name=name, count=count, size=len(members)
                )
                require(count in (1, len(members)), reason)
                picked[role] = call("subscript", variable(name), key=constant(k % count))
        arguments = Arguments(case, entry, own, {0: case.outputs[member]}, choice)
        program[member] = _results(arguments, picked)[0]
        general.add(substitute(program[member], {variable(own[role]): variable(names[role]) for role in own}))
    return {group: general.pop()} if len(general) == 1 else program, arguments


def _scalars_in(entry: Entry, role: str, value: Tensor | Scalar, among_lists: bool) -> int | None:
    """The length of an argument that holds one scalar for each member; None for any other argument."""
    if isinstance(value, Scalar):
        return len(value.value) if isinstance(value.value, tuple) else None
    named_so = any(p.role == role and p.name == "scalars" for p in entry.parameters)
    return value.size if len(value.shape) == 1 and (named_so or among_lists and value.size > 1) else None


def _results(arguments: Arguments, picked: dict[str, Node]) -> tuple[Node, ...]:
    formula = arguments.entry.operator.formula
    text = formula if isinstance(formula, str) else formula(arguments)
    known = {word: _operand(arguments, word) for word in _free_words(text)} | picked
    known |= {word: call("float32", known[word]) for word in known if _is_float32_attribute(arguments, word)}
    known |= {word: call("float16", known[word]) for word in known if _is_passed_as_float16(arguments, word)}
    for parameter in arguments.entry.parameters:
        if parameter.role not in arguments.consulted and arguments.has(parameter.role):
            unchanged = not parameter.required and arguments.value(parameter.role) == parameter.default
            require(unchanged, tr("{names!r} is understood only at its default", names=arguments.names[parameter.role]))
    root = rebuild(expression(text, **known), _without_absent)
    return root.args if root.op == "tuple" else (root,)


def _is_float32_attribute(arguments: Arguments, role: str) -> bool:
    """An ONNX model holds its real attributes in float32, which shows only in a wider result."""
    parameter = arguments.parameter(role)
    if arguments.framework != "onnx" or arguments.out.dtype != np.float64:
        return False
    return parameter is not None and parameter.default is not None and isinstance(arguments.value(role), float)


def _is_passed_as_float16(arguments: Arguments, role: str) -> bool:
    """Some foreach operators take a number in a tensor of the data's dtype, so a caller may have to round it."""
    parameter = arguments.parameter(role)
    if not (arguments.entry.foreach and arguments.framework == "aclnn" and arguments.out.dtype == np.float16):
        return False
    in_tensor = parameter is not None and parameter.kind == "tensor" and isinstance(arguments.given(role), Scalar)
    return in_tensor and arguments.either(False, True)


def _free_words(text: str) -> set[str]:
    parts = list(ast.walk(ast.parse(text)))
    called = {id(part.func) for part in parts if isinstance(part, ast.Call)}
    words = [part for part in parts if isinstance(part, ast.Name) and id(part) not in called]
    return {word.id for word in words} - {word.id for word in words if isinstance(word.ctx, ast.Store)} - _WORDS


def _operand(arguments: Arguments, word: str) -> Node:
    role, _, member = word.partition("__")
    if not arguments.has(role):
        return constant(arguments.default(role))
    name = arguments.names[role]
    require(member or name not in arguments.case.lists, tr("{name!r} is a list where one value is expected", name=name))
    return variable(arguments.case.lists.get(name, (name,))[int(member or 0)])


def _without_absent(_: Node, node: Node) -> Node:
    """`x * weight + bias` is `x` where neither is given, and a default factor of 1 is left out."""
    if node.op in ("add", "subtract") and node.args[1] is _ABSENT or node.op == "divide" and node.args[1] is _ONE:
        return node.args[0]
    if node.op == "multiply" and not {_ABSENT, _ONE, constant(1.0)}.isdisjoint(node.args):
        return node.args[node.args[0] in (_ABSENT, _ONE, constant(1.0))]
    return node
