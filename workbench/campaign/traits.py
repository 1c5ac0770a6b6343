"""What a case is like, in terms that might separate failing cases from passing ones."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from workbench.case import Case, Layout, Scalar
from workbench.case.dtypes import float_format, kind_of, widen

# By "family/name". A value is a phrase that is true of the case, or else the quantity that the name describes.
Traits = dict[str, str | float]
Found = Iterator[tuple[str, str | float]]
_BLOCK_BYTES = 32
_MOST_VALUES = 1 << 24


def traits_of(case: Case, *, values: bool = True) -> Traits:
    families = {"scalars": _scalars, "layout": _layout, "dtype": _dtypes, "shape": _shape, "setting": _setting}
    families |= {"values": _values} if values else {}
    return {f"{family}/{name}": trait for family, find in families.items() for name, trait in find(case)}


def _either(name: str, holds: object, phrase: str, otherwise: str) -> tuple[str, str]:
    return name, phrase if holds else otherwise


def _scalars(case: Case) -> Found:
    for name, members in case.grouped(case.scalars).items():
        scalars: list[Scalar] = members if isinstance(members, list) else [members]
        values = [scalar.value for scalar in scalars]
        if None in values:
            continue
        if all(type(value) in (int, float) and abs(value) < 1e300 for value in values):
            for dtype in ("float32", "float16"):
                with np.errstate(over="ignore"):
                    held = all(float(np.dtype(dtype).type(value)) == value for value in values)
                yield _either(
                    f"{name} {dtype}", held, *(f"{dtype} {can} hold the scalar {name}" for can in ("can", "cannot"))
                )
            yield _either(f"{name} sign", min(values) < 0, f"{name} is negative", f"{name} is not negative")
            yield f"the magnitude of {name}", max(map(abs, values))
        yield name, f"{name} is {' or '.join(dict.fromkeys(map(repr, values)))}"[:120]


def _kinds(view: Layout) -> set[str]:
    axes = [(step, size) for size, step in zip(view.shape, view.strides) if size > 1]
    moving = [axis for axis in axes if axis[0]]
    spread = view.extent - view.offset > math.prod(size for _, size in moving)
    tests = {"a broadcast view": len(moving) < len(axes), "a transposed view": moving != sorted(moving, reverse=True)}
    tests |= {"a view with gaps": spread, "a view with an offset": view.offset > 0}
    return {kind for kind, holds in tests.items() if holds}


def _layout(case: Case) -> Found:
    if "strides" not in case.lost:
        for role, views in (("input", case.tensors), ("output", case.outputs)):
            dense = all(view.contiguous for view in views.values())
            yield _either(role, dense, f"every {role} is contiguous", f"an {role} is not contiguous")
        kinds = set().union(*map(_kinds, (*case.tensors.values(), *case.outputs.values())))
        for kind in ("a broadcast view", "a transposed view", "a view with gaps", "a view with an offset"):
            yield _either(kind, kind in kinds, f"a tensor is {kind}", f"no tensor is {kind}")
    in_place = any(output.inplace for output in case.outputs.values())
    yield _either("in place", in_place, "the call is in place", "the call is not in place")


def _dtypes(case: Case) -> Found:
    for role, views in (("input", case.tensors), ("output", case.outputs)):
        if views:
            yield role, f"the {role}s are {' and '.join(sorted({view.dtype.name for view in views.values()}))}"


def _shape(case: Case) -> Found:
    output = max(case.outputs.values(), key=lambda view: view.size)
    first = max(case.tensors.values(), key=lambda view: view.size, default=output)
    for role, view in (("output", output), ("largest input", first)):
        last = view.shape[-1] if view.shape else 1
        for part, count in ((f"the {role}", view.size), (f"the {role}'s last axis", last)):
            whole = count * view.dtype.itemsize % _BLOCK_BYTES == 0
            yield _either(
                f"{part} blocks", whole, *(f"{part} {verb} a multiple of 32 bytes" for verb in ("is", "is not"))
            )
        yield f"the {role}'s element count", view.size
        yield f"the length of the {role}'s last axis", last
        yield f"the {role}'s rank", len(view.shape)
    alike = len({tensor.shape for tensor in case.tensors.values()}) < 2
    yield _either("alike", alike, "the inputs have one shape", "the inputs differ in shape")
    yield "the number of input tensors", len(case.tensors)


def _setting(case: Case) -> Found:
    yield "operator", f"the operator is {case.op or case.formula}"
    for key in ("build", "device", "tiling key", "backend"):
        if key in case.provenance:
            yield key, f"the {key} is {case.provenance[key]}"


def _values(case: Case) -> Found:
    if sum(tensor.size for tensor in case.tensors.values()) > _MOST_VALUES:
        return
    seen, largest = set[str](), 0.0
    for tensor in case.tensors.values():
        values = widen(tensor.array)
        with np.errstate(invalid="ignore"):
            sizes = np.abs(values if kind_of(tensor.dtype) == "float" else values.astype(np.float64))
        tiny = 2.0 ** float_format(tensor.dtype).min_exponent if kind_of(tensor.dtype) == "float" else 0
        tests = {"NaN": np.isnan(sizes), "infinity": np.isinf(sizes), "a negative value": values < 0}
        tests |= {"zero": sizes == 0, "a subnormal": (sizes > 0) & (sizes < tiny)}
        seen |= {kind for kind, mask in tests.items() if mask.any()}
        largest = max(largest, float(sizes.max(initial=0, where=np.isfinite(sizes))))
    for kind in ("NaN", "infinity", "a subnormal", "zero", "a negative value"):
        yield _either(kind, kind in seen, f"an input holds {kind}", f"no input holds {kind}")
    yield "the largest input magnitude", largest
