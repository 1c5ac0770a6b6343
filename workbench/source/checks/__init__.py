"""Every check. A new one is a module with a search, and an entry here."""

from workbench.source.checks import attribute_reads, attributes, dtypes, in_place, scalar_carrier, unread
from workbench.source.hit import Check

_UNWRITTEN = ("unwritten", "view ignored")
_MISREAD = ("wrong attribute", "wrong formula", "wrong constant")
_NARROWED = ("narrowed scalar", "integer through float", "narrowed integer", "intermediate precision", "wrong constant")

CHECKS = (
    Check("in-place-output", "an in-place operator has no output", in_place.search, _UNWRITTEN),
    Check("attribute-mismatch", "the proto and the OpDef differ", attributes.search, _MISREAD),
    Check("tiling-attribute", "an attribute is read wrongly", attribute_reads.search, _MISREAD),
    Check("scalar-carrier", "a scalar is carried in too narrow a type", scalar_carrier.search, _NARROWED),
    Check("dtype-inference", "no data-type inference is registered", dtypes.missing_inference, ("dtype mismatch",)),
    Check("tiling-key-dtype", "the tiling key repeats a dtype", dtypes.in_tiling_key, ("dtype mismatch",)),
    Check("kernel-template-dtype", "the kernel template repeats a dtype", dtypes.in_kernel, ("dtype mismatch",)),
    Check("unread-definition", "a definition made by a macro has faults", unread.search),
)
