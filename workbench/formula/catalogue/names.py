"""From any spelling of an operator's name to its entries. Foreach and in-place forms are derived here."""

from __future__ import annotations

import functools
import re
from dataclasses import replace

from workbench.formula.catalogue import elementwise, indexing, layers, products, reductions
from workbench.formula.catalogue.entry import FRAMEWORKS, Entry, Kind, Operator, Parameter, read_signature

OPERATORS: tuple[Operator, ...] = tuple(
    operator for table in (elementwise, reductions, products, layers, indexing) for operator in table.OPERATORS
)
_PREFIXES = {
    "aclnn": r"aclnn_?",
    "onnx": r"(ai\.)?onnx(\.|::?)",
    "cann": r"(cann|ge)(\.|::?)",
    "torch": r"((torch|torch_npu|tensor|nn|functional|f|ops|aten|npu|special|_c|_nn|vf)(\.|::))+",
}
_FOREACH = re.compile(r"foreach(.+?)(scalarlist|scalarandtensor|scalar|list)?(v2)?(inplace)?")
_PLAIN_MODULES = ("Linear", "ReLU", "ReLU6", "Sigmoid", "Tanh", "SiLU", "Mish", "Hardswish", "Hardsigmoid")
_CANN_FOREACH = {
    "scalar": ("x", "scalar"), "scalarlist": ("x", "scalars"), "list": ("x1", "x2"), None: ("x",),
    "scalarandtensor": ("scalar", "x"),
}  # fmt: skip


def _key(name: str) -> str:
    return name.replace("_", "").lower()


@functools.cache
def _index() -> dict[tuple[str, str], list[tuple[Operator, str, str]]]:
    index: dict[tuple[str, str], list[tuple[Operator, str, str]]] = {}
    for operator in OPERATORS:
        for framework, name, signature in operator.spellings():
            index.setdefault((framework, _key(name)), []).append((operator, name, signature))
    return index


def _listed(framework: str, name: str) -> list[Entry]:
    return [read_signature(op, framework, *spelling) for op, *spelling in _index().get((framework, _key(name)), ())]


def _torch(name: str) -> list[Entry]:
    if name.startswith("Module."):  # its other settings are not among its arguments
        return _listed("torch", name[7:]) if name[7:] in _PLAIN_MODULES else []
    name = name.replace("linalg.", "linalg_").partition(".")[0]  # an overload, as in aten.add.Tensor
    if special := re.fullmatch(r"__(\w+)__", name):
        inplace = [replace(e, name=name, inplace=True) for e in _listed("torch", special[1][1:]) if name[2] == "i"]
        return _listed("torch", special[1]) or inplace or _reflected(name)
    foreach, inplace_name = name.lstrip("_").startswith("foreach_"), name.endswith("_")
    start = "_foreach_" if foreach else ""
    end = "_" if inplace_name else ""
    return [
        replace(e, name=f"{start}{e.name}{end}", foreach=foreach, inplace=inplace_name)
        for e in _listed("torch", name.lstrip("_").removeprefix("foreach_"))
    ]


def _reflected(name: str) -> list[Entry]:
    """`x.__rsub__(other)` is `other - x`."""
    swap = {"x": "other", "other": "x"}
    return [
        replace(e, name=name, parameters=tuple(replace(p, role=swap.get(p.role, p.role)) for p in e.parameters))
        for e in (_listed("torch", name[3:]) if name[2] == "r" else ())
    ]


def _ascend(framework: str, name: str) -> list[Entry]:
    key, prefix = _key(name).removesuffix("getworkspacesize"), "aclnn" if framework == "aclnn" else ""
    if foreach := _FOREACH.fullmatch(key):
        bases = _listed("torch", "clone" if foreach[1] == "copy" else foreach[1])
        return [_foreach(base, framework, prefix + name, foreach) for base in bases[:1]]
    # The kernels named Inplace... are operators of their own: InplaceAdd adds rows by index.
    derived = _listed(framework, key.removeprefix("inplace")) if framework == "aclnn" else []
    return _listed(framework, key) or [replace(e, name=prefix + name, inplace=True) for e in derived]


def _foreach(base: Entry, framework: str, name: str, parts: re.Match) -> Entry:
    """CANN's foreach operators take PyTorch's arguments, in its order, under names of their own."""
    names: tuple[str, ...] = _CANN_FOREACH[parts[2]]
    if parts[1] in ("addcmul", "addcdiv"):
        names = ("x1", "x2", "x3", "scalar" if parts[2] == "scalar" else "scalars")
    elif parts[1] == "lerp":
        names = ("x1", "x2", "weight")
    elif parts[1] == "norm":
        names = ("x", "scalar")
    elif parts[1] in ("add", "sub") and parts[2] == "list":
        names += ("alpha",)
    # The first forms of most operators take their numbers in a tensor.
    as_scalar = parts[3] or parts[1] in ("norm", "lerp") or parts[2] == "scalarandtensor" or names == ("x", "scalars")
    parameters = []
    for own, p in zip(names, base.parameters):
        tensors = own[0] == "x" or own == "weight" and parts[2] == "list"
        kind: Kind = "scalar" if as_scalar and not tensors else "tensor"
        many = tensors or kind == "scalar" and own == "scalars"
        parameters.append(Parameter(own, p.role, own != "alpha", p.default, many, kind))
    outputs = ("out" if framework == "aclnn" else "y",)
    return Entry(base.operator, framework, name, tuple(parameters), outputs, (0,), foreach=True, inplace=bool(parts[4]))


@functools.lru_cache(maxsize=1024)
def entries(name: str, framework: str | None = None) -> tuple[Entry, ...]:
    """Everything that a name can mean. A prefix settles the framework; without one, `framework` does."""
    name = name.strip()
    for owner, prefix in _PREFIXES.items():
        if found := re.match(prefix, name, re.IGNORECASE):
            name, framework = name[found.end() :], owner
            break
    if framework not in FRAMEWORKS:
        # PyTorch has no capitalised operators and ONNX has no others.
        likely = ("onnx", "cann") if name[:1].isupper() else ("torch", "cann")
        found_in = [entry for owner in likely for entry in entries(name, owner)]
        return tuple(found_in or [entry for owner in ("torch", "onnx") for entry in entries(name, owner)])
    if framework == "torch":
        return tuple(_torch(name))
    return tuple(_listed("onnx", name) if framework == "onnx" else _ascend(framework, name))
