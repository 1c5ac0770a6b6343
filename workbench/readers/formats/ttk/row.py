"""What one row of a TTK table says about a call, in any of the four modes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.case import Shape
from workbench.case.carried import CARRIERS, CODED
from workbench.compare.standards import STANDARDS
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.catalogue.entry import role_of
from workbench.messages import tr
from workbench.readers.files.elements import canonical
from workbench.readers.formats.ttk.cells import REQUIRED, Cells, Structure, structure_of

# Where the catalogue lacks an operator's signature, attributes with these names are taken to fix its scalars.
USUAL_SCALAR = re.compile(
    r"self|other|scalars?|value|exponent|weight|beta|alpha|scale|lambd|threshold|negativeSlope|(min|max)(Val)?|start|end|"
    r"step|p"
)
READ_TOLERANCES = ("isclose", "cosine")  # the standards that TTK gives a table's tolerance columns to


@dataclass(frozen=True)
class Spec:
    """One tensor or scalar. Its dtype is a name, since a row may be listed that cannot be loaded."""

    dtype: str
    shape: Shape = ()  # logical
    storage: Shape = ()  # the shape of the buffer
    strides: Shape | None = None
    offset: int = 0
    layout: str = "ND"
    order: str = "ND"  # of the logical axes
    bounds: tuple[Any, ...] = ()
    own: str = ""  # the tensor's own dtype, once `dtype` is the one that carries it

    def as_carried(self) -> Spec:
        if self.dtype not in CARRIERS:
            return self
        spec = replace(self, dtype=CARRIERS[self.dtype], own=self.dtype)
        if self.dtype in CODED:
            return spec
        strides = self.strides and (*(2 * step for step in self.strides), 1)
        return replace(
            spec, shape=(*self.shape, 2), storage=(*self.storage, 2), strides=strides, offset=2 * self.offset
        )


@dataclass(frozen=True)
class Slot:
    """One parameter: a tensor or scalar, a list of them, or nothing if it is omitted."""

    members: tuple[Spec, ...]
    is_list: bool = False
    overwrites: tuple[int, int] | None = None  # for an output: the input slot, and the first member of it

    def named(self, prefix: str) -> dict[str, Spec]:
        """Each member under its name in a case."""
        return {f"{prefix}_{number}" if self.is_list else prefix: spec for number, spec in enumerate(self.members)}


@dataclass(frozen=True)
class TtkRow:
    name: str
    mode: str  # "kernel" (which covers geir), "aclnn" or "e2e"
    op: str
    inputs: list[Slot]
    outputs: list[Slot]
    attributes: dict[str, Any]
    scalars: dict[str, Slot] = field(default_factory=dict)
    order: tuple[str, ...] = ()  # aclnn and e2e: each tensor parameter in turn, as "x0" or "y0"
    returns: bool = False  # e2e: the result is returned, and the table does not describe it
    unused: tuple[str, ...] = ()  # attributes that reach the golden but not the operator

    def as_carried(self) -> TtkRow:
        inputs, outputs = (
            [replace(slot, members=tuple(spec.as_carried() for spec in slot.members)) for slot in slots]
            for slots in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs)

    def slot(self, name: str) -> Slot:
        """The one that `order` calls "x0" or "y0"."""
        return (self.inputs if name[0] == "x" else self.outputs)[int(name[1:])]

    @property
    def tensor_order(self) -> str:
        """The order of the tensor parameters, with "-" for an omitted one; empty if it is inputs, then outputs."""
        usual = [*(f"x{n}" for n in range(len(self.inputs))), *(f"y{n}" for n in range(len(self.outputs)))]
        shown = [name if self.slot(name).members else "-" for name in self.order or usual]
        sides = [name[0] for name in shown]
        return " ".join(shown) if "-" in shown or sides != sorted(sides) else ""

    @property
    def named_like_scalars(self) -> list[str]:
        """Attributes such as `alpha` that are not known to be one of the row's scalars."""
        return [name for name in self.attributes if name not in self.scalars and USUAL_SCALAR.fullmatch(name)]

    def specs(self) -> Iterator[Spec]:
        return (spec for slot in (*self.inputs, *self.outputs, *self.scalars.values()) for spec in slot.members)


