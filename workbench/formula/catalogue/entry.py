"""An operator of the catalogue, and the names and signatures that the frameworks give it.

A signature reads `Add|Adds(x, other, alpha=1) -> out`, and several are separated by `;`. A parameter is
`name:role=default`, where the role is the word that the formula uses:

- without `:role`, the role is the name, or its entry in `ROLES`;
- a bare `x` or `other` takes the framework's usual name, such as `self`, `x1` or `A`;
- `*name` is a list of tensors;
- in aclnn, `$name` is an aclScalar, `@name` an aclIntArray and `#name` a plain C value. Without a mark, a parameter
  is a plain value if its default is not None, and otherwise a tensor. The names of values and arrays are the header's;
- the role `_` marks a parameter that cannot change the values; `stated.py` checks those that give a shape or a dtype;
- a parameter whose role the formula does not use must keep its default, or the catalogue declines the case.

No brackets means `(x)`. An output is `name:k`, the formula's k-th result; by default they are in order.
One that the formula does not give is left unjudged. One with a parameter's name overwrites that parameter.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from workbench.formula.catalogue.arguments import Arguments

FRAMEWORKS = ("aclnn", "torch", "onnx", "cann")
ROLES = {
    "dim": "axis", "dims": "axis", "axes": "axis", "dimension": "axis", "keepdim": "keepdims", "epsilon": "eps",
    "indices": "index", "gamma": "weight", "src": "updates", "source": "updates", "strides": "stride",
    "dilations": "dilation", "pads": "padding", "paddings": "padding", "group": "groups", "ksize": "kernelsize",
    "kernelshape": "kernelsize", "noopwithemptyaxes": "noop", "noopwithemptydims": "noop", "label": "target",
    "clipvaluemin": "min", "clipvaluemax": "max", "uselocking": "_",
}  # fmt: skip
# A lone first operand, the first and second of a pair, and the output.
_USUAL = {
    "aclnn": ("self", "self", "other", "out"),
    "torch": ("input", "input", "other", "out"),
    "onnx": ("X", "A", "B", "Y"),
    "cann": ("x", "x1", "x2", "y"),
}
Kind = Literal["tensor", "scalar", "array", "value"]
_MARKS: dict[str, Kind] = {"$": "scalar", "@": "array", "#": "value"}


def folded(name: str) -> str:
    """A name without what differs between spellings of it: `keep_dims`, `keepDims`, `weightOptional`, `selfRef`."""
    return re.sub(r"(?<=[a-z0-9])(Out)?(Optional|Ref|Out)$", "", name).replace("_", "").lower()


def role_of(name: str) -> str:
    return ROLES.get(folded(name), folded(name))


@dataclass(frozen=True)
class Parameter:
    name: str  # the framework's
    role: str  # the same in every framework
    required: bool = True
    default: Any = None
    many: bool = False  # a list of tensors, or of scalars
    kind: Kind = "tensor"  # how aclnn takes it


@dataclass(frozen=True, eq=False)
class Operator:
    """`formula` is text over the roles, or a function that chooses the text. Several results are a tuple."""

    name: str
    formula: str | Callable[[Arguments], str]
    aclnn: str = ""
    cann: str = ""
    torch: str = ""
    onnx: str = ""

    def spellings(self) -> Iterator[tuple[str, str, str]]:
        """Each framework, name and the text that follows the name."""
        for framework in FRAMEWORKS:
            for signature in filter(None, getattr(self, framework).split(";")):
                names, rest = re.findall(r"([\w|]+)(.*)", signature.strip(), re.DOTALL)[0]
                yield from ((framework, name, rest) for name in names.split("|"))


@dataclass(frozen=True)
class Entry:
    """One framework's form of an operator."""

    operator: Operator = field(repr=False)
    framework: str  # "aclnn", "cann" (kernels and graph operators), "torch" or "onnx"
    name: str  # as the framework spells it: "aclnnAdd", "MatMulV3", "_foreach_mul_", "Gemm"
    parameters: tuple[Parameter, ...]  # in the framework's order, without the outputs
    outputs: tuple[str, ...]
    results: tuple[int, ...]  # which of the formula's results each output is
    foreach: bool = False
    inplace: bool = False  # the first output overwrites the first tensor argument

    def of_kind(self, kind: Kind) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind == kind]

    @property
    def overwritten(self) -> dict[str, str]:
        """The parameter that each in-place output overwrites."""
        if self.inplace:
            return {self.outputs[0]: self.of_kind("tensor")[0].name}
        return {p.name: p.name for p in self.parameters if p.name in self.outputs}

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """The plain operator's names in each framework that has it."""
        found: dict[str, dict[str, None]] = {}
        for framework, name, _ in self.operator.spellings():
            found.setdefault(framework, {})[f"aclnn{name}" if framework == "aclnn" else name] = None
        return {framework: tuple(names) for framework, names in found.items()}


def read_signature(operator: Operator, framework: str, name: str, text: str) -> Entry:
    inputs, _, outputs = (part.strip() for part in text.partition("->"))
    words = [word.strip() for word in re.split(r",(?![^(]*\))", inputs[1:-1] or "x")]
    lone, first, second, output = _USUAL[framework]
    usual = {"x": f"{first if 'other' in words else lone}:x", "other": f"{second}:other"}
    parameters = []
    for word in words:
        head, _, default = word.partition("=")
        own, _, role = usual.get(head, head).lstrip("*$@#").partition(":")
        value = ast.literal_eval(default) if default else None
        kind = _MARKS.get(head[0], "tensor" if value is None else "value")
        parameters.append(Parameter(own, role or role_of(own), not default, value, head[0] == "*", kind))
    named = [word.strip().partition(":") for word in (outputs or output).split(",")]
    results = tuple(int(number or place) for place, (_, _, number) in enumerate(named))
    spelled = f"aclnn{name}" if framework == "aclnn" else name
    return Entry(operator, framework, spelled, tuple(parameters), tuple(word[0] for word in named), results)
