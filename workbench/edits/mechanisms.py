"""The classes of defect, each with its usual fix."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.errors import InputError

FIXES = {
    "narrowed scalar": "Carry the scalar in the type that the contract states, from the host to the kernel.",
    "integer through float": "Keep integers in integer types; a float holds them exactly only up to its mantissa.",
    "narrowed integer": "Widen the integer type, or reject values that it cannot hold.",
    "intermediate precision": "Keep intermediates in float32 and round once, or round where the contract says so.",
    "reduced mantissa": "Turn TF32 or HF32 off for this call, or permit it in the operator's attributes.",
    "narrow accumulator": "Accumulate in float32 and round once.",
    "rounding mode": "Set the conversion's rounding mode explicitly.",
    "saturation": "Set the conversion to wrap or to saturate, as the contract says.",
    "flushed subnormals": "Turn flush-to-zero off, or state it in the contract.",
    "dtype mismatch": "Bind the tensor with its real dtype, or insert the missing cast.",
    "wrong formula": "Correct the expression, the condition or the dispatch rule.",
    "wrong attribute": "Check the attribute's index, type and default wherever it is declared and read.",
    "wrong constant": "Find where this constant comes from: a stale tiling field, a default or a wrong divisor.",
    "special values": "Reverse the comparison so that NaN takes the right branch, or add an explicit case.",
    "tie-breaking": "Compare on value and index together.",
    "unstable formula": "Rescale or shift first, or switch formula by range.",
    "view ignored": "Honour strides and offset, or make the tensor contiguous first and copy the result back.",
    "wrong address": "Add the missing term to the address, or use the right pitch.",
    "size limit": "Widen the field, split the copy, or route the shape to another kernel.",
    "device layout": "Convert between the device layout and ND on the way in and out.",
    "unwritten": "Copy a temporary back to the caller's view, and make the tiles cover the real length.",
    "applied twice": "Keep tiles from overlapping when the operator works in place.",
    "overrun": "Copy the exact length instead of whole blocks.",
    "garbage": "Initialise the buffer, and use the real length of the tail.",
    "stale state": "Write real zeros before accumulating; do not multiply old contents by zero.",
    "terms miscounted": "Use the real length of the reduced axis, and recompute counts after alignment.",
    "padding included": "Mask the padding, or fill it with the operation's identity.",
    "lost update": "Add atomically, or combine duplicate indexes first.",
    "evaluation order": "",
}
# Mechanisms that are one kind of mistake. A finding of one says nothing against the others.
_KINDS = [
    {
        "narrowed scalar", "integer through float", "narrowed integer", "intermediate precision", "reduced mantissa",
        "narrow accumulator", "rounding mode", "saturation", "flushed subnormals", "dtype mismatch", "unstable formula",
    },
    {"wrong formula", "wrong attribute", "wrong constant", "special values", "tie-breaking", "applied twice"},
    {"view ignored", "wrong address", "size limit", "device layout"},
    {"unwritten", "garbage", "stale state", "lost update"},
    {"terms miscounted", "padding included"},
]  # fmt: skip
_OTHER_NAMES = {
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
            raise InputError(f"cannot allow {name!r}; use tf32, ftz or one of: {', '.join(FIXES)}")
        found.add(known[plain])
    return found