def read_row(name: str, mode: str, cells: Cells) -> TtkRow:
    column = "op_name" if mode == "kernel" else "api_name"
    if not (op := cells.text(column)):
        raise InputError(tr("{column} is empty; name the operator", column=column))
    return (_kernel_row if mode == "kernel" else _api_row)(TtkRow(name, mode, op, [], [], _attributes(cells)), cells)


def _attributes(cells: Cells) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for column in ("other_compilation_params", "other_runtime_params", *(f"attributes{n or ''}" for n in range(10))):
        if not isinstance(value := cells.value(column) or {}, dict):
            raise InputError(tr("{column} is not a dict; for example, {{'axis': 1}}", column=column))
        merged |= {str(key).removesuffix("_in__"): part for key, part in value.items()}
    return {key: value for key, value in merged.items() if not key.startswith(("!", "#", "@"))}


def _bounds(cells: Cells, column: str, structure: Structure) -> list[list[tuple[Any, ...]]]:
    fitted = cells.fitted(column, structure, None, runs=True)
    bounds = [[leaf if isinstance(leaf, tuple) else (leaf,) for leaf in slot] for slot in fitted]
    if not all(end is None or isinstance(end, int | float) for slot in bounds for leaf in slot for end in leaf):
        message = tr(
            "{column}: {text!r} is not made of numbers; for example, ((-1, 1),)",
            column=column,
            text=cells.text(column)[:40],
        )
        raise InputError(message)
    return bounds


def _slots(shapes: Sequence[Any], dtypes: list[list[Any]], **columns: list[list[Any]]) -> list[Slot]:
    """A leaf that is None leaves its field at the default."""
    slots = []
    for number, slot in enumerate(shapes):
        members = []
        for member, shape in enumerate(slot if isinstance(slot, list) else [slot]):
            if shape is not None:
                given = {key: column[number][member] for key, column in columns.items()}
                stated = {key: leaf for key, leaf in given.items() if leaf not in (None, ())}
                members.append(Spec(canonical(dtypes[number][member]), **{"shape": shape, "storage": shape} | stated))
        slots.append(Slot(tuple(members), isinstance(slot, list)))
    return slots


def _kernel_slots(cells: Cells, side: str, shapes: Sequence[Any], **more: list[list[Any]]) -> list[Slot]:
    structure = structure_of(shapes)
    layouts = f"{side}_formats" if cells.text(f"{side}_formats") or side == "input" else f"{side}_ori_formats"
    slots = _slots(
        shapes,
        cells.fitted(f"{side}_dtypes", structure),
        layout=cells.fitted(layouts, structure, "ND"),
        order=cells.fitted(f"{side}_ori_formats", structure, "ND"),
        **more,
    )
    if not any(_has_blocks(spec) for slot in slots for spec in slot.members):
        return slots
    # Only a blocked tensor's original shape matters. Elsewhere that column may hold -1 or be malformed.
    for number, originals in enumerate(cells.fitted(f"{side}_ori_shapes", structure, None, runs=True)):
        pairs = zip(slots[number].members, originals)
        members = (replace(spec, shape=shape) if shape and _has_blocks(spec) else spec for spec, shape in pairs)
        slots[number] = replace(slots[number], members=tuple(members))
    return slots


def _has_blocks(spec: Spec) -> bool:
    return "C0" in spec.layout or "FRACTAL" in spec.layout


