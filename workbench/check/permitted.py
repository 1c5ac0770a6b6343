"""The computations that count as correct for a case. Its formula is the first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.case import Case
from workbench.case.dtypes import DTYPES, bit_width, kind_of
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.noise.sums import is_matrix_product
from workbench.formula.program import bind, expected, formula_of, reference_program
from workbench.formula.tree import Node, Program, call, constant, rebuild, substitute, variable, walk
from workbench.messages import tr


class Permitted(NamedTuple):
    program: Program
    remark: str = ""  # how it differs from the first


def permitted(case: Case) -> Iterator[Permitted]:
    if (program := expected(case)) is None:
        raise InputError(
            tr("{case}: there is nothing to judge it by; give a formula, a reference or a golden", case=case.name)
        )
    yield Permitted(program)
    if any(scalar.value is None for scalar in case.scalars.values()) and formula_of(case):
        return
    forms = catalogue.permitted_forms(case) if case.formula is None and case.op else {}
    for text, practice in list(forms.items())[1:]:
        yield Permitted(bind(case, text), practice or tr("another form that the operator permits"))
    guarded = {name: _with_empty_rows_as_zero(tree) for name, tree in program.items()}
    if guarded != program:
        yield Permitted(guarded, tr("zeros for a row of attention that is wholly masked"))
    if case.reference is None:
        return
    own = reference_program(case)
    if own != program:
        yield Permitted(own, tr("what the reference function computes"))
    if formula_of(case):
        return
    for dtype in ("float64", "float32"):
        narrower = [
            variable(name)
            for name, tensor in case.tensors.items()
            if kind_of(tensor.dtype) == "float" and 16 <= bit_width(tensor.dtype) < bit_width(DTYPES[dtype])
        ]
        if narrower:
            wide = {node: call(dtype, node) for node in narrower}
            yield Permitted(
                {name: substitute(tree, wide) for name, tree in own.items()},
                tr("the reference in {dtype}", dtype=dtype),
            )


def _with_empty_rows_as_zero(tree: Node) -> Node:
    """A softmax of nothing but -inf is NaN. Where it feeds a matrix product, attention kernels give zeros."""
    products = [node for node in walk(tree) if is_matrix_product(node)]
    shifts = {node.args[0].args[1] for node in walk(*products) if node.op == "exp" and node.args[0].op == "subtract"}
    shifts = {node for node in shifts if node.op == "max"}

    def guarded(old: Node, new: Node) -> Node:
        if old.op == "exp" and old.args[0].op == "subtract" and old.args[0].args[1] in shifts:
            return call("where", call("equal", new.args[0].args[1], constant(float("-inf"))), 0, new)
        if old.op == "divide" and old.args[1].op == "sum" and not shifts.isdisjoint(walk(old.args[1])):
            weights, total = new.args
            return call("divide", weights, call("where", call("equal", total, 0), 1, total))
        return new

    return rebuild(tree, guarded)
