"""The classes of defect."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.errors import InputError
from workbench.messages import listed, tr

INTEGER_THROUGH_FLOAT = "integer through float"  # not a message

ADDRESSING = {"view ignored", "wrong address", "size limit", "device layout"}
# Mechanisms that are one kind of mistake. A finding of one says nothing against the others.
_KINDS = [
    {
        "narrowed scalar", INTEGER_THROUGH_FLOAT, "narrowed integer", "intermediate precision", "reduced mantissa",
        "narrow accumulator", "rounding mode", "saturation", "flushed subnormals", "dtype mismatch", "unstable formula",
    },
    {"wrong formula", "wrong attribute", "wrong constant", "special values", "tie-breaking", "applied twice"},
    ADDRESSING,
    {"unwritten", "zeroed", "garbage", "stale state", "lost update"},
    {"terms miscounted", "padding included", "wrong merge"},
]  # fmt: skip
MECHANISMS = sorted({"overrun", "evaluation order"}.union(*_KINDS))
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
        known = {mechanism.replace("-", " "): mechanism for mechanism in MECHANISMS} | _OTHER_NAMES
        if plain not in known:
            problem = tr("cannot allow {name!r}; use tf32, ftz or one of: {known}", name=name, known=listed(MECHANISMS))
            raise InputError(problem)
        found.add(known[plain])
    return found