def _nested(shapes: Sequence[Any], lengths: Sequence[int | None]) -> Sequence[Any]:
    """Older tables write lists flat, and their lengths in another column."""
    if not any(lengths) or any(isinstance(slot, list) for slot in shapes):
        return shapes
    rest = list(shapes)
    slots = list[Any]()
    for length in lengths:
        slots += [rest[:length]] if length else rest[:1]
        del rest[: length or 1]
    return [slot for slot in slots if slot != []] + rest


def _inferred_shape(rule: str, inputs: list[Slot], attributes: dict[str, Any]) -> Shape:
    shapes = [spec.storage for slot in inputs for spec in slot.members]
    if rule == "ELEWISE":
        return np.broadcast_shapes(*shapes)
    axes = np.ravel(attributes.get("axes", attributes.get("axis", range(len(shapes[0]))))) % max(len(shapes[0]), 1)
    return tuple(1 if axis in axes else size for axis, size in enumerate(shapes[0]))


def _kernel_row(row: TtkRow, cells: Cells) -> TtkRow:
    lengths = cells.indexes("input_as_list_distribution") or cells.indexes("tensor_list_distribution")
    shapes = _nested(cells.shapes("input_shapes"), lengths)
    inputs = _kernel_slots(cells, "input", shapes, bounds=_bounds(cells, "input_data_ranges", structure_of(shapes)))
    if rule := re.match("ELEWISE|REDUCE", cells.text("output_shapes").strip("'\"").upper()):
        shape = _inferred_shape(rule[0], inputs, row.attributes)
        results: Sequence[Any] = [shape] * len(cells.sequence("output_dtypes"))
    else:
        results = cells.shapes("output_shapes")
    outputs = _kernel_slots(cells, "output", results)
    if not any(slot.members for slot in outputs):
        raise InputError(tr("output_shapes names no output; give each output's shape"))
    places = flat_places(inputs)
    overwritten = cells.indexes("output_inplace_indexes")
    per_member = len(overwritten) > len(outputs)
    for number, slot in enumerate(outputs):
        entry = flat_places(outputs).index((number, 0)) if per_member else number
        if entry < len(overwritten) and (index := overwritten[entry]) is not None:
            if not 0 <= index < len(places):
                message = tr(
                    "output_inplace_indexes names input {index} of {count}; correct it", index=index, count=len(places)
                )
                raise InputError(message)
            outputs[number] = replace(slot, overwrites=places[index])
    return replace(row, inputs=inputs, outputs=outputs)


def flat_places(slots: Sequence[Slot]) -> list[tuple[int, int]]:
    """The slot and member at each flat index. An omitted tensor takes one."""
    return [(number, member) for number, slot in enumerate(slots) for member in range(max(len(slot.members), 1))]


def _slot_numbers(cells: Cells, column: str, count: int) -> list[int]:
    numbers = [number for number in cells.indexes(column) if number is not None]
    if not all(-count <= number < count for number in numbers):
        message = tr(
            "{column} is {text} but there are {count} tensors; correct it",
            column=column,
            text=cells.text(column)[:40],
            count=count,
        )
        raise InputError(message)
    return [number % count for number in numbers]


