"""Bind every aclnn operator of the catalogue against the headers in CANN's source trees, and check its TTK row.

    python -m benchmarks.headers OPS_NN OPS_MATH

Each is called with every argument, and then with only the required ones. Exit status 1 if any call is wrong.
"""

import ast
import sys
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.backends.aclnn.header import signatures
from workbench.backends.aclnn.matching import match
from workbench.backends.base import Refusal
from workbench.formula import catalogue
from workbench.readers.formats.ttk.write import row_of

IMAGE = np.ones((1, 1, 2, 2), np.float32)
KINDS = {"aclTensor*": "tensor", "aclTensorList*": "tensor", "aclScalar*": "scalar", "aclScalarList*": "scalar"}


def declared(trees):
    """Generated operators have no header in the tree, but their documents quote it."""
    files = [file for pattern in ("aclnn*.h", "aclnn*.md") for tree in trees for file in sorted(tree.rglob(pattern))]
    found = {}
    for file in sorted(files, key=lambda file: "experimental" in file.parts):
        for signature in signatures(file.read_text("utf-8", errors="replace")):
            found.setdefault(signature.name, signature)
    return found


def example(signature, entry, everything):
    """A case whose arguments have the header's types, in reverse order, and what each parameter should get."""
    names = {name.removesuffix("Ref") for name in entry.overwritten.values()}
    results = len([p for p in signature.parameters if KINDS.get(p.type) == "tensor"]) - len(entry.of_kind("tensor"))
    written = [p for p in signature.parameters if KINDS.get(p.type) == "tensor"][::-1][:results][::-1]
    inputs, outputs, wanted = {}, {}, {}
    for header, own in zip([p for p in signature.parameters if p not in written], entry.parameters):
        if own.required or everything:
            tensor = KINDS.get(header.type) == "tensor"
            value = IMAGE if tensor else "round" if header.type == "char*" else np.int64(1)
            inputs[own.name] = [value] if header.type.endswith("List*") else value
            wanted[header.name] = own.name
        if own.name.removesuffix("Ref") in names:
            source = own.name + "_0" * own.many
            output = wb.Output(**vars(wb.Output.of(IMAGE)) | {"inplace": source})
            outputs[own.name if own.name in entry.outputs else "y"] = [output] if own.many else output
    for header, name in zip(written, [name for name in entry.outputs if name not in entry.overwritten]):
        if everything or not header.optional:
            outputs[name] = [IMAGE] if header.type.endswith("List*") else IMAGE
            wanted[header.name] = name
    return wb.Case(None, dict(reversed(inputs.items())), outputs, op=signature.name), wanted


def faults(signature, case, wanted):
    for parameter, argument in zip(signature.parameters, match(signature, case), strict=True):
        name = argument[0][0].removesuffix("_0") if argument else ""
        if name != wanted.get(parameter.name, "") or not argument and not parameter.type.endswith("*"):
            yield f"{parameter.name} gets {name or 'nothing'}"
    row = {key: ast.literal_eval(cell) for key, cell in list(row_of("case", case).items())[2:]}
    for kind, cells in (("tensor", row["tensor_dtypes"]), ("scalar", row.get("scalar_dtypes", ()))):
        lists = [p.type.endswith("List*") for p in signature.parameters if KINDS.get(p.type) == kind]
        if lists != [isinstance(cell, tuple) for cell in cells]:
            yield f"TTK gets the {kind}s {cells}"
    for parameter in signature.parameters:
        kind = tuple if parameter.type == "aclIntArray*" else str if parameter.type == "char*" else int | float
        if parameter.type not in KINDS and not isinstance(row["attributes"].get(parameter.name), kind):
            yield f"TTK gets {parameter.name}={row['attributes'].get(parameter.name)}"


def check(headers):
    """How many calls were made, and what was wrong with them."""
    known = [(signature, entry) for name, signature in headers.items() if (entry := catalogue.lookup(name))]
    wrong = []
    for signature, entry in known:
        for everything in (True, False):
            try:
                wrong += [
                    f"{signature.name}: {why}" for why in faults(signature, *example(signature, entry, everything))
                ]
            except (Refusal, wb.InputError) as error:
                wrong.append(f"{signature.name}: {error}")
    return 2 * len(known), wrong


if __name__ == "__main__":
    calls, wrong = check(declared([Path(tree) for tree in sys.argv[1:]]))
    print(*wrong, f"{calls} calls, {len(wrong)} faults", sep="\n")
    sys.exit(bool(wrong) or not calls)
