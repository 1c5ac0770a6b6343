"""A formula's text, bound to the outputs and lists of one case."""

from __future__ import annotations

import math
import zlib

from workbench.case import Case
from workbench.errors import MAX_EXPANSION, MAX_HELD_ELEMENTS, InputError
from workbench.formula import catalogue
from workbench.formula.carried import written_out
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.leaves import attempt_for, trace_of
from workbench.formula.evaluation.selection import broadcasts_to
from workbench.formula.language import FUNCTIONS
from workbench.formula.listing import Listing
from workbench.formula.parse import RESULT, TRACED, parse
from workbench.formula.stepwise import abbreviated
from workbench.formula.text import program_text, to_text
from workbench.formula.tree import GOLDEN, Node, Program, call, substitute, variable, walk
from workbench.messages import tr


def formula_of(case: Case) -> str | None:
    """The case's own formula, or its operator's from the catalogue."""
    if case.formula and case.carried:
        return program_text({name: written_out(case, name, tree) for name, tree in bind(case, case.formula).items()})
    return case.formula or catalogue.formula_for(case)


def expected(case: Case) -> Program | None:
    """What each output should be, by the best evidence there is: a formula, a reference function or a golden."""
    if (text := formula_of(case)) is not None:
        return bind(case, text)
    if (trace := trace_of(case)) is not None:
        return dict(trace.listing.program)
    if case.reference is not None:
        return reference_program(case)
    if all(output.golden is not None for output in case.outputs.values()):
        return dict.fromkeys(case.outputs, GOLDEN)
    return None


def listing_of(case: Case) -> Listing | None:
    """The expected formula with its author's names and lines. None if the case has neither a formula nor a trace."""
    if (text := formula_of(case)) is None:
        return trace.listing if (trace := trace_of(case)) else None
    program = bind(case, text)
    used, taken = set(walk(*program.values())), {RESULT, *case.inputs, *case.lists}
    names: dict[Node, str] = {}
    for name, node in parse(text, [*case.inputs, *case.lists]).items():
        if node in used and node.op not in ("variable", "constant") and name not in taken:
            names.setdefault(node, name)
    return Listing(program, names)


def reference_program(case: Case) -> Program:
    """Text and None are not values of a formula, so the reference function gets them straight from the case.

    None stands for a number that was not recorded only if the dump says so, or if the function cannot take it.
    """
    plain = [name for name, scalar in case.scalars.items() if isinstance(scalar.value, str)]
    if (nothing := [name for name, scalar in case.scalars.items() if scalar.value is None]) and attempt_for(case).runs:
        plain += nothing
    names = tuple(name for name in case.inputs if name not in plain)
    return dict.fromkeys(case.outputs, call("reference", *map(variable, names), names=names))


def bind(case: Case, text: str) -> Program:
    """One tree for each output. A formula over lists is applied to each member."""
    assigned = parse(text, [*case.inputs, *case.lists])
    has_reference = case.reference is not None or case.trace is not None
    if TRACED in assigned and has_reference and assigned[TRACED].get("value") != _mark(case):
        raise InputError(
            tr("the reference takes other steps for these inputs than the formula has; diagnose this case")
        )
    unassigned = [name for name in case.grouped(case.outputs) if name not in assigned]
    unassigned = [name for name in unassigned if not all(member in assigned for member in case.lists.get(name, [""]))]
    if RESULT in assigned and len(unassigned) == 1:
        assigned[unassigned[0]] = assigned[RESULT]
    elif RESULT in assigned and len(groups := case.grouped(case.outputs)) == 1:
        assigned[next(iter(groups))] = assigned[RESULT]
    program = {}
    for name in case.outputs:
        group, members = _membership(case, name)
        if name not in assigned and group not in assigned:
            raise InputError(
                tr("the formula does not give the output {group!r}; assign it, as in `{group} = ...`", group=group)
            )
        program[name] = assigned.get(name) or substitute(assigned[group], members)
    return program


def _mark(case: Case) -> str | None:
    """Tells a trace from the others that a reference gives, if its steps depend on the values of tensors."""
    if (trace := trace_of(case)) is None or not trace.looked:
        return None
    steps = sorted((name, step.shape) for name, step in trace.steps.items())
    nodes = {node: number for number, node in enumerate(walk(*trace.listing.program.values()))}
    texts = [to_text(node.with_args(*(variable(f"t{nodes[arg]}") for arg in node.args))) for node in nodes]
    return f"{zlib.crc32(repr((texts, steps)).encode()):08x}"


def marked(case: Case, text: str) -> str:
    """The text of a formula that comes from the case's trace, so that it is refused where that trace does not hold."""
    mark = None if formula_of(case) else _mark(case)
    return f'traced("{mark}"); {text}' if mark else text


def _membership(case: Case, output: str) -> tuple[str, dict[Node, Node]]:
    """The list that an output belongs to, and the member of each list that goes with it."""
    for group, members in case.lists.items():
        if output in members:
            alike = {name: others for name, others in case.lists.items() if len(others) == len(members)}
            return group, {variable(name): variable(others[members.index(output)]) for name, others in alike.items()}
    return output, {}


def format_program(case: Case, program: Program) -> str:
    """The text that binds to this program; one formula stands for a whole list where its members agree."""
    program, general = dict(program), dict[str, set[Node]]()
    for name, tree in program.items():
        tree = program[name] = abbreviated(tree, case.outputs[name].dtype.name)
        group, members = _membership(case, name)
        general.setdefault(group, set()).add(substitute(tree, {member: whole for whole, member in members.items()}))
    shown: Program = {}
    for group, trees in general.items():
        shown |= {group: trees.pop()} if len(trees) == 1 else {name: program[name] for name in case.lists[group]}
    listing = listing_of(case)
    return marked(case, program_text(shown, listing.names_in(shown) if listing else None))


def shaped_for_output(evaluator: Evaluator, tree: Node, *, broadcast: bool = True) -> Node:
    """The tree, checked against the output's shape. Axes of length 1 may come and go."""
    shape, wanted = evaluator.type(tree).shape, evaluator.output.shape
    _check_expansion(evaluator, tree)
    if shape == wanted or tree.op == "store":
        return tree
    if [n for n in shape if n != 1] == [n for n in wanted if n != 1]:
        return tree if shape == wanted[len(wanted) - len(shape) :] else call("reshape", tree, shape=wanted)
    if broadcasts_to(shape, wanted) and (broadcast or not any(evaluator.tensor(node) for node in walk(tree))):
        return tree
    raise InputError(
        tr(
            "the formula gives shape {shape} but {output} has shape {wanted}; correct one of them",
            shape=shape,
            output=evaluator.name,
            wanted=wanted,
        )
    )


def _check_expansion(evaluator: Evaluator, tree: Node) -> None:
    """Strides of 0 and broadcasting let a few bytes describe days of work."""
    case = evaluator.case
    stored = sum(t.storage.size for t in case.tensors.values()) + sum(o.storage_size for o in case.outputs.values())
    sizes = [math.prod(evaluator.type(node).shape) for node in walk(tree) if node.op in FUNCTIONS]
    largest = max(*sizes, evaluator.output.size, *(tensor.size for tensor in case.tensors.values()), 0)
    if largest > max(MAX_HELD_ELEMENTS, MAX_EXPANSION * stored):
        raise InputError(
            tr(
                "{stored:,} stored elements expand to {largest:,}, past {most_expansion:,} times as many; "
                "check the shapes and strides, or use a smaller case",
                stored=stored,
                largest=largest,
                most_expansion=MAX_EXPANSION,
            )
        )
