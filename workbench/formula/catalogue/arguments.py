"""A case's arguments, matched to an operator's parameters."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from workbench.case import Case, Output, Scalar, Shape, Tensor
from workbench.case.dtypes import kind_of, widen
from workbench.formula.catalogue.entry import Entry, Parameter, folded, role_of
from workbench.messages import tr

T = TypeVar("T")
# Names that give a place in the call and no meaning.
_PLACE = re.compile(r"([a-z]|in|input|inputs|arg|args|self|other|tensor|tensors|scalar|scalars|attr)\d*")
_OUTPUT_PLACE = re.compile(r"([a-z]|out|output|outputs|result)\d*")
# What a role is where a framework's form has no such parameter.
_NEUTRAL = {"alpha": 1, "beta": 1, "stride": 1, "dilation": 1, "groups": 1, "padding": 0}
_HARMLESS = ("out", "device", "memory_format", "use_locking", "dynamic_shape", "is_contiguous")
# The order of axes that the formulas assume: row-major, channels first, and heads before the sequence.
_USUAL_ORDERS = ("strided", "contiguous_format", "preserve_format", "nd", "ncl", "nchw", "ncdhw", "bnsd", "bhsd")
_LONGEST_ATTRIBUTE = 64
TENSOR_ORDER = "tensor parameters"  # a key of a case's provenance: their names in order, with "-" for an omitted one
NOT_SCALARS = "plain attributes"  # another key: attributes named like an aclScalar, in a row that has none


class Declined(Exception):
    """The catalogue cannot be sure of this case's formula. The message says why."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def is_usual_order(value: object) -> bool:
    return isinstance(value, Scalar) and str(value.value).lower().removeprefix("torch.") in _USUAL_ORDERS


def with_lists(entry: Entry, case: Case) -> Case:
    """The case with its tensors gathered into a list, where the operator takes one and they were given singly."""
    first, *others = entry.parameters
    names = {folded(parameter.name) for parameter in others}
    loose = tuple(name for name in case.tensors if folded(name) not in names)
    if entry.foreach or not first.many or not loose or any(members[0] in loose for members in case.lists.values()):
        return case
    name = first.name if first.name not in case.inputs and first.name not in case.outputs else f"{first.name}_"
    return case.replace(lists=case.lists | {name: loose})


def numbered_as(letter: str, names: Collection[str]) -> dict[str, int]:
    """Readers call positional inputs x0, x1, x3, and aclnn's scalars s0, s1. A gap is an argument left out."""
    return {name: int(name[1:]) for name in names if re.fullmatch(rf"{letter}\d+", name)} if "x0" in names else {}


def match_inputs(entry: Entry, case: Case) -> dict[str, str]:
    """The case's name for each parameter that it gives: by name where that is known, or else by position."""
    given = case.grouped(case.inputs)
    numbered, scalars = numbered_as("x", given), entry.of_kind("scalar")
    matched = _by_name(entry, {name: value for name, value in given.items() if name not in numbered})
    for name, number in numbered_as("s", given).items():
        if number < len(scalars):
            matched.setdefault(scalars[number].name, name)
    # A kernel may repeat an input as an attribute.
    slots = [p for p in entry.parameters if entry.framework in ("cann", "onnx") or p.name not in matched]
    if entry.framework == "aclnn" and not any(isinstance(given[name], Scalar) for name in numbered):
        slots = [p for p in slots if p.kind == "tensor"] + [p for p in slots if p.kind != "tensor"]
    for name, number in numbered.items():
        require(number < len(slots), tr("the argument {name!r} is not understood", name=name))
        matched.setdefault(slots[number].name, name)
    for name in [name for name in given if name not in numbered and name not in matched.values()]:
        free = next((p for p in entry.parameters if p.name not in matched), None)
        if free and (free.required or _PLACE.fullmatch(folded(name))):
            matched[free.name] = name
        else:
            absent = isinstance(given[name], Scalar) and given[name].value is None and "scalars" not in case.lost
            harmless = name in _HARMLESS or name == "layout" and is_usual_order(given[name])
            require(absent or harmless, tr("the argument {name!r} is not understood", name=name))
    for parameter in entry.parameters:
        require(
            parameter.name in matched or not parameter.required,
            tr("the argument {name!r} is missing", name=parameter.name),
        )
    return matched


