"""A row and its files as a case. Whatever the dump lacks is drawn, or recorded as lost."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.case import Case, Output, Scalar, Tensor
from workbench.case.carried import CODED, COMPLEX, values_of
from workbench.case.dtypes import bytes_of, kind_of
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind, formula_of
from workbench.messages import later, tr
from workbench.readers.device_layouts import axis_order, channels_first
from workbench.readers.entry import attributes, numbered
from workbench.readers.files.arrays import read_tensor
from workbench.readers.files.elements import element_type
from workbench.readers.formats.ttk import tensors
from workbench.readers.formats.ttk.cells import Cells
from workbench.readers.formats.ttk.draw import cast, draw, fixed, limits
from workbench.readers.formats.ttk.dumps import Dump, File, NumberedFiles
from workbench.readers.formats.ttk.row import Slot, Spec, TtkRow, flat_places, standard_of
from workbench.readers.guard import MAX_DRAWN_BYTES

SlotMember = tuple[int, int]  # a slot, and a member of it
# Kernel attributes that stand for a small integer input, and replace its random data.
_CONSTANT_INPUTS = [
    "axes", "axis", "dimension", "perm", "shape", "split_dim", "size_splits", "concat_dim", "size", "k", "depth",
    "multiples", "paddings", "begin", "end", "offsets", "splits", "normalized_shape",
]  # fmt: skip
_TORCH_DEFAULTS = {"bool": "bool", "int": "int64", "float": "float32"}
_STORAGE_OR_VIEW = later(
    "A raw dump of {name} is as large as both its view and its storage. It was read as the storage, which `--dump out` "
    "writes; `--dump-on-fail` alone writes the view. Dump as npy to be sure."
)


def _places(slots: Sequence[Slot]) -> list[SlotMember]:
    return [(number, member) for number, slot in enumerate(slots) for member in range(len(slot.members))]


class Builder:
    def __init__(self, row: TtkRow, cells: Cells, dump: Dump, seed: int | None, formula: str | None) -> None:
        """With no seed nothing is drawn: the case is an outline, whose tensors take no memory."""
        self.row = row.as_carried()
        self.carried: dict[str, str] = {}
        self.cells = cells
        self.dump = dump
        self.formula = formula
        self.outline = seed is None
        self.random = np.random.default_rng([seed or 0, zlib.crc32(row.name.encode(errors="replace"))])
        self.lost: list[str] = []
        self.undumped: list[str] = []
        self.lists: dict[str, tuple[str, ...]] = {}
        self.inputs: dict[str, Any] = {}
        self.views_only: set[str] = set()
        self.prior: dict[SlotMember, File] = {}
        self.orders: dict[str, str] = {}
        self.allocated = 0

    def case(self) -> Case:
        return first_members(channels_first(self.as_stated(), self.orders))

    def as_stated(self) -> Case:
        """With the row's own order of axes, and with every member of its lists."""
        row = self.row
        dump = self.dump
        if dump.outputs and not dump.inputs and _places(row.inputs):
            raise InputError(tr("its outputs were dumped but not its inputs; run TTK again with --dump in,out,golden"))
        files = self._input_files() if dump.inputs else {}
        for number, slot in enumerate(row.inputs):
            for member, (name, spec) in enumerate(self._members(f"x{number}", slot)):
                self.inputs[name] = self._input(name, spec, files.get((number, member)))
        if not dump.inputs and row.mode == "kernel":
            self._fix_constant_inputs()
        self._add_scalars()
        self.inputs |= {name: value for name, value in attributes(row.attributes).items() if name not in self._taken()}
        slots = [*self._returned(), *row.outputs] if row.returns else row.outputs
        results = numbered("y", slots)
        outputs = self._outputs(results)
        case = Case(
            None,
            self.inputs,
            outputs,
            op=row.op,
            name=row.name,
            lists=self.lists,
            lost=tuple(dict.fromkeys(self.lost)),
            undumped=tuple(self.undumped),
            carried=self.carried,
            standard=standard_of(self.cells, [slot.named(prefix) for prefix, slot in results.items()]),
        )
        every = numbered("x", row.inputs) | results
        self.orders = {
            name: _order(spec) for prefix, slot in every.items() for name, spec in slot.named(prefix).items()
        }
        return case

    def _taken(self) -> set[str]:
        return {*self.inputs, *self.lists, *self.row.unused}

    def _members(self, prefix: str, slot: Slot) -> Iterable[tuple[str, Spec]]:
        named = slot.named(prefix)
        if slot.is_list and named:
            self.lists[prefix] = tuple(named)
        self.carried |= {name: spec.own for name, spec in named.items() if spec.own}
        return named.items()

    def _input_files(self) -> dict[SlotMember, File]:
        """TTK numbers inputs in several ways, but always in order."""
        row = self.row
        files = [file for _, file in sorted(self.dump.inputs.items())]
        if len(files) == len(places := _places(row.inputs)):
            return dict(zip(places, files))
        every = [(name[0], int(name[1:]), m) for name in row.order for m in range(len(row.slot(name).members))]
        if len(files) != len(every):
            message = tr(
                "the row has {count} inputs and its dump {dumped}; use the table that made it",
                count=len(places),
                dumped=len(files),
            )
            raise InputError(message)
        self.prior = {(n, m): file for (side, n, m), file in zip(every, files) if side == "y"}  # out= tensors
        return {(n, m): file for (side, n, m), file in zip(every, files) if side == "x"}

    def _reserve(self, spec: Spec) -> tuple[np.dtype, int]:
        dtype = element_type(spec.dtype)
        size = tensors.storage_size(spec)
        self.allocated += size * dtype.itemsize
        if not self.outline and self.allocated > MAX_DRAWN_BYTES:
            message = tr(
                "needs over {limit} GiB of data that was not dumped; use smaller shapes", limit=MAX_DRAWN_BYTES >> 30
            )
            raise InputError(message)
        return dtype, size

    def _drawn(self, spec: Spec) -> np.ndarray:
        dtype, size = self._reserve(spec)
        if self.outline:
            return np.broadcast_to(np.zeros((), dtype), size)
        values = draw(dtype, size, spec.bounds, self.random)
        return values_of(values, spec.own) if spec.own in CODED else values

    def _input(self, name: str, spec: Spec, file: File | None) -> Tensor:
        layout = tensors.layout_of(spec)
        if file is None:
            return Tensor(**vars(layout), storage=self._drawn(spec))
        values, whole = tensors.read_storage(file, spec, is_storage=file.is_storage)
        return Tensor(**vars(layout), storage=values if whole else self._around(values, spec, name, self._drawn(spec)))

    def _around(self, view: np.ndarray, spec: Spec, name: str, filler: np.ndarray) -> np.ndarray:
        layout = tensors.layout_of(spec)
        if filler.size > np.prod([size for size, step in zip(layout.shape, layout.strides) if step]):
            self.lost.append("gaps")
            self.views_only.add(name)
        return tensors.scattered(view, layout, filler)

    def _fix_constant_inputs(self) -> None:
        free = [
            name
            for name, tensor in self.inputs.items()
            if len(tensor.shape) < 3 and tensor.dtype.name in ("int32", "int64")
        ]
        for key in _CONSTANT_INPUTS:
            value = np.ravel(self.row.attributes.get(key, "")) if key in self.row.attributes else np.array([])
            fitting = [name for name in free if self.inputs[name].size == value.size and value.dtype.kind == "i"]
            data_first = key not in ("split_dim", "splits")
            if fitting and (name := fitting[-1] if data_first else fitting[0]) and (name != "x0" or not data_first):
                self.inputs[name] = replace(self.inputs[name], storage=value.astype(self.inputs[name].dtype))
                free.remove(name)

    def _add_scalars(self) -> None:
        files = [file for _, file in sorted(self.dump.scalars.items())]
        if files and len(files) != len(_places(list(self.row.scalars.values()))):
            message = tr(
                "its {dumped} scalar files do not fit scalar_dtypes; use the table that made them", dumped=len(files)
            )
            raise InputError(message)
        if (
            len(self.row.scalars) > 1
            and not catalogue.lookup(self.row.op)
            and self.row.scalars.keys() <= self.row.attributes.keys()
        ):
            files = []  # they are in the header's order, which is not known
        for prefix, slot in self.row.scalars.items():
            stated = self.row.attributes.get(prefix)
            for member, (name, spec) in enumerate(self._members(prefix, slot)):
                dtype = element_type(spec.dtype)
                value = (
                    stated[member] if isinstance(stated, tuple) else fixed(spec.bounds) if stated is None else stated
                )
                if files:
                    value = read_tensor(files.pop(0).path, dtype).array.item()
                elif value is None and not self.dump.outputs and not self.outline:
                    value = self._drawn(spec).item()
                if value is None:
                    self.inputs[name] = Scalar(None, dtype, self._limits(dtype, spec))
                    self.lost.append("scalars")
                else:
                    self.inputs[name] = Scalar(cast(value, dtype), dtype)

    def _limits(self, dtype: np.dtype, spec: Spec) -> tuple[float, float] | None:
        """An attribute such as `alpha` overrides the range of one scalar, and the table may not say of which."""
        return None if self.row.named_like_scalars else limits(dtype, spec.bounds)

    def _returned(self) -> list[Slot]:
        """What an e2e call returns. Where no file says, its shape is the formula's and its dtype the first input's."""
        first = next(spec for slot in self.row.inputs for spec in slot.members)
        files = [file for _, file in sorted(self.dump.outputs.items())]
        files = files[: len(files) - len(_places(self.row.outputs))]
        if not files and self.row.outputs:
            return []
        if files and all(file.path.suffix != ".bin" for file in files):
            return [Slot((tensors.returned_spec(file, first),)) for file in files]
        probe = Case(self.formula, self.inputs, Output.blank(first.dtype, ()), op=self.row.op, lists=self.lists)
        if len(files) > 1 or self.carried or (formula := formula_of(probe)) is None:
            message = tr(
                "the row does not describe the result of {op}; dump it as npy, or add --formula", op=self.row.op
            )
            raise InputError(message)
        result = Evaluator(probe, "y").type(bind(probe, formula)["y"])
        alike = result.kind == kind_of(element_type(first.dtype))
        spec = Spec(first.dtype if alike else _TORCH_DEFAULTS[result.kind], result.shape, result.shape)
        if not files or files[0].dtype is None:
            self.lost.append(
                tr("The table does not give the result's dtype; it was taken to be {dtype}.", dtype=spec.dtype)
            )
        return [Slot((tensors.returned_spec(files[0], spec) if files else spec,))]

    def _outputs(self, named: dict[str, Slot]) -> dict[str, Output]:
        slots = list(named.values())
        unknown = bool(self.cells.indexes("output_shape_unknown_indexes"))
        if unknown and self.dump.outputs:
            slots = _as_reported(slots, self.cells, self.dump.outputs[max(self.dump.outputs)])
        results, goldens = (_by_place(files, slots, unknown) for files in (self.dump.outputs, self.dump.goldens))
        results = self._with_spare_files(results, unknown)
        outputs = {}
        for number, (prefix, slot) in enumerate(zip(named, slots)):
            if results and slot.members and (number, 0) not in results:
                message = tr(
                    "output {number} is missing from its dump; run TTK again with --dump in,out,golden", number=number
                )
                raise InputError(message)
            for member, (name, spec) in enumerate(self._members(prefix, slot)):
                output = self._blank(slot, spec, (number, member))
                if self.dump.inputs and (number, member) in goldens:
                    golden = tensors.read_golden(goldens[number, member], spec, self.row.mode == "kernel")
                    output = replace(output, golden=golden)
                if (number, member) in results:
                    self._check_copies(output, spec, results[number, member], cut=unknown)
                    output = self._finished(name, output, spec, results[number, member], cut=unknown)
                outputs[name] = output
        return outputs

    def _blank(self, slot: Slot, spec: Spec, place: SlotMember) -> Output:
        layout = vars(tensors.layout_of(spec))
        if slot.overwrites is not None:
            number, first = slot.overwrites
            name = list(self.row.inputs[number].named(f"x{number}"))[first + place[1]]
            return Output(**layout, inplace=name, before=self.inputs[name].storage)
        if self.row.mode == "e2e":
            prior = self.prior.get(place)
            if prior is None:
                self.lost.append("before")
                return Output(**layout)
            return Output(**layout, before=self._input("", spec, prior).storage)
        dtype, size = self._reserve(spec)
        fill = np.array([1, 0] if spec.own in COMPLEX else [self.row.op != "aclnnInplaceOne"], dtype)
        return Output(**layout, before=None if self.outline else np.tile(fill, size // fill.size))

    def _with_spare_files(self, results: dict[SlotMember, File], ends_with_shapes: bool) -> dict[SlotMember, File]:
        """An in-place e2e call dumps what it returns, and then the same tensors as its arguments."""
        spare = [file for _, file in sorted(self.dump.outputs.items()) if file not in results.values()]
        if self.row.mode == "e2e" and len(spare) == len(results):
            pairs = zip(sorted(results.items()), spare)
            return {place: replace(file, copies=(*file.copies, again)) for (place, file), again in pairs}
        if len(spare) > ends_with_shapes:
            raise InputError(
                tr("the row has no output for {file}; use the table that made it", file=spare[0].path.name)
            )
        return results

    def _check_copies(self, output: Output, spec: Spec, file: File, cut: bool) -> None:
        """Where two files differ, their dates cannot say which is meant, because copying changes them."""

        def held(one: File) -> np.ndarray:
            if cut:
                return bytes_of(read_tensor(one.path, output.dtype).array.reshape(-1)[: output.size])
            values, whole = tensors.read_storage(one, spec, is_storage=self.row.mode != "e2e" or self.dump.recorded)
            return bytes_of(output.over(values) if whole else values)

        for copy in file.copies:
            if not np.array_equal(held(file), held(copy)):
                message = tr(
                    "{first} and {second} hold different results; keep only the one that is to be judged",
                    first=file.path.name,
                    second=copy.path.name,
                )
                raise InputError(message)

    def _finished(self, name: str, output: Output, spec: Spec, file: File, cut: bool) -> Output:
        if cut:  # the buffer was made for the largest result
            values = read_tensor(file.path, output.dtype).array.reshape(-1)
            return output.holding(values[: output.storage_size])
        values, whole = tensors.read_storage(file, spec, is_storage=self.row.mode != "e2e" or self.dump.recorded)
        if not whole:
            filler = self._drawn(spec) if output.before is None else output.before
            return output.holding(self._around(values, spec, name, filler))
        if output.inplace in self.views_only:
            # The input's gaps were not dumped. Taking them from the output keeps them from looking overwritten.
            source = self.inputs[output.inplace]
            self.inputs[output.inplace] = replace(source, storage=tensors.scattered(source.array, source, values))
        if not output.contiguous and output.size == values.size and file.path.suffix == ".bin" and file.dtype is None:
            self.lost.append(tr(_STORAGE_OR_VIEW, name=name))
            # Read in the wrong order, the result of a kernel that ignores the strides can look right.
            self.undumped.append(tr("the order of the elements of {name}", name=name))
        return output.holding(values)


def _order(spec: Spec) -> str:
    is_unblocked = tensors.is_blocked(spec) and spec.strides is None
    return axis_order(spec.layout, spec.storage, spec.shape, spec.order) if is_unblocked else spec.layout


def _by_place(files: NumberedFiles, slots: Sequence[Slot], ends_with_shapes: bool) -> dict[SlotMember, File]:
    """Outputs and goldens are numbered flat, except that aclnn may write one file for a whole list."""
    flat = flat_places(slots)
    per_slot = max(files, default=0) < len(slots) + ends_with_shapes
    places = [(number, 0) for number in range(len(slots))] if per_slot else flat
    return {places[index]: file for index, file in files.items() if index < len(places)}


def _as_reported(slots: Sequence[Slot], cells: Cells, file: File) -> list[Slot]:
    """Outputs whose shape depends on the data. One more output has nine words for each: the rank, then the sizes."""
    raw = read_tensor(file.path, np.dtype(np.uint8)).array.reshape(-1).view(np.uint8)
    words = raw.view("<u8" if raw[3] & 0x80 else "<u4")
    reported = list(slots)
    for number, index in enumerate(cells.indexes("output_shape_unknown_indexes")):
        rank, *sizes = words[9 * number : 9 * number + 9].tolist()
        shape = tuple(sizes[: rank & 0x7FFFFFFF])
        reported[index or 0] = Slot((replace(slots[index or 0].members[0], shape=shape, storage=shape),))
    return reported


def first_members(case: Case) -> Case:
    """The case without the members of a list that TTK did not dump. A foreach call loses them from its inputs too."""
    missing = [name for name, output in case.outputs.items() if output.storage is None]
    if len(missing) in (0, len(case.outputs)):
        return case
    foreach = "foreach" in str(case.op).lower()
    cut = {name for name, members in case.lists.items() if foreach and len(members) > 1 or set(members) & set(missing)}
    dropped = {member for name in cut for member in case.lists[name][1:]} | set(missing)
    return case.replace(
        op=case.op if foreach else None,
        inputs={name: value for name, value in case.inputs.items() if name not in dropped},
        outputs={name: value for name, value in case.outputs.items() if name not in dropped},
        lists={name: members[:1] if name in cut else members for name, members in case.lists.items()},
        undumped=(*case.undumped, *missing),
        lost=(*case.lost, tr("Only the first member of each output list was dumped, so the others are not judged.")),
    )
