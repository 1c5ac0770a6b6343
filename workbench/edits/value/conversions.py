"""A conversion inserted, changed or removed, and bits read as another type."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.case.dtypes import DTYPES, bit_width, float_format, kind_of, widen
from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.mechanisms import INTEGER_THROUGH_FLOAT
from workbench.edits.value.steps import narrow_floats, rounds, working_floats
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.noise.model import working_dtype
from workbench.formula.noise.opaque import OPAQUE
from workbench.formula.noise.sums import is_matrix_product
from workbench.formula.parse import expression
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.stepwise import unconverted
from workbench.formula.tree import Node, call, rebuild
from workbench.messages import Message, later, tr
from workbench.rules import priors

# Each rounding mode's summary, and what it adds to the cost.
_MODES = {
    "zero": (later("{subject} is rounded toward zero to {target}"), 0),
    "away": (later("{subject} is rounded with ties away from zero to {target}"), 0.5),
    "even": (later("{subject} is rounded to nearest even to {target}"), 0),
    "down": (later("{subject} is rounded down to {target}"), 2),
    "up": (later("{subject} is rounded up to {target}"), 2.5),
    "odd": (later("{subject} is rounded to odd to {target}"), 3),
}
_INTEGERS = ("int32", "int16", "int8", "uint8", "uint16", "uint32")
_PASSES = later("{subject} passes through {target}")
_TRUNCATED = later("{subject} is truncated to an integer")
_LOST = later("{subject} acts as 0: it does not reach the kernel, or is truncated to an integer")
_TOP_BIT = later("{subject} has its top bit flipped: a code with an offset of 8 is confused with a signed one")
_WRAPS = later("{subject} acts as {acts} where it is {value}: its 4 bits wrap round")
# The options of a conversion, what they add to its cost, and its summary.
Variants = list[tuple[dict[str, Any], float, str]]
_FLOAT_THROUGH_FLOAT: Variants = [
    ({}, 0, _PASSES),
    ({"round": "zero"}, 3, later("{subject} passes through {target}, rounded toward zero")),
    ({"round": "away"}, 5, later("{subject} passes through {target}, with ties rounded away from zero")),
    ({"saturate": True}, 4, later("{subject} passes through {target}, which saturates")),
]
_INTEGER_THROUGH_FLOAT: Variants = [
    ({}, 0, _PASSES),
    ({"saturate": True}, 1, later("{subject} passes through {target}, and saturates when it is converted back")),
    ({"saturate": "lowest"}, 2, later("{subject} passes through {target}; overflow gives the minimum")),
]
_FLOATS = ("float32", "float64", "float16", "bfloat16")


_SCALAR_MIX_UPS = (("float32", "int32"), ("int32", "float32"), ("float16", "bfloat16"), ("bfloat16", "float16"))


class ConversionEdit(NamedTuple):
    apply: Callable[[Node], Node]
    cost: float
    mechanism: str
    summary: str  # a template with `{subject}` and `{target}`
    target: str = ""


def _through(*dtypes: str, **how: Any) -> Callable[[Node], Node]:
    def apply(node: Node) -> Node:
        for dtype in dtypes[:-1]:
            node = call(dtype, node)
        return call(dtypes[-1], node, **how)

    return apply


def _with_leading_one(dtype: Any, node: Node) -> Node:
    smallest = 2.0 ** float_format(dtype).min_exponent
    return expression(f"where(abs(x) < {smallest}, (x + copysign({smallest}, x)) / 2, x)", x=node)


def _mantissa_mechanism(context: EditContext, node: Node, bits: int) -> str:
    """TF32 and HF32 are what a matrix unit does to its operands. Other lost bits must not be allowed with them."""
    users = context.users.get(node, [])
    while any(family(user) == "move" for user in users):
        users = [last for user in users for last in (context.users[user] if family(user) == "move" else [user])]
    of_product = any(is_matrix_product(user) or user.op == "reference" for user in users)
    return "reduced mantissa" if of_product and bits >= priors.TF32_BITS else "intermediate precision"


def _float_conversions(context: EditContext, node: Node) -> Iterator[ConversionEdit]:
    scalar = context.is_scalar(node)
    own = context.evaluator.type(node).dtype
    mechanism = "narrowed scalar" if scalar else "intermediate precision"
    for rank, dtype in enumerate(working_floats(context) if scalar else narrow_floats(context)):
        if own is None or own.name != dtype:
            cost = 5.0 + min(rank, 1) - scalar
            for how, extra, summary in _FLOAT_THROUGH_FLOAT:
                yield ConversionEdit(_through(dtype, **how), cost + extra, mechanism, summary, dtype)
    if unconverted(node).op == "constant":  # nobody converts a number that is written in the code
        return
    if scalar:
        is_fraction = abs(context.evaluator.full(node)) < 1
        yield ConversionEdit(_through("int32"), 6, mechanism, _LOST if is_fraction else _TRUNCATED)
        yield ConversionEdit(_through("int32", round="even"), 9, mechanism, later("{subject} is rounded to an integer"))
        return
    for dtype in dict.fromkeys([own.name if own else "float32", "float32"]):
        summary = later("{subject} has its subnormal values flushed to zero")
        yield ConversionEdit(_through(dtype, flush=True), 8, "flushed subnormals", summary)
    if own is not None and own.itemsize == 1:  # such a type is often decoded by hand
        summary = later("{subject} has its subnormal values decoded with a leading 1, as if they were normal")
        yield ConversionEdit(functools.partial(_with_leading_one, own), 8, "dtype mismatch", summary)
    if own is None or own.itemsize > 2:
        for bits, cost, matrix_format in (
            (priors.TF32_BITS, 6.5, later("{bits} mantissa bits (TF32 or HF32)")),
            (priors.TF32_BITS + 1, 8, later("{bits} mantissa bits (HF32)")),
        ):
            mechanism = _mantissa_mechanism(context, node, bits)
            template = matrix_format if mechanism == "reduced mantissa" else later("{bits} mantissa bits")
            target = tr(template, bits=bits)
            for mode in ("even", "zero", "away"):
                summary, extra = _MODES[mode]
                apply = _through("float32", mantissa=bits, round=None if mode == "even" else mode)
                yield ConversionEdit(apply, cost + extra, mechanism, summary, target)
    yield ConversionEdit(_through("int32"), 11, "dtype mismatch", _TRUNCATED)


def _integer_conversions(context: EditContext, node: Node) -> Iterator[ConversionEdit]:
    scalar = context.is_scalar(node)
    own = context.evaluator.type(node).dtype
    home = context.dtype.name if kind_of(context.dtype) == "int" and context.dtype.itemsize >= 4 else "int64"
    mechanism = "narrowed scalar" if scalar else INTEGER_THROUGH_FLOAT
    for rank, dtype in enumerate(_FLOATS):
        cost = 5.0 + min(rank, 2) - scalar
        for how, extra, summary in _INTEGER_THROUGH_FLOAT if rank < 2 else _INTEGER_THROUGH_FLOAT[:1]:
            yield ConversionEdit(_through(dtype, home, **how), cost + extra, mechanism, summary, dtype)
    mechanism = "narrowed scalar" if scalar else "narrowed integer"
    for rank, dtype in enumerate(_INTEGERS):
        if own is None or own.name != dtype:
            cost = 6 + min(rank, 2) / 2 - scalar
            if not scalar and own is not None and own.itemsize == DTYPES[dtype].itemsize:  # no bit is lost
                yield ConversionEdit(
                    _through(dtype), cost, "dtype mismatch", later("{subject} is read as {target}"), dtype
                )
            else:
                yield ConversionEdit(_through(dtype), cost, mechanism, later("{subject} wraps to {target}"), dtype)
            summary = later("{subject} saturates to {target}")
            yield ConversionEdit(_through(dtype, saturate=True), cost + 2, mechanism, summary, dtype)


def _conversions(context: EditContext, node: Node) -> Iterator[ConversionEdit]:
    if context.kind(node) != "bool":
        yield from (_float_conversions if context.kind(node) == "float" else _integer_conversions)(context, node)


def as_sound(edit: Edit) -> Edit:
    return replace(edit, cost=3, mechanism="evaluation order", sound=True)


def inserted(context: EditContext) -> Iterator[Edit]:
    """One value passes through another type."""
    wide = working_dtype(context.evaluator).name
    for site in context.sites:
        node = site.node
        is_converted = node.op in CONVERSIONS and node.op != wide
        if is_converted or family(node) in ("move", "source") and node is not context.tree:
            continue
        for apply, cost, mechanism, summary, target in _conversions(context, node):
            cost += 3 * (unconverted(node).op == "constant")
            edit = context.edit(site, apply(node), cost, mechanism, summary, target=target)
            is_permitted = context.may_round(node, target) and apply(node) is call(target, node)
            yield as_sound(edit) if is_permitted else edit
        is_wide = context.kind(node) == "float" and (context.is_scalar(node) or node.op in OPAQUE)
        if site == Site(node) and (rounds(context, node) or is_wide):
            summary = later("{subject} is rounded to {target}")
            yield as_sound(context.edit(node, call(wide, node), 0, "", summary, target=wide))


def _product_operands(context: EditContext) -> dict[tuple[Node, ...], Message]:
    return {node.args: tr("each operand of {op}", op=node.op) for node in context.nodes if family(node) == "product"}


def inserted_together(context: EditContext) -> Iterator[Edit]:
    """All the inputs, or both operands of a product, pass through the same type."""
    operands = _product_operands(context)
    for group, subject in ({tuple(context.tensors): tr("each input")} | operands).items():
        members = [node for node in group if context.kind(node) == context.kind(group[0])]
        if len(members) < 2:
            continue
        for apply, cost, mechanism, summary, target in _conversions(context, members[0]):
            if group not in operands:
                cost += 1
            elif mechanism == "reduced mantissa":
                cost -= 2  # matrix units do exactly this, so it outranks float16, which has as many mantissa bits
            else:
                cost += 0.5
            changes = {node: apply(node) for node in members}
            yield context.edit_all(changes, cost, mechanism, tr(summary, subject=subject, target=target))


def any_mantissa(context: EditContext) -> Iterator[Edit]:
    """Inputs, the operands of a product or the result keep an unusual number of bits."""
    groups = {tuple(context.tensors): tr("each input"), (context.tree,): tr("the result")}
    for group, subject in (groups | _product_operands(context)).items():
        members = [node for node in group if context.kind(node) == "float"]
        if not members:
            continue
        for bits, mode in itertools.product(range(2, 21), ("even", "zero")):
            tree = context.replaced({node: call("float32", node, mantissa=bits, round=mode) for node in members})
            summary = tr(_MODES[mode][0], subject=subject, target=tr("{bits} mantissa bits", bits=bits))
            yield Edit(tree, 12, _mantissa_mechanism(context, members[0], bits), summary)


def _in_floats(context: EditContext, dtype: str) -> Node:
    def converted(old: Node, new: Node) -> Node:
        if old not in context.users or context.kind(old) != "int":
            return new
        is_arithmetic = old.op in FUNCTIONS and (FUNCTIONS[old.op].ulps or family(old) in ("sum", "product"))
        is_index = any(user.op.startswith(("take", "index")) for user in context.users[old])
        return call(dtype, new) if is_arithmetic or old.op == "variable" and not is_index else new

    return rebuild(context.tree, converted)


def integers_in_floats(context: EditContext) -> Iterator[Edit]:
    """Integer arithmetic done in a float type from start to finish."""
    if kind_of(context.dtype) == "float" or not any(context.kind(node) == "int" for node in context.tensors):
        return
    for rank, dtype in enumerate(_FLOATS):
        tree = _in_floats(context, dtype)
        summary = tr("the integers are computed in {dtype}", dtype=dtype)
        yield Edit(tree, 5.5 + min(rank, 2), INTEGER_THROUGH_FLOAT, summary)
        if rank < 2:
            summary = tr("the integers are computed in {dtype}, and saturate when stored", dtype=dtype)
            for cost, saturate in ((7, True), (8, "lowest")):
                stored = call(context.dtype.name, tree, saturate=saturate)
                yield Edit(stored, cost + rank, INTEGER_THROUGH_FLOAT, summary)


def _variants(dtype: str, from_float: bool) -> Iterator[tuple[dict[str, Any], float, str, str]]:
    to_float = kind_of(DTYPES[dtype]) == "float"
    for mode, (summary, cost) in _MODES.items():
        if (to_float or from_float) and mode != ("even" if to_float else "zero"):
            yield {"round": mode}, 4.5 + cost, "rounding mode", summary
    yield {"saturate": True}, 4.5, "saturation", later("{subject} saturates at the ends of {target}")
    if to_float:
        yield {"flush": True}, 6, "flushed subnormals", later("{subject} is flushed to zero where it is subnormal")
    elif from_float:
        summary = later("{subject} becomes the lowest {target} where it is out of range")
        yield {"saturate": "lowest"}, 7, "saturation", summary


def _changed_conversion(context: EditContext, node: Node) -> Iterator[Edit]:
    (x,) = node.args
    edit = functools.partial(context.edit, node, target=node.op)
    wide = node.op == working_dtype(context.evaluator).name and context.kind(x) == "float" and not node.options
    for how, cost, mechanism, summary in _variants(node.op, context.kind(x) == "float"):
        # One inner step rounded another way looks just like another order of evaluation.
        if not (wide and "round" in how and node is not context.tree):
            yield edit(node.with_options(**how), cost + 1, mechanism, summary)
    summary = later("{subject} is not rounded to {target}")
    left_out = edit(x, 6, "intermediate precision", summary)
    yield as_sound(left_out) if wide or context.may_round(node, node.op) and not node.options else left_out
    if node.options:
        yield edit(call(node.op, x), 6, "rounding mode", later("{subject} becomes {target} in the default way"))
    if other := {"float16": "bfloat16", "bfloat16": "float16"}.get(node.op):
        yield edit(call(other, x), 7, "dtype mismatch", later("{subject} becomes {other}, not {target}"), other=other)


def changed(context: EditContext) -> Iterator[Edit]:
    """The final store, or a conversion in the formula, has other settings or is left out."""
    root = context.tree
    stored = context.dtype.name
    if stored != "bool" and root.op != stored:
        for how, cost, mechanism, summary in _variants(stored, context.kind(root) == "float"):
            yield context.edit(root, call(stored, root, **how), cost, mechanism, summary, target=stored)
    if kind_of(context.dtype) == "int" and context.kind(root) == "float":
        for op, summary in (
            ("floor", later("{subject} is rounded with ties up")),
            ("trunc", later("{subject} has a half added and is truncated")),
        ):
            yield context.edit(root, call(op, call("add", root, 0.5)), 6.5, "rounding mode", summary)
    for node in context.nodes:
        if node.op in CONVERSIONS and node.op != "bool":
            yield from _changed_conversion(context, node)


def _mistakable(dtype: Any) -> Iterator[tuple[str, float]]:
    for name in (*_FLOATS, *_INTEGERS, "int64", "float8_e4m3fn", "float8_e5m2"):
        apart = abs(math.log2(DTYPES[name].itemsize / dtype.itemsize))
        if name != dtype.name and (apart == 0 or apart == 1 and kind_of(DTYPES[name]) == kind_of(dtype)):
            yield name, 7.5 + apart + (kind_of(DTYPES[name]) != kind_of(dtype))


def reinterpreted(context: EditContext) -> Iterator[Edit]:
    """Bits are read, or written, as another type."""
    mismatch = "dtype mismatch"
    dtypes = {node: context.evaluator.full(node).dtype for node in context.tensors}
    summary = later("{subject} has its {held} bits read as {read}")
    for node, dtype in dtypes.items():
        alike = [other for other in dtypes if dtypes[other] == dtype]
        for read, cost in _mistakable(dtype):
            yield context.edit(
                node, call("view", node, dtype=read), cost, mismatch, summary, held=dtype.name, read=read
            )
            if len(alike) > 1 and node is alike[0]:
                tree = context.replaced({other: call("view", other, dtype=read) for other in alike})
                yield Edit(tree, cost, mismatch, tr(summary, subject=tr("each input"), held=dtype.name, read=read))
    for node in context.scalars:
        summary = later("{subject} is passed as {held} and its bits are read as {read}")
        for held, read in _SCALAR_MIX_UPS:
            new = call("bitcast", call(held, node), dtype=read)
            yield context.edit(node, new, 9, mismatch, summary, held=held, read=read)
        summary = later("{subject} has its first four bytes read as {read}")
        for read in ("float32", "int32"):
            yield context.edit(node, call("view", node, dtype=read), 9, mismatch, summary, read=read)
    if bit_width(context.dtype) < 8:
        return
    summary = later("{subject} is written as {dtype} bits")
    for name, cost in _mistakable(context.dtype):
        same_width = DTYPES[name].itemsize == context.dtype.itemsize
        if same_width or context.can_hold(context.tree, 1 << 21):
            written = call("bitcast" if same_width else "view", call(name, context.tree), dtype=context.dtype.name)
            yield context.edit(context.tree, written, cost + 1, mismatch, summary, dtype=name)


def _four_bit_fields(context: EditContext) -> dict[int, list[Node]]:
    """By their lowest value: -8 if they are signed, and else 0."""
    fields = defaultdict(list)
    for node in context.nodes:
        is_field = node.op in ("bitwise_and", "right_shift", "mod") or node in context.tensors
        if is_field and context.kind(node) == "int" and context.can_hold(node):
            values = widen(context.evaluator.full(node))
            if values.size and values.min() >= -8 and 3 < values.max() < 16:
                fields[-8 if values.min() < 0 else 0].append(node)
    return fields


def packed_signs(context: EditContext) -> Iterator[Edit]:
    """A field of a few bits gets the wrong sign, or wraps round at one end of its range."""
    for low, fields in _four_bit_fields(context).items():
        other = "uint4" if low else "int4"
        slips = [
            (f"{other}(x)", 6, "dtype mismatch", later("{subject} is read as {target}"), {"target": other}),
            (f"x ^ {low or 8}", 7, "dtype mismatch", _TOP_BIT, {}),
        ]
        for value, acts in ((low, low + 16), (low + 15, low - 1)):
            words = {"acts": str(acts), "value": str(value)}
            slips.append((f"where(x == {value}, {acts}, x)", 8, "narrowed integer", _WRAPS, words))
        # The fields of one packed tensor are unpacked by the same code.
        alike = [tuple(node for node in fields if node.args[:1] == field.args[:1]) for field in fields if field.args]
        for some in dict.fromkeys([*alike, *((field,) for field in fields)]):
            for form, cost, mechanism, summary, words in slips:
                changes = {field: expression(form, x=field) for field in some}
                yield context.edit_together(changes, cost, mechanism, summary, **words)


def compared_as_integers(context: EditContext) -> Iterator[Edit]:
    """As in an atomic maximum or a radix sort. That is right only for numbers that are not negative."""
    summary = later("{subject} compares the bits of its floats as {dtype}, which misorders negative numbers")
    for node in context.nodes:
        if family(node) in ("extreme", "rank") and context.kind(node.args[0]) == "float" and "pool" not in node.op:
            for dtype in ("int32", "uint32"):
                new = node.with_args(call("bitcast", call("float32", node.args[0]), dtype=dtype))
                if family(node) == "extreme":
                    new = call("bitcast", call(dtype, new), dtype="float32")
                yield context.edit(node, new, 8, "dtype mismatch", summary, dtype=dtype)