def _api_row(row: TtkRow, cells: Cells) -> TtkRow:
    shapes = cells.shapes("tensor_view_shapes")
    structure = structure_of(shapes)
    if not shapes:
        raise InputError(tr("tensor_view_shapes names no tensor; give each tensor's shape"))

    def exact(column: str, runs: bool) -> list[list[Any]]:
        return cells.fitted(column, structure, REQUIRED if cells.sequence(column) else None, runs=runs)

    slots = _slots(
        shapes,
        cells.fitted("tensor_dtypes", structure),
        storage=exact("tensor_storage_shapes", True),
        strides=exact("tensor_view_strides", True),
        offset=exact("tensor_view_offsets", False),
        layout=cells.fitted("tensor_formats", structure, "ND"),
        bounds=_bounds(cells, "input_data_ranges", structure),
    )
    written = _slot_numbers(cells, "output_tensor_indexes", len(slots))
    both = _slot_numbers(
        cells, "output_inplace_indexes" if row.mode == "aclnn" else "inplace_input_indexes", len(slots)
    )
    # Without the C header, only the operator's name says that its first tensor is read and written.
    in_place = bool(re.search(r"(?i:inplace)|[^_]_$", row.op)) and row.op != "aclnnInplaceOne"
    if in_place and not both and written in ([], [0]):
        written = both = [0]
    returns = row.mode == "e2e" and not written
    entry = catalogue.lookup(row.op) if row.mode == "aclnn" else None
    if entry is not None and not both:
        both = [n for n, p in enumerate(entry.of_kind("tensor")) if p.name in entry.overwritten.values()]
    if entry is not None and not written:
        written = both + list(range(len(entry.of_kind("tensor")), len(slots)))
    written = written or ([] if returns or both else [len(slots) - 1])
    written += [number for number in sorted(both) if number not in written]
    read = [number for number in range(len(slots)) if number in both or number not in written]
    outputs = [replace(slots[n], overwrites=(read.index(n), 0) if n in both else None) for n in written]
    order = tuple(f"x{read.index(n)}" if n in read else f"y{written.index(n)}" for n in range(len(slots)))
    inputs = [slots[number] for number in read]
    scalars = _scalars(row, cells, entry)
    if entry is not None:  # TTK passes on only the attributes that the header has
        roles = {role for p in entry.parameters for role in (p.role, role_of(p.name))}
        row = replace(row, unused=tuple(name for name in row.attributes if role_of(name) not in roles))
    return replace(row, inputs=inputs, outputs=outputs, scalars=scalars, order=order, returns=returns)


def _scalars(row: TtkRow, cells: Cells, entry: catalogue.Entry | None) -> dict[str, Slot]:
    dtypes = cells.sequence("scalar_dtypes")
    shapes = [[()] * len(dtype) if isinstance(dtype, tuple) else None if dtype is None else () for dtype in dtypes]
    structure = structure_of(shapes)
    slots = _slots(
        shapes, cells.fitted("scalar_dtypes", structure), bounds=_bounds(cells, "scalar_data_ranges", structure)
    )
    names = [f"s{number}" for number in range(len(slots))]
    usual = [name for name in row.attributes if USUAL_SCALAR.fullmatch(name)]
    present = [slot for slot in slots if slot.members]
    if entry is not None:
        stated = {role_of(name): name for name in row.attributes}
        for number, parameter in enumerate(entry.of_kind("scalar")[: len(slots)]):
            names[number] = stated.get(role_of(parameter.name), names[number])
    elif len(usual) == len(present) and len({slot.members[0].dtype for slot in present}) == 1:
        return dict(zip(usual, present))  # in an unknown order, which does not matter if their dtypes agree
    return {name: slot for name, slot in zip(names, slots) if slot.members}


def standard_of(cells: Cells, outputs: Sequence[Collection[str]]) -> dict[str, Any]:
    """The standard that a result row names, else TTK's present default."""
    structure = [len(names) if len(names) != 1 else None for names in outputs]
    tolerances = cells.fitted("precision_tolerances", structure, None, runs=True)
    floors = cells.fitted("absolute_precision", structure, None)
    each = {
        name: dict(zip(("rtol", "ptol"), pair or ())) | ({} if floor is None else {"atol": floor})
        for names, pairs, slot_floors in zip(outputs, tolerances, floors)
        for name, pair, floor in zip(names, pairs, slot_floors)
    }
    reported = re.findall(r"""standard['"]: *['"](\w+)""", cells.text("precision_metrics"))
    reported = sorted(set(reported) & STANDARDS.keys(), key=lambda name: (name == "binary_equal", name))
    name = reported[0] if reported else "mix_tolerance"
    return {"name": name} | ({"outputs" if name in READ_TOLERANCES else "table": each} if any(each.values()) else {})
