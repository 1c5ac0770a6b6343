"""One call of one operator: what it should compute, what it was given and what it left in memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.case.tensor import Output, Scalar, Tensor
from workbench.errors import InputError
from workbench.messages import tr
from workbench.result import Result


@dataclass(frozen=True, eq=False)
class SavedTrace:
    """A traced reference as a case folder keeps it."""

    entries: dict[str, Any]
    tensors: dict[str, Tensor]


@dataclass(eq=False, repr=False)
class Case(Result):
    """`Case("x * s", {"x": x, "s": 3}, y)` takes NumPy arrays, torch tensors, numbers and lists of tensors.

    Arrays are shared, not copied, so pass a copy of an input that the kernel is going to overwrite.
    The members of a list `x` become the arguments `x_0`, `x_1`, ...; `lists` records the grouping.
    """

    formula: str | None
    inputs: dict[str, Tensor | Scalar]
    outputs: dict[str, Output]
    op: str | None = None  # a catalogue name, which stands in for the formula
    reference: Callable[..., Any] | None = None  # a NumPy or PyTorch function or module, for an operator with neither
    lists: dict[str, tuple[str, ...]] = field(default_factory=dict)
    name: str = "case"
    path: str | None = None  # where it was loaded from
    emulated: bool = False
    provenance: dict[str, str] = field(default_factory=dict)  # library, version, device, seed, ...
    lost: tuple[str, ...] = ()  # what the dump's format did not keep: "strides", "scalars", "before"
    undumped: tuple[str, ...] = ()  # outputs of the call that the dump lacks, so that it cannot be called correct
    standard: dict[str, Any] = field(default_factory=dict)  # the user's pass criterion: "name" and its thresholds
    carried: dict[str, str] = field(default_factory=dict)  # the own dtype of each tensor that is held in another
    device: str = ""  # the accelerator that its torch tensors were given on, such as "cuda:0"; it is not saved
    trace: Any = None  # a `Trace` or a `SavedTrace`, which stands in for the reference function

    def __init__(
        self,
        formula: str | None,
        inputs: Mapping[str, Any],
        outputs: Any,
        *,
        golden: Any = None,
        before: Any = None,
        inplace: str | None = None,
        **details: Any,
    ) -> None:
        """`outputs` is a mapping, or the value of the only output, `y`.

        Keywords describe the first output, but `golden` may be a mapping too. A blank in-place output takes the layout
        of the input that it overwrites.
        """
        if not isinstance(formula, str | None):
            raise InputError(tr("a formula is text; to use a function, give `Case(None, ..., reference=function)`"))
        self.formula = formula
        self.provenance = {}
        self.standard = {}
        self.carried = {}
        for key, value in details.items():
            if key not in self.__dataclass_fields__:
                raise TypeError(f"Case() got an unexpected keyword argument {key!r}")  # not a message
            setattr(self, key, value)
        self.lists = dict(details.get("lists", {}))
        given = self._flatten(inputs)
        self.inputs = {name: _as_input(value) for name, value in given.items()}
        devices = (str(value.device) for value in given.values() if hasattr(value, "untyped_storage"))
        self.device = next((device for device in devices if device != "cpu"), self.device)
        named = outputs if isinstance(outputs, Mapping) else {"y": outputs}
        self.outputs = {name: Output.of(value) for name, value in self._flatten(named).items()}
        if not self.outputs:
            raise InputError(tr("a case needs at least one output"))
        first = next(iter(named))
        for name, values in golden.items() if isinstance(golden, Mapping) else [(first, golden)]:
            if name not in named:
                raise InputError(tr("there is a golden for {name!r}, but no output of that name", name=name))
            self._describe(name, values, None, None)
        self._describe(first, None, before, inplace)
        for name, output in self.outputs.items():
            if output.inplace is not None:
                overwritten = self.inputs.get(output.inplace)
                if not isinstance(overwritten, Tensor) or overwritten.dtype != output.dtype:
                    message = tr(
                        "{name} overwrites {input!r}, which must be an input of the same dtype",
                        name=name,
                        input=output.inplace,
                    )
                    raise InputError(message)
                if output.storage is None and output.before is None and output.shape == overwritten.shape:
                    output = dataclasses.replace(output, strides=overwritten.strides, offset=overwritten.offset)
                self.outputs[name] = dataclasses.replace(output, before=overwritten.storage)

    def _flatten(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in arguments.items():
            if isinstance(value, list | tuple) and value and all(hasattr(member, "dtype") for member in value):
                self.lists[name] = tuple(f"{name}_{number}" for number in range(len(value)))
                flat.update(zip(self.lists[name], value))
            else:
                flat[name] = value
        return flat

    def _describe(self, first: str, golden: Any, before: Any, inplace: str | None) -> None:
        for number, name in enumerate(self.lists.get(first, (first,))):
            member = first in self.lists
            changes: dict[str, Any] = {}
            if golden is not None:
                changes["golden"] = Tensor.of(golden[number] if member else golden).array
            if before is not None:
                changes["before"] = Tensor.of(before[number] if member else before).storage
            if inplace is not None:
                changes["inplace"] = f"{inplace}_{number}" if member else inplace
            self.outputs[name] = dataclasses.replace(self.outputs[name], **changes)

    def replace(self, **changes: Any) -> Case:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def with_inputs(self, **inputs: Any) -> Case:
        """The same call on other inputs. It has not run, so it has neither results nor goldens."""
        outputs = {name: dataclasses.replace(out, storage=None, golden=None) for name, out in self.outputs.items()}
        return self.replace(inputs=self.inputs | inputs, outputs=outputs, path=None)

    def with_results(self, storages: Mapping[str, np.ndarray], **changes: Any) -> Case:
        """The same call with each output's whole storage as a run left it."""
        outputs = {name: output.holding(storages[name]) for name, output in self.outputs.items()}
        return self.replace(outputs=outputs, **changes)

    def grouped(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Values by argument name, with the members of each list gathered under the list's name."""
        owners = {member: name for name, members in self.lists.items() for member in members}
        return {
            owners.get(name, name): [values[member] for member in self.lists[owners[name]]] if name in owners else value
            for name, value in values.items()
        }

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Tensor)}

    @property
    def scalars(self) -> dict[str, Scalar]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Scalar)}

    @property
    def has_run(self) -> bool:
        return all(output.storage is not None for output in self.outputs.values())

    def __repr__(self) -> str:
        mark = " (emulated)" if self.emulated else ""
        return f"<Case {self.name!r}: {self.formula or self.op}{mark}>"


def _as_input(value: Any) -> Tensor | Scalar:
    if isinstance(value, Scalar):
        return value
    is_scalar = value is None or isinstance(value, int | float | str | tuple | list | np.generic)
    return Scalar.of(value) if is_scalar else Tensor.of(value)
