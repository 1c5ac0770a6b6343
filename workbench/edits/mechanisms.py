"""The classes of defect, each with its usual fix."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.errors import InputError
from workbench.messages import later, listed, tr

INTEGER_THROUGH_FLOAT = "integer through float"  # not a message

FIXES = {
    "narrowed scalar": later("Keep the scalar in the type that the contract states, from host to kernel."),
    INTEGER_THROUGH_FLOAT: later("Keep integers in integer types; a float's mantissa cannot hold large ones."),
    "narrowed integer": later("Widen the integer type, or reject values that it cannot hold."),
    "intermediate precision": later("Keep intermediates in float32; round once, or where the contract says so."),
    "reduced mantissa": later("Turn TF32 or HF32 off for this call, or permit it in the operator's attributes."),
    "narrow accumulator": later("Accumulate in float32 and round once."),
    "rounding mode": later("Set the conversion's rounding mode explicitly."),
    "saturation": later("Set the conversion to wrap or to saturate, as the contract says."),
    "flushed subnormals": later("Turn flush-to-zero off, or state it in the contract."),
    "dtype mismatch": later("Bind the tensor with its real dtype, or insert the missing cast."),
    "wrong formula": later("Correct the expression, the condition or the dispatch rule."),
    "wrong attribute": later("Check the attribute's index, type and default wherever it is declared and read."),
    "wrong constant": later("Find where this constant comes from: a stale tiling field, a default or a wrong divisor."),
    "special values": later("Make NaN take the right branch, select in place of multiplying, or add a case."),
    "tie-breaking": later("Compare on value and index together."),
    "unstable formula": later("Rescale or shift first, or switch formula by range."),
    "view ignored": later("Honour strides and offset, or make the tensor contiguous first and copy the result back."),
    "wrong address": later("Add the missing term to the address, or use the right pitch."),
    "size limit": later("Widen the field, split the copy, or route the shape to another kernel."),
    "device layout": later("Convert between the device layout and ND on the way in and out."),
    "unwritten": later("Copy a temporary back to the caller's view, and make the tiles cover the real length."),
    "applied twice": later("Apply each step once: keep tiles from overlapping, and add a bias in one part only."),
    "overrun": later("Copy the exact length instead of whole blocks."),
    "garbage": later("Initialise the buffer, and use the real length of the tail."),
    "stale state": later("Write real zeros before accumulating; do not multiply old contents by zero."),
    "terms miscounted": later("Use the real length of the reduced axis, and recompute counts after alignment."),
    "padding included": later("Mask the padding, or fill it with the operation's identity."),
    "wrong merge": later("Bring the partial results to one scale, and weight each by its share, before merging."),
    "lost update": later("Add atomically, or combine duplicate indexes first."),
    "evaluation order": "",
}
ADDRESSING = {"view ignored", "wrong address", "size limit", "device layout"}
# Mechanisms that are one kind of mistake. A finding of one says nothing against the others.
_KINDS = [
    {
        "narrowed scalar", INTEGER_THROUGH_FLOAT, "narrowed integer", "intermediate precision", "reduced mantissa",
        "narrow accumulator", "rounding mode", "saturation", "flushed subnormals", "dtype mismatch", "unstable formula",
    },
    {"wrong formula", "wrong attribute", "wrong constant", "special values", "tie-breaking", "applied twice"},
    ADDRESSING,
    {"unwritten", "garbage", "stale state", "lost update"},
    {"terms miscounted", "padding included", "wrong merge"},
]  # fmt: skip
_OTHER_NAMES = {  # not a message
    "tf32": "reduced mantissa", "hf32": "reduced mantissa", "ftz": "flushed subnormals", "flush": "flushed subnormals",
    "flush to zero": "flushed subnormals", "saturate": "saturation",
}  # fmt: skip


def same_kind(mechanisms: set[str]) -> set[str]:
    return mechanisms.union(*(kind for kind in _KINDS if kind & mechanisms))


def mechanisms_named(names: str | Iterable[str]) -> set[str]:
    found = set()
    for name in names.split(",") if isinstance(names, str) else names:
        plain = " ".join(name.lower().replace("_", " ").replace("-", " ").split())
        known = {mechanism.replace("-", " "): mechanism for mechanism in FIXES} | _OTHER_NAMES
        if plain not in known:
            problem = tr("cannot allow {name!r}; use tf32, ftz or one of: {known}", name=name, known=listed(FIXES))
            raise InputError(problem)
        found.add(known[plain])
    return found
