"""The edits that the hypothesis bench offers for a formula. Any of them can be on together."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from workbench.case import Case, dense_strides
from workbench.case.dtypes import bit_width, kind_of
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.parse import expression
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import Node, Program, call, rebuild, walk
from workbench.messages import tr

_MOST_INPUTS, _MOST_STEPS = 3, 4
# Steps that make no new value, so that rounding them would only repeat another switch.
_EXACT = {*CONVERSIONS, "where", "maximum", "minimum", "clip", "abs", "negative"}
_CHOOSING = ("move", "extreme", "rank", "leaf")


@dataclass(frozen=True)
class Switch:
    label: str
    change: Callable[[Node], Node]
    at: Callable[[Node], bool] | None = None  # the nodes that it changes; by default the result


def switched(program: Program, switches: Sequence[Switch]) -> Program:
    """Switches on the same node apply in the order given."""

    def edited(root: Node) -> Node:
        def change(old: Node, new: Node) -> Node:
            mine = [switch for switch in switches if (switch.at(old) if switch.at else old is root)]
            return functools.reduce(lambda node, switch: switch.change(node), mine, new)

        return rebuild(root, change)

    return {name: edited(tree) for name, tree in program.items()}


def switches_for(case: Case, program: Program) -> list[Switch]:
    return [*_on_inputs(case, program), *_on_steps(case, program), *_on_result(case)]


def _wrap(template: str) -> Callable[[Node], Node]:
    return lambda node: expression(template, it=node)


def _on_inputs(case: Case, program: Program) -> Iterator[Switch]:
    used = {node.get("name") for node in walk(*program.values()) if node.op == "variable"}
    groups = {name: set(case.lists.get(name, [name])) & used for name in case.grouped(case.inputs)}
    for name, members in [(name, members) for name, members in groups.items() if members][:_MOST_INPUTS]:

        def is_member(node: Node, members: set[str] = members) -> bool:
            return node.op == "variable" and node.get("name") in members

        def dense(node: Node) -> Node:
            return call("view", node, strides=dense_strides(case.tensors[node.get("name")].shape))

        if any(not case.tensors[member].contiguous for member in members & case.tensors.keys()):
            yield Switch(tr("{name} is read as if contiguous", name=name), dense, is_member)
        dtype = case.inputs[min(members)].dtype
        scalar = min(members) in case.scalars
        if kind_of(dtype) == "int":
            label = tr("{name} passes through float32", name=name)
            yield Switch(label, _wrap(f"{dtype.name}(float32(it))"), is_member)
            if bit_width(dtype) > 32:
                yield Switch(tr("{name} saturates to int32", name=name), _wrap("int32(it, saturate=True)"), is_member)
        elif kind_of(dtype) == "float" and bit_width(dtype) > 16:
            roundings = {"float16": "float16(it)", "TF32": "float32(it, mantissa=10)"}
            if scalar:
                roundings = {narrow: f"{narrow}(it)" for narrow in ("float32", "float16", "bfloat16")}
            for narrow, text in roundings.items():
                yield Switch(tr("{name} is rounded to {dtype}", name=name, dtype=narrow), _wrap(text), is_member)


def _on_steps(case: Case, program: Program) -> Iterator[Switch]:
    steps: dict[str, None] = {}
    for name, tree in program.items():
        evaluator = Evaluator(case, name)
        computing = [n for n in walk(tree) if n.args and n.op not in _EXACT and family(n) not in _CHOOSING]
        steps |= {node.op: None for node in computing if evaluator.type(node).kind == "float"}
    dtypes = [value.dtype for value in (*case.tensors.values(), *case.outputs.values())]
    narrow = next((dtype.name for dtype in dtypes if dtype.name in ("float16", "bfloat16")), "float16")
    for op in list(steps)[:_MOST_STEPS]:

        def is_step(node: Node, op: str = op) -> bool:
            return node.op == op

        if "accumulate" in FUNCTIONS[op].options:
            label = tr("{op} accumulates in {dtype}", op=op, dtype=narrow)
            yield Switch(label, lambda node: node.with_options(accumulate=narrow), is_step)
        yield Switch(tr("each {op} is rounded to {dtype}", op=op, dtype=narrow), _wrap(f"{narrow}(it)"), is_step)


def _on_result(case: Case) -> Iterator[Switch]:
    outputs = list(case.outputs.values())
    if len({output.dtype for output in outputs}) == 1:
        dtype = outputs[0].dtype
        if kind_of(dtype) == "float":
            yield Switch(tr("the result is rounded toward zero"), _wrap(f"{dtype.name}(it, round='zero')"))
            yield Switch(tr("subnormal results are flushed"), _wrap(f"{dtype.name}(it, flush=True)"))
            yield Switch(tr("NaN results become 0"), _wrap("where(isnan(it), 0, it)"))
        elif kind_of(dtype) == "int":
            yield Switch(tr("the result passes through float64"), _wrap(f"{dtype.name}(float64(it))"))
            yield Switch(tr("the result saturates"), _wrap(f"{dtype.name}(it, saturate=True)"))
    if all(output.before is not None for output in outputs):
        yield Switch(tr("nothing is written"), _wrap("unwritten"))
        for block in (8, 32):
            if all(output.shape for output in outputs) and any(o.shape[-1] % block < o.shape[-1] for o in outputs):
                whole = f"position(-1) < size(-1) // {block} * {block}"
                label = tr("only whole blocks of {size} are written", size=block)
                yield Switch(label, _wrap(f"where({whole}, it, unwritten)"))
    if len(outputs) == 1 and not outputs[0].contiguous:
        strides = dense_strides(outputs[0].shape)
        yield Switch(tr("the result is written as if contiguous"), _wrap(f"store(it, strides={strides})"))