def _by_name(entry: Entry, given: dict[str, Any]) -> dict[str, str]:
    known = {p.role: p for p in entry.parameters if p.role not in ("x", "other", "_")}
    known |= {role_of(p.name): p for p in entry.parameters} | {folded(p.name): p for p in entry.parameters}
    found = {name: known.get(folded(name)) or known.get(role_of(name)) for name in given}
    if any(parameter is None and not isinstance(given[name], Scalar) for name, parameter in found.items()):
        # In (y, x), x is the second operand even where the signature calls its first one x.
        found = {name: None if re.fullmatch(r"[a-zA-Z]\d*", name) else parameter for name, parameter in found.items()}
    matched = {parameter.name: name for name, parameter in found.items() if parameter}
    require(len(matched) == sum(map(bool, found.values())), tr("two arguments name the same parameter"))
    return matched


def match_outputs(entry: Entry, case: Case) -> dict[str, int]:
    """Which of the formula's results each of the case's outputs is."""
    given, known = list(case.grouped(case.outputs)), dict(zip(map(folded, entry.outputs), entry.results))
    if all(folded(name) in known for name in given):
        return {name: known[folded(name)] for name in given}
    stated = case.provenance.get(TENSOR_ORDER, "").split()[-len(entry.outputs) :]
    if set(given) <= set(stated) and len(stated) == len(entry.outputs):
        return {name: entry.results[stated.index(name)] for name in given}
    require(
        len(given) <= len(entry.outputs),
        tr("it has {count} outputs and the catalogue knows {outputs}", count=len(given), outputs=entry.outputs),
    )
    for name, result in zip(given, entry.results):
        elsewhere = known.get(folded(name), result) != result and not _OUTPUT_PLACE.fullmatch(folded(name))
        require(not elsewhere, tr("its outputs are not named or ordered as {outputs}", outputs=entry.outputs))
    return dict(zip(given, entry.results))


