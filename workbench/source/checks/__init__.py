"""Every check. A new one is a module with a search, and an entry here."""

from workbench.messages import later
from workbench.source.checks import attribute_reads, attributes, dtypes, in_place, scalar_carrier, unread
from workbench.source.hit import SourceCheck

_UNWRITTEN = ("unwritten", "view ignored")
_MISREAD = ("wrong attribute", "wrong formula", "wrong constant")
# not a message
_NARROWED = ("narrowed scalar", "integer through float", "narrowed integer", "intermediate precision", "wrong constant")

CHECKS = (
    SourceCheck("in-place-output", later("an in-place operator has no output"), in_place.search, _UNWRITTEN),
    SourceCheck("attribute-mismatch", later("the proto and the OpDef differ"), attributes.search, _MISREAD),
    SourceCheck("tiling-attribute", later("an attribute is read wrongly"), attribute_reads.search, _MISREAD),
    SourceCheck("scalar-carrier", later("a scalar is carried in too narrow a type"), scalar_carrier.search, _NARROWED),
    SourceCheck(
        "dtype-inference", later("no data-type inference is registered"), dtypes.missing_inference, ("dtype mismatch",)
    ),
    SourceCheck("tiling-key-dtype", later("the tiling key repeats a dtype"), dtypes.in_tiling_key, ("dtype mismatch",)),
    SourceCheck(
        "kernel-template-dtype", later("the kernel template repeats a dtype"), dtypes.in_kernel, ("dtype mismatch",)
    ),
    SourceCheck("unread-definition", later("a definition made by a macro has faults"), unread.search),
)
