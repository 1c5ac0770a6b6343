"""A row's cells. The shape column gives the structure, and every other per-tensor column is fitted to it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.errors import InputError, blaming
from workbench.messages import tr
from workbench.readers.literal import literal

Structure = Sequence[int | None]  # for each slot, the length of its list, or None for a single tensor
REQUIRED: Any = object()

_LEGACY = {
    "input_shapes": "stc_inputs",
    "output_shapes": "stc_outputs",
    "input_ori_shapes": "stc_ori_inputs",
    "output_ori_shapes": "stc_ori_outputs",
    "input_dtypes": "stc_input_dtypes",
    "input_formats": "stc_input_formats",
    "input_ori_formats": "stc_input_ori_formats",
    "input_as_list_distribution": "stc_input_as_list_distribution",
    "manual_input_binaries": "manual_input_data_binaries",
    "manual_golden_binaries": "manual_output_data_binaries",
}


class Cells:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts

    def text(self, column: str) -> str:
        return self.texts.get(column) or self.texts.get(_LEGACY.get(column, column), "")

    def value(self, column: str) -> Any:
        with blaming(column):
            text = self.text(column)
            if column == "absolute_precision" and re.fullmatch(r"\d+,\d+([Ee][-+]?\d+)?", text):
                text = text.replace(",", ".")  # the only column of plain fractions, which Excel writes by locale
            return literal(text) if text else None

    def sequence(self, column: str) -> tuple[Any, ...]:
        """A lone value counts as a tuple of one: `('float32')` lacks its comma."""
        value = self.value(column)
        return () if value is None else value if isinstance(value, tuple) else (value,)

    def indexes(self, column: str) -> tuple[int | None, ...]:
        values = self.sequence(column)
        if not all(value is None or _is_whole(value) for value in values):
            message = tr(
                "{column}: {text!r} is not a tuple of whole numbers; correct it",
                column=column,
                text=self.text(column)[:40],
            )
            raise InputError(message)
        return tuple(value if value is None else int(value) for value in values)

    def shapes(self, column: str) -> tuple[Any, ...]:
        """For each slot a shape, a list of shapes, or None."""
        value = self.sequence(column)
        slots = (value,) if value and _is_run(value) and any(part is not None for part in value) else value

        def checked(shape: Any) -> Any:
            if shape is not None and not (isinstance(shape, tuple) and all(map(_is_whole, shape))):
                message = tr(
                    "{column}: {shape!r} is not a shape; for example, ((2,3),(3,))",
                    column=column,
                    shape=str(shape)[:40],
                )
                raise InputError(message)
            return shape and tuple(map(int, shape))

        return tuple([checked(member) for member in slot] if _is_group(slot) else checked(slot) for slot in slots)

    def fitted(
        self, column: str, structure: Structure, default: Any = REQUIRED, *, runs: bool = False
    ) -> list[list[Any]]:
        """For each slot, one leaf for each of its tensors. With `runs`, a leaf is itself a tuple of numbers."""
        entries = self.sequence(column)
        if runs and entries and _is_run(entries) and any(part is not None for part in entries):
            entries = (entries,)

        def is_group(entry: Any) -> bool:
            return _is_group(entry) if runs else isinstance(entry, tuple)

        total = sum(1 if length is None else length for length in structure)
        if len(entries) == total > len(structure) and not any(map(is_group, entries)):  # older tables are flat
            flat = iter(entries)
            return [[next(flat) for _ in range(1 if length is None else length)] for length in structure]
        if len(entries) == 1:
            entries *= len(structure)
        if len(entries) != len(structure) and structure and default is REQUIRED:
            message = tr(
                "{column} has {count} entries for {tensors} tensors; give one each",
                column=column,
                count=len(entries),
                tensors=len(structure),
            )
            raise InputError(message)
        fitted = []
        for length, entry in zip(structure, (*entries, *[default] * len(structure))):
            leaves = list(entry) if is_group(entry) else [entry]
            wanted = 1 if length is None else length
            if len(leaves) not in (1, wanted):
                message = tr(
                    "{column} has {count} entries for a list of {wanted}; give one, or one each",
                    column=column,
                    count=len(leaves),
                    wanted=wanted,
                )
                raise InputError(message)
            fitted.append(leaves * wanted if len(leaves) == 1 else leaves)
        return fitted


def structure_of(shapes: Sequence[Any]) -> list[int | None]:
    return [len(slot) if isinstance(slot, list) else None for slot in shapes]


def _is_whole(value: Any) -> bool:
    return type(value) is int or type(value) is float and value.is_integer()


def _is_run(value: tuple[Any, ...]) -> bool:
    return not any(isinstance(part, tuple) for part in value)


def _is_group(value: Any) -> bool:
    return isinstance(value, tuple) and not _is_run(value)