@dataclass
class Arguments:
    """What an operator's formula may ask of one call, by role. It remembers which roles were asked about."""

    case: Case
    entry: Entry
    names: dict[str, str]  # the case's argument for each role; a foreach operator has the members' here
    outputs: dict[int, Output]  # by result; for a list, its first member
    choice: int = 0  # which of the permitted behaviours is wanted
    choices: int = 1
    practice: str = ""  # the standard practice that this behaviour follows, if any
    consulted: set[str] = field(default_factory=set)

    @property
    def framework(self) -> str:
        return self.entry.framework

    @property
    def on_ascend(self) -> bool:
        return self.framework in ("aclnn", "cann")

    @property
    def on_950(self) -> bool | None:
        """Whether the case ran on an Ascend 950. None if it names no device, or only a place such as `npu:0`."""
        device = str(self.case.provenance.get("device", "")).strip().lower()
        if re.fullmatch(r"(npu|cpu)(:\d+)?|", device):
            return None
        return "950" in device or "910_95" in device

    @property
    def out(self) -> Output:
        return next(iter(self.outputs.values()))

    @property
    def opset(self) -> int:
        """The ONNX operator set that the case records, or a recent one."""
        stated = str(self.case.provenance.get("opset", ""))
        return int(stated) if stated.isdecimal() else 21

    def parameter(self, role: str) -> Parameter | None:
        return next((parameter for parameter in self.entry.parameters if parameter.role == role), None)

    def given(self, role: str) -> Tensor | Scalar | None:
        """The argument, or None if it is left out. A scalar that was not recorded is not left out."""
        self.consulted.add(role)
        name, parameter = self.names.get(role, ""), self.parameter(role)
        value = self.case.inputs.get(self.case.lists.get(name, (name,))[0])
        if isinstance(value, Scalar) and value.value is None and parameter and not parameter.required:
            unrecorded = parameter.default is not None or role in ("min", "max") and self.lacks_scalars
            return value if unrecorded else None
        return value

    @property
    def lacks_scalars(self) -> bool:
        """The dump's format may have left out arguments that the call had."""
        return "attributes" in self.case.lost or self.framework == "aclnn" and "scalars" in self.case.lost

    def has(self, role: str) -> bool:
        return self.given(role) is not None

    def default(self, role: str) -> Any:
        parameter = self.parameter(role)
        if parameter is None:
            return _NEUTRAL.get(role)
        lacking = tr(
            "the dump does not record {parameter!r}, which can be added as {parameter}=VALUE", parameter=parameter.name
        )
        require(parameter.default is None or not self.lacks_scalars, lacking)
        return parameter.default

    def value(self, role: str) -> Any:
        """An attribute as plain Python. A short tensor or a list of scalars gives a tuple."""
        given, name = self.given(role), self.names.get(role)
        if given is None:
            return self.default(role)
        if name in self.case.lists and isinstance(given, Scalar):
            return tuple(self.case.scalars[member].value for member in self.case.lists[name])
        if isinstance(given, Scalar):
            require(given.value is not None, tr("the dump does not record {name!r}", name=name))
            return given.value
        require(
            given.size <= _LONGEST_ATTRIBUTE and self.framework != "torch", tr("{name!r} cannot be a tensor", name=name)
        )
        return tuple(widen(given.array.ravel()).tolist()) if given.shape else widen(given.array.ravel()).item()

    def ints(self, role: str) -> tuple[int, ...]:
        value = self.value(role)
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        require(
            all(isinstance(n, int) for n in values), tr("{name!r} must hold whole numbers", name=self.names.get(role))
        )
        return values

    def integer(self, role: str) -> int:
        require(
            len(values := self.ints(role)) == 1,
            tr("{name!r} must be one whole number", name=self.names.get(role, role)),
        )
        return int(values[0])

    def flag(self, role: str) -> bool:
        return self.value(role) is not None and bool(self.integer(role))

    def select(self, role: str, options: dict[Any, T]) -> T:
        """The option for an attribute's value; strings match in any letter case."""
        value = self.value(role)
        key = value.lower() if isinstance(value, str) else value
        require(key in options, tr("{name}={value!r} is not understood", name=self.names.get(role, role), value=value))
        return options[key]

    def either(self, *permitted: T) -> T:
        """One of several behaviours that the operator's contract permits, the usual one first."""
        self.choices = max(self.choices, len(permitted))
        return permitted[min(self.choice, len(permitted) - 1)]

    def or_practice(self, usual: str, other: str, practice: str) -> str:
        """The usual formula, or an equal one with larger errors that libraries commonly use."""
        text, self.practice = self.either((usual, ""), (other, practice))
        return text

    def tensor(self, role: str) -> Tensor:
        if not isinstance(given := self.given(role), Tensor):
            raise Declined(tr("{name!r} must be a tensor", name=self.names.get(role, role)))
        return given

    def shape(self, role: str = "x") -> Shape:
        return self.tensor(role).shape

    def rank(self, role: str = "x") -> int:
        return len(self.shape(role))

    def dtype(self, role: str = "x") -> np.dtype:
        given = self.given(role)
        return self.out.dtype if given is None else given.dtype

    def whole(self, *roles: str) -> bool:
        return all(kind_of(self.dtype(role)) != "float" for role in roles)

    def axis(self, role: str = "axis", rank: int | None = None) -> int:
        """An axis, counted from the front."""
        axis, rank = self.integer(role), max(self.rank(), 1) if rank is None else rank
        require(-rank <= axis < rank, tr("axis {axis} is outside a tensor of rank {rank}", axis=axis, rank=rank))
        return axis % rank

    def members(self, role: str = "x") -> list[str]:
        """The words by which a formula names the members of a list."""
        self.consulted.add(role)
        return [f"{role}__{k}" for k in range(len(self.case.lists.get(self.names[role], "x")))]

    def along(self, role: str, axis: int, rank: int) -> str:
        """A vector that runs along one axis of a tensor, ready to broadcast."""
        given = self.given(role)
        flat = not isinstance(given, Tensor) or not given.shape or len(given.shape) == 1 and axis % rank == rank - 1
        return role if flat else f"reshape({role}, {(-1, *(1,) * (rank - 1 - axis % rank))})"

    def like_x(self, role: str) -> str:
        """A scalar that is compared with `x` is first rounded to its dtype: float32(0.1) > 0.1 is false."""
        given, x = self.given(role), self.given("x")
        if not isinstance(x, Tensor) or kind_of(x.dtype) != "float" or x.dtype == np.float64:
            return role
        scalar = not isinstance(given, Tensor) or not given.shape and x.shape and given.dtype != x.dtype
        return f"{x.dtype.name}({role})" if scalar else role
