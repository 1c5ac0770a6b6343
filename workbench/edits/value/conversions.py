"""A conversion inserted, changed or removed, and bits read as another type."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from workbench.case.dtypes import DTYPES, bit_width, kind_of
from workbench.edits.context import Edit, EditContext, Site, family
from workbench.edits.value.steps import narrow_floats, rounds
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.model import working_dtype
from workbench.formula.noise.sums import is_matrix_product
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import Node, call, rebuild

_MODES = {
    "zero": ("toward zero", 0), "away": ("with ties away from zero", 0.5), "even": ("to nearest even", 0),
    "down": ("down", 2), "up": ("up", 2.5), "odd": ("to odd", 3),
}  # fmt: skip
_TF32_BITS = 10
_INTEGERS = ("int32", "int16", "int8", "uint8", "uint16", "uint32")
_FLOATS = ("float32", "float64", "float16", "bfloat16")

# A way to change a value: how, at what cost, by which mechanism, and in what words.
Passage = tuple[Callable[[Node], Node], float, str, str]


def _through(*dtypes: str, **how: Any) -> Callable[[Node], Node]:
    def apply(node: Node) -> Node:
        for dtype in dtypes[:-1]:
            node = call(dtype, node)
        return call(dtypes[-1], node, **how)

    return apply


def _mantissa_mechanism(context: EditContext, node: Node, bits: int) -> str:
    """TF32 and HF32 are what a matrix unit does to its operands. Other lost bits must not be allowed with them."""
    users = context.users.get(node, [])
    while any(family(user) == "move" for user in users):
        users = [later for user in users for later in (context.users[user] if family(user) == "move" else [user])]
    of_product = any(is_matrix_product(user) or user.op == "reference" for user in users)
    return "reduced mantissa" if of_product and bits >= _TF32_BITS else "intermediate precision"


def _float_passages(context: EditContext, node: Node) -> Iterator[Passage]:
    scalar, own = context.is_scalar(node), context.evaluator.type(node).dtype
    mechanism = "narrowed scalar" if scalar else "intermediate precision"
    for rank, dtype in enumerate(narrow_floats(context)):
        if own is None or own.name != dtype:
            cost = 5.0 + min(rank, 1) - scalar
            yield _through(dtype), cost, mechanism, f"passes through {dtype}"
            yield _through(dtype, round="zero"), cost + 3, mechanism, f"passes through {dtype}, rounded toward zero"
            yield _through(dtype, round="away"), cost + 5, mechanism, f"passes through {dtype}, with ties away"
            yield _through(dtype, saturate=True), cost + 4, mechanism, f"passes through {dtype}, which saturates"
    if scalar:
        yield _through("int32"), 6, mechanism, "is truncated to an integer"
        yield _through("int32", round="even"), 9, mechanism, "is rounded to an integer"
        return
    for dtype in dict.fromkeys([own.name if own else "float32", "float32"]):
        yield _through(dtype, flush=True), 8, "flushed subnormals", "has its subnormal values flushed to zero"
    for bits, cost in ((10, 6.5), (11, 8)) if own is None or own.itemsize > 2 else ():
        for mode in ("even", "zero", "away"):
            words = f"is rounded {_MODES[mode][0]} to {bits} mantissa bits"
            if (kind := _mantissa_mechanism(context, node, bits)) == "reduced mantissa":
                words += " (TF32 or HF32)" if bits == _TF32_BITS else " (HF32)"
            how = _through("float32", mantissa=bits, round=None if mode == "even" else mode)
            yield how, cost + _MODES[mode][1], kind, words
    yield _through("int32"), 11, "dtype mismatch", "is truncated to an integer"


def _integer_passages(context: EditContext, node: Node) -> Iterator[Passage]:
    scalar, own = context.is_scalar(node), context.evaluator.type(node).dtype
    home = context.dtype.name if kind_of(context.dtype) == "int" and context.dtype.itemsize >= 4 else "int64"
    for rank, dtype in enumerate(_FLOATS):
        mechanism, cost = "narrowed scalar" if scalar else "integer through float", 5.0 + min(rank, 2) - scalar
        words = f"passes through {dtype}"
        yield _through(dtype, home), cost, mechanism, words
        if rank < 2:
            yield _through(dtype, home, saturate=True), cost + 1, mechanism, f"{words}, and saturates on the way back"
            yield _through(dtype, home, saturate="lowest"), cost + 2, mechanism, f"{words}; overflow gives the minimum"
    for rank, dtype in enumerate(_INTEGERS):
        if own is None or own.name != dtype:
            mechanism, cost = "narrowed scalar" if scalar else "narrowed integer", 6 + min(rank, 2) / 2 - scalar
            yield _through(dtype), cost, mechanism, f"wraps to {dtype}"
            yield _through(dtype, saturate=True), cost + 2, mechanism, f"saturates to {dtype}"


def _passages(context: EditContext, node: Node) -> Iterator[Passage]:
    if context.kind(node) != "bool":
        yield from (_float_passages if context.kind(node) == "float" else _integer_passages)(context, node)


def inserted(context: EditContext) -> Iterator[Edit]:
    """One value passes through another type."""
    wide = working_dtype(context.evaluator).name
    for site in context.sites:
        node = site.node
        if (
            node.op in CONVERSIONS
            and node.op != wide
            or family(node) in ("move", "source")
            and node is not context.tree
        ):
            continue
        for apply, cost, mechanism, words in _passages(context, node):
            yield context.edit(site, apply(node), cost + 2 * (node.op == "constant"), mechanism, words)
        if site == Site(node) and (rounds(context, node) or context.is_scalar(node) and context.kind(node) == "float"):
            yield context.edit(node, call(wide, node), 3, "evaluation order", f"is rounded to {wide}", sound=True)


def inserted_together(context: EditContext) -> Iterator[Edit]:
    """All the inputs, or both operands of a product, pass through the same type."""
    groups = {tuple(context.tensors): "each input"}
    groups |= {node.args: f"each operand of {node.op}" for node in context.nodes if family(node) == "product"}
    for group, subject in groups.items():
        members = [node for node in group if context.kind(node) == context.kind(group[0])]
        for apply, cost, mechanism, words in _passages(context, members[0]) if len(members) > 1 else ():
            tree = context.replaced({node: apply(node) for node in members})
            # Matrix units do exactly this, so it outranks float16, which has as many mantissa bits.
            usual = "operand" in subject and mechanism == "reduced mantissa"
            yield Edit(
                tree, cost + (-2 if usual else 0.5 if "operand" in subject else 1), mechanism, f"{subject} {words}"
            )


def any_mantissa(context: EditContext) -> Iterator[Edit]:
    """Inputs, the operands of a product or the result keep an unusual number of bits."""
    groups = {tuple(context.tensors): "each input", (context.tree,): "the result"}
    groups |= {node.args: f"each operand of {node.op}" for node in context.nodes if family(node) == "product"}
    for group, subject in groups.items():
        members = [node for node in group if context.kind(node) == "float"]
        for bits in range(2, 21) if members else ():
            for mode in ("even", "zero"):
                tree = context.replaced({node: call("float32", node, mantissa=bits, round=mode) for node in members})
                summary = f"{subject} is rounded {_MODES[mode][0]} to {bits} mantissa bits"
                yield Edit(tree, 12, _mantissa_mechanism(context, members[0], bits), summary)


def integers_in_floats(context: EditContext) -> Iterator[Edit]:
    """Integer arithmetic done in a float type from start to finish."""
    if kind_of(context.dtype) == "float" or not any(context.kind(node) == "int" for node in context.tensors):
        return
    for rank, dtype in enumerate(_FLOATS):

        def in_float(old: Node, new: Node, dtype: str = dtype) -> Node:
            arithmetic = old.op in FUNCTIONS and (FUNCTIONS[old.op].ulps or family(old) in ("sum", "product"))
            value = old.op == "variable" and not any(
                user.op.startswith(("take", "index")) for user in context.users[old]
            )
            return (
                call(dtype, new)
                if old in context.users and context.kind(old) == "int" and (arithmetic or value)
                else new
            )

        tree, summary = rebuild(context.tree, in_float), f"the integers are computed in {dtype}"
        yield Edit(tree, 5.5 + min(rank, 2), "integer through float", summary)
        for cost, saturate in ((7, True), (8, "lowest")) if rank < 2 else ():
            stored = call(context.dtype.name, tree, saturate=saturate)
            yield Edit(stored, cost + rank, "integer through float", f"{summary}, and saturate when stored")


def _variants(dtype: str, from_float: bool) -> Iterator[tuple[dict[str, Any], float, str, str]]:
    to_float = kind_of(DTYPES[dtype]) == "float"
    for mode, (words, cost) in _MODES.items() if to_float or from_float else ():
        if mode != ("even" if to_float else "zero"):
            yield {"round": mode}, 4.5 + cost, "rounding mode", f"is rounded {words} to {dtype}"
    yield {"saturate": True}, 4.5, "saturation", f"saturates at the ends of {dtype}"
    if to_float:
        yield {"flush": True}, 6, "flushed subnormals", "is flushed to zero where it is subnormal"
    elif from_float:
        yield {"saturate": "lowest"}, 7, "saturation", f"becomes the lowest {dtype} where it is out of range"


def changed(context: EditContext) -> Iterator[Edit]:
    """The final store, or a conversion in the formula, has other settings or is left out."""
    root, stored = context.tree, context.dtype.name
    if stored != "bool" and root.op != stored:
        for how, cost, mechanism, words in _variants(stored, context.kind(root) == "float"):
            yield context.edit(root, call(stored, root, **how), cost, mechanism, words)
    if kind_of(context.dtype) == "int" and context.kind(root) == "float":
        for op, words in (("floor", "is rounded with ties up"), ("trunc", "has a half added and is truncated")):
            yield context.edit(root, call(op, call("add", root, 0.5)), 6.5, "rounding mode", words)
    for node in context.nodes:
        if node.op in CONVERSIONS and node.op != "bool":
            (x,) = node.args
            wide = node.op == working_dtype(context.evaluator).name and context.kind(x) == "float" and not node.options
            for how, cost, mechanism, words in _variants(node.op, context.kind(x) == "float"):
                # One inner step rounded another way looks just like another order of evaluation.
                if not (wide and "round" in how and node is not root):
                    yield context.edit(node, node.with_options(**how), cost + 1, mechanism, words)
            mechanism = "evaluation order" if wide else "intermediate precision"
            yield context.edit(node, x, 3 if wide else 6, mechanism, f"is not rounded to {node.op}", sound=wide)
            if node.options:
                yield context.edit(node, call(node.op, x), 6, "rounding mode", f"becomes {node.op} in the default way")
            for other in {"float16": ["bfloat16"], "bfloat16": ["float16"]}.get(node.op, []):
                yield context.edit(node, call(other, x), 7, "dtype mismatch", f"becomes {other}, not {node.op}")


def _mistakable(dtype: Any) -> Iterator[tuple[str, float]]:
    for name in (*_FLOATS, *_INTEGERS, "int64", "float8_e4m3fn", "float8_e5m2"):
        apart = abs(math.log2(DTYPES[name].itemsize / dtype.itemsize))
        if name != dtype.name and (apart == 0 or apart == 1 and kind_of(DTYPES[name]) == kind_of(dtype)):
            yield name, 7.5 + apart + (kind_of(DTYPES[name]) != kind_of(dtype))


def reinterpreted(context: EditContext) -> Iterator[Edit]:
    """Bits are read, or written, as another type."""
    dtypes = {node: context.evaluator.full(node).dtype for node in context.tensors}
    for node, dtype in dtypes.items():
        alike = [other for other in dtypes if dtypes[other] == dtype]
        for name, cost in _mistakable(dtype):
            words = f"has its {dtype.name} bits read as {name}"
            yield context.edit(node, call("view", node, dtype=name), cost, "dtype mismatch", words)
            if len(alike) > 1 and node is alike[0]:
                tree = context.replaced({other: call("view", other, dtype=name) for other in alike})
                yield Edit(tree, cost, "dtype mismatch", f"each input {words}")
    for node in context.scalars:
        for held, read in (
            ("float32", "int32"),
            ("int32", "float32"),
            ("float16", "bfloat16"),
            ("bfloat16", "float16"),
        ):
            words = f"is passed as {held} and its bits are read as {read}"
            yield context.edit(node, call("bitcast", call(held, node), dtype=read), 9, "dtype mismatch", words)
        for read in ("float32", "int32"):
            half = call("view", node, dtype=read)
            yield context.edit(node, half, 9, "dtype mismatch", f"has its first four bytes read as {read}")
    for name, cost in _mistakable(context.dtype) if bit_width(context.dtype) >= 8 else ():
        same_width = DTYPES[name].itemsize == context.dtype.itemsize
        if same_width or context.can_hold(context.tree, 1 << 21):
            written = call("bitcast" if same_width else "view", call(name, context.tree), dtype=context.dtype.name)
            yield context.edit(context.tree, written, cost + 1, "dtype mismatch", f"is written as {name} bits")
