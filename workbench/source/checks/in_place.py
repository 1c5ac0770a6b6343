"""An operator that works in place but declares no output.

The generated aclnn code copies a strided input to a temporary. It copies back only an input that has an output of
the same name, and then calls it `xRef` in the header. Without one, the call succeeds and the result is lost.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.messages import later, tr
from workbench.source.cpp import squashed, words
from workbench.source.files import folder_of, is_header, read
from workbench.source.hit import Remark
from workbench.source.operators import AclnnFunction, SourceOperator, Tree

_PROBE = later("call it on a strided view and see whether the storage changes")
_OUTPUT_WORDS = {"out", "output", "outputs", "ref"}
# Generated headers mark every output with one of the words above. Hand-written ones use these too.
_USUAL_OUTPUTS = {"y", "z", "dx", "dst", "result", "grad", "loss"}


def search(tree: Tree) -> Iterator[Remark]:
    for operator in tree.operators:
        yield from _in_opdef(operator, tree)
    defined = {squashed(name) for name in tree.named}
    for entry in tree.entries:
        if squashed(entry.name) not in defined and not _has_source(entry, tree):
            yield from _in_header(entry)


def _in_opdef(operator: SourceOperator, tree: Tree) -> Iterator[Remark]:
    opdef = operator.opdef
    copied = [argument for argument in opdef.inputs.values() if "AutoContiguous" in argument.settings]
    if opdef.outputs or not copied:
        return
    first = copied[0]
    if "Output" in opdef.unreadable:
        if not re.search(r"\bOutput\s*\(", opdef.place.file.code):
            message = tr("cannot tell whether an output is declared: helpers or macros may add one")
            yield Remark("cannot tell", opdef.name, first.place, message, tr(_PROBE))
    elif _has_own_api(operator, tree):
        message = tr(
            "cannot tell whether a result is copied back: there is no output, but the aclnn entry is hand-written"
        )
        yield Remark("cannot tell", opdef.name, first.place, message, tr(_PROBE))
    else:
        message = tr(
            "no output is declared, so a strided {name} is updated in a temporary and never copied back",
            name=first.name,
        )
        remedy = tr(
            'declare Output("{name}") beside Input("{name}"), and likewise for each input it overwrites',
            name=first.name,
        )
        yield Remark("error", opdef.name, first.place, message, remedy)


def _has_own_api(operator: SourceOperator, tree: Tree) -> bool:
    folder = tree.files.root / operator.folder
    lists = [path for path in (folder / "CMakeLists.txt", folder / "op_host/CMakeLists.txt") if path.is_file()]
    kinds = {kind for path in lists for kind in re.findall(r"^[^#\n]*\bACLNNTYPE\s+(\w+)", read(path), re.M)}
    return bool(kinds) and "aclnn" not in kinds


def _has_source(entry: AclnnFunction, tree: Tree) -> bool:
    """Only hand-written entries have their source beside them, and those copy back by themselves."""
    neighbours = tree.files.by_folder[folder_of(entry.place.file)]
    return any(not is_header(file) and f"aclnn{entry.name}GetWorkspaceSize" in file.raw for file in neighbours)


def _in_header(entry: AclnnFunction) -> Iterator[Remark]:
    file = entry.place.file
    tensors = [parameter for parameter in entry.parameters if parameter.type.startswith("aclTensor")]
    if not tensors or not all(tensor.const for tensor in tensors):
        return
    if any(_OUTPUT_WORDS & set(words(parameter.name)) for parameter in entry.parameters):
        return
    first, last = tensors[0], tensors[-1]
    says_in_place = "inplace" in entry.name.lower()
    generated = "ACLNN_API" not in file.code and "visibility" in file.code
    if says_in_place and first.name == "self" and not generated:
        return  # the hand-written convention: aclnnInplaceXxx(self, ...)
    names = {word.rstrip("0123456789") for parameter in tensors[1:] or [last] for word in words(parameter.name)}
    if not says_in_place and names & _USUAL_OUTPUTS:
        return
    if says_in_place or (generated and first.type == "aclTensorList*"):
        message = tr(
            "{name} is not a Ref parameter and there is no output, so a strided one is never copied back",
            name=first.name,
        )
        remedy = tr(
            'declare Output("{name}") in the OpDef and rebuild; until then pass contiguous tensors', name=first.name
        )
        yield Remark("error", entry.name, entry.place, message, remedy)
    else:
        message = tr("cannot tell whether it works in place: no parameter is named as an output or as a Ref")
        remedy = tr("if it does, call it on a strided view and see whether the storage changes")
        yield Remark("cannot tell", entry.name, entry.place, message, remedy)
