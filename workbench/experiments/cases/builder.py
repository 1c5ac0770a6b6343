"""From a `CaseSpec` to a case."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.case import Case, Layout, Output, Scalar, Shape, Tensor
from workbench.experiments.cases.axes import Axis, joined, tied_axes
from workbench.experiments.cases.fills import Fill, extremes_last, prefill
from workbench.experiments.cases.spec import CaseSpec, ViewSpec
from workbench.experiments.cases.validity import INVALID, ValidCalls, generated, with_patterns
from workbench.formula.primitives.convert import convert
from workbench.formula.program import expected, formula_of
from workbench.formula.tree import variable, walk
from workbench.messages import tr
from workbench.rules.condition import Feature, Features
from workbench.rules.features.inference import Growth, Inferred, infer, infer_own
from workbench.rules.features.outline import Outline, arguments_of, measure_outline, outside, storage_size, written_by
from workbench.rules.features.positions import holds_positions, positions_for

_LONG_SUM = 1 << 13
_USUAL_LIMIT = 1 << 17  # elements in a tensor: well past 65,535, and still quick to judge
_LARGE = 1 << 22  # elements; probes of a larger dump are no larger than it


class CaseBuilder:
    """Builds any case of one case's operator. `original` is the spec of that case itself.

    With `short_sums`, it refuses long sums. A finding with a narrow accumulator is slow to emulate on them.
    """

    def __init__(
        self, case: Case, switches: Mapping[str, Any], valid: ValidCalls | None = None, *, short_sums: bool = False
    ) -> None:
        self.case = case
        self.valid = valid = valid or ValidCalls()
        self.arguments = arguments_of(case)
        self.written = written_by(case)
        self._shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
        tied = joined(tied_axes(case), valid.tied_axes)
        self.axes = tied = {name: axes for name, axes in tied.items() if not {*axes} & {*valid.fixed_axes}}
        self._dimension_of = {axis: name for name, axes in tied.items() for axis in axes}
        self.dimensions = {name: (*axes[0], len(self._shapes[axes[0][0]])) for name, axes in tied.items()}
        self._own = infer_own(case)
        self._inferred: dict[tuple, Inferred | None] = {}
        self.positions = [name for name in case.tensors if name not in self.indexes and holds_positions(case, name)]
        self.kept = {*self.positions, *valid.own_data}  # inputs whose values are never drawn
        self.original = CaseSpec(
            sizes={name: self._shapes[tensor][axis] for name, (tensor, axis, _) in self.dimensions.items()},
            views={name: ViewSpec.of(each, storage_size(each)) for name, each in self.arguments.items()},
            fills=dict.fromkeys(case.tensors, Fill("dump")),
            memory=dict.fromkeys(self.arguments, "dump"),
            scalars=case.scalars,
            dtypes={name: layout.dtype for name, layout in self.arguments.items()},
            switches=dict(switches),
        )
        largest = max(layout.size for layout in self.arguments.values())
        self.most_elements = max(largest, valid.max_elements or max(_USUAL_LIMIT, min(4 * largest, _LARGE)))
        self._counts = self._scalars_that_count()
        self._most_storage = max(8 * self.most_elements, 2 * max(map(storage_size, self.arguments.values())))
        self._most_terms = max(_LONG_SUM // 4, 2 * self._own.terms) if short_sums and self._own else math.inf

    @property
    def has_reference(self) -> bool:
        """Whether new inputs can be judged. A golden alone answers only for the dump's own."""
        return self._own is not None

    @property
    def indexes(self) -> list[str]:
        """The inputs that hold indexes."""
        return list(self._own.bounds) if self._own else []

    @property
    def data(self) -> list[str]:
        """The other input tensors whose values can be drawn."""
        return [name for name in self.case.tensors if name not in self.indexes and name not in self.kept]

    def _scalars_that_count(self) -> dict[str, str]:
        """Scalars that tell the kernel the length of a dimension, which the formula does not need to be told."""
        trees = (expected(self.case) or {}).values()
        used = {*walk(*trees), *(value for node in walk(*trees) for _, value in node.options)}
        by_length = {n: name for name, n in self.original.sizes.items() if n > 2}
        opaque = any(tree.op == "reference" for tree in trees)
        unused = {name: s.value for name, s in self.case.scalars.items() if opaque or variable(name) not in used}
        return {name: by_length[n] for name, n in unused.items() if type(n) is int and n in by_length}

    def _scalars(self, spec: CaseSpec) -> dict[str, Scalar]:
        counts = {name: replace(spec.scalars[name], value=spec.sizes[of]) for name, of in self._counts.items()}
        return {**spec.scalars, **counts}

    def pitch(self, spec: CaseSpec, feature: Feature) -> int:
        """What an index is multiplied by in a feature that is an address; 1 for any other feature."""
        inferred = self._infer(spec)[1]
        pitches = inferred.pitches.get(feature.argument, ()) if inferred else ()
        return dict(zip(("address", "address_bytes"), pitches)).get(feature.key) or 1

    def expandable_axes(self) -> dict[Axis, str]:
        """Each axis of length 1 that could be as long as a dimension without changing the result's shape."""
        found: dict[Axis, str] = {}
        ones = [(name, axis) for name, shape in self._shapes.items() for axis, n in enumerate(shape) if n == 1]
        for axis in ones:
            for other, dimension in self._dimension_of.items():
                if self._from_the_end(other) == self._from_the_end(axis) and self.original.sizes[dimension] > 1:
                    wider = self._infer(self.original.but(expanded=((axis, dimension),)))[1]
                    if wider and self._own and wider.outputs == self._own.outputs:
                        found[axis] = dimension
        return found

    def _from_the_end(self, axis: Axis) -> int:
        return axis[1] - len(self._shapes[axis[0]])

    def _shapes_of(self, spec: CaseSpec) -> dict[str, Shape]:
        dimension_of = self._dimension_of | dict(spec.expanded)
        shapes = {
            name: tuple(spec.sizes.get(dimension_of.get((name, axis), ""), n) for axis, n in enumerate(shape))
            for name, shape in self._shapes.items()
        }
        if spec.dropped:
            rank = max(map(len, shapes.values())) - spec.dropped
            shapes = {name: shape[-rank:] for name, shape in shapes.items()}
        return shapes

    def _infer(self, spec: CaseSpec, *, for_sure: bool = False) -> tuple[dict[str, Shape], Inferred | None]:
        shapes = self._shapes_of(spec)
        if max(map(math.prod, shapes.values()), default=0) > self.most_elements:
            return shapes, None
        plain = not (spec.dropped or spec.expanded) and spec.scalars == self.original.scalars
        key = (*shapes.values(), *(repr(scalar.value) for scalar in spec.scalars.values()), for_sure)
        if key not in self._inferred:
            if self._growth and self._is_too_much_work(self._growth, spec):
                self._inferred[key] = None
            elif self._growth and self._growth.is_exact and plain and not for_sure:
                self._inferred[key] = self._growth.at(spec.sizes)
            else:
                self._inferred[key] = self._really_inferred(spec)
        return shapes, self._inferred[key]

    def _really_inferred(self, spec: CaseSpec) -> Inferred | None:
        return infer(self.case, self._shapes_of(spec), self._scalars(spec)) if self._own else Inferred()

    @functools.cached_property
    def _growth(self) -> Growth | None:
        if self._own is None or formula_of(self.case):
            return None
        return Growth(
            self.original.sizes, self._own, lambda sizes: self._really_inferred(self.original.but(sizes=sizes))
        )

    def _is_too_much_work(self, growth: Growth, spec: CaseSpec) -> bool:
        if own := growth.largest(self.original.sizes):
            return growth.largest(spec.sizes) > max(_LARGE, 4 * own)
        # The function's steps are unknown. It may pair each row with every other, as attention does.
        shared = [name for name, axes in self.axes.items() if sum(len(self._shapes[x]) > 1 for x, _ in axes) > 1]
        return any(spec.sizes[name] > max(_LONG_SUM, 2 * self.original.sizes[name]) for name in shared)

    def _output_shape(self, name: str, inferred: Inferred) -> Shape | None:
        shape = self.case.outputs[name].shape
        if self._own is None or (own := self._own.outputs[name]) == (new := inferred.outputs[name]):
            return shape
        if own == shape:
            return new if len(new) <= len(shape) else None
        # The dump's output has axes of length 1 that the formula's has not, or the reverse.
        long = [b for a, b in zip(own, new) if a != 1]
        if len(own) != len(new) or math.prod(long) != math.prod(new) or len(long) != sum(n != 1 for n in shape):
            return None
        return tuple(1 if n == 1 else long.pop(0) for n in shape)

    def outline(self, spec: CaseSpec) -> Outline | None:
        """The spec's layouts, without data; None if its shapes do not fit the formula, or are too large."""
        if max(spec.sizes.values(), default=0) > self.most_elements:
            return None
        # A new broadcast changes an input's values, and so does another dtype.
        spread = {name for name, _ in spec.broadcasts - self.original.broadcasts | {axis for axis, _ in spec.expanded}}
        if spread and (not self.has_reference or self.valid.generate or spread & {*self.kept, *self.valid.patterns}):
            return None
        if any(spec.dtypes[name] != self.original.dtypes[name] for name in self.valid.own_data):
            return None
        shapes, inferred = self._infer(spec)
        if inferred is None or inferred.terms > self._most_terms or not self.valid.allows(shapes):
            return None
        for name, output in self.case.outputs.items():
            shape = self._output_shape(name, inferred)
            if shape is None or shapes.setdefault(output.inplace or name, shape) != shape:
                return None
        if max(map(math.prod, shapes.values())) > self.most_elements:
            return None
        if any(max((view.room, *view.strides.values())) > self._most_storage for view in spec.views.values()):
            return None
        layouts = {
            name: spec.views[name].place(spec.dtypes[name], shapes[name], len(own.shape))
            for name, own in self.arguments.items()
        }
        if max(layout.extent for layout in layouts.values()) > self._most_storage:
            return None
        rooms = {name: view.room for name, view in spec.views.items()}
        return Outline(layouts, rooms, spec.scalars, spec.switches, inferred.terms, self.written)

    def accepts(self, spec: CaseSpec) -> bool:
        """Whether the case can be run. An outline may rest on an estimate, where the reference is a function."""
        return self.outline(spec) is not None and not (self._growth and self._infer(spec, for_sure=True)[1] is None)

    def layouts(self, spec: CaseSpec) -> Mapping[str, Layout]:
        """Of a spec that is known to have an outline."""
        outline = self.outline(spec)
        assert outline
        return outline.layouts

    def features(self, spec: CaseSpec) -> Features:
        """Those that need no data; none if the spec cannot be built."""
        outline = self.outline(spec)
        return measure_outline(outline, self.dimensions) if outline else {}

    def elements(self, spec: CaseSpec) -> float:
        """Of the largest tensor; infinity if the spec cannot be built."""
        outline = self.outline(spec)
        return max(layout.size for layout in outline.layouts.values()) if outline else math.inf

    def reduced(self, spec: CaseSpec, keep: str = "", limit: float = math.inf) -> CaseSpec | None:
        """The spec with the dimensions other than `keep` halved, until it is small enough to run."""
        while (elements := self.elements(spec)) > limit or elements == math.inf:
            others = {name: n for name, n in spec.sizes.items() if name != keep and n > 1}
            if not others:
                return None if elements == math.inf else spec
            longest = max(others, key=others.__getitem__)
            spec = spec.but(sizes={longest: others[longest] // 2})
        return spec

    def build(self, spec: CaseSpec) -> Case:
        layouts = self.layouts(spec)
        storages = {name: self._prefilled(name, spec, layout) for name, layout in layouts.items()}
        tensors = {}
        provenance = {key: text for key, text in self.case.provenance.items() if key != INVALID}
        for name in self.case.tensors:
            layout = layouts[name]
            if layout.size:
                # A broadcast axis is filled once.
                shape = tuple(n if step else 1 for n, step in zip(layout.shape, layout.strides))
                distinct = replace(layout, shape=shape)
                if (values := self._valid_values(name, spec, distinct)) is None:
                    provenance[INVALID] = tr("{name} has no valid values at this shape", name=name)
                distinct.over(storages[name])[...] = 0 if values is None else values
            tensors[name] = Tensor(**vars(layout), storage=storages[name])
        outputs = {
            name: Output(
                **vars(layouts[output.inplace or name]),
                before=storages[output.inplace or name],
                inplace=output.inplace,
                golden=None if self.has_reference else output.golden,
            )
            for name, output in self.case.outputs.items()
        }
        inputs = {name: tensors.get(name) or self._scalars(spec)[name] for name in self.case.inputs}
        case = self.case.replace(inputs=inputs, outputs=outputs, path=None, lost=(), provenance=provenance)
        as_given = (spec.sizes, spec.fills, spec.scalars) == (
            self.original.sizes,
            self.original.fills,
            self.case.scalars,
        )
        return case if self.valid.generate is None or as_given else generated(case, self.valid.generate)

    def _valid_values(self, name: str, spec: CaseSpec, layout: Layout) -> np.ndarray | None:
        shapes, inferred = self._infer(spec)
        assert inferred
        values: Any = self._values(name, spec, layout, inferred)
        if name in self.positions:
            values = positions_for(self.case, name, shapes, values)
        if values is not None and name in self.valid.patterns:
            values = with_patterns(values, self.valid.patterns[name])
            if name in inferred.bounds and values.max() >= inferred.bounds[name]:
                return None
        return values

    def _values(self, name: str, spec: CaseSpec, layout: Layout, inferred: Inferred) -> np.ndarray:
        fill = Fill("dump") if name in self.kept else spec.fills[name]
        bound = inferred.bounds.get(name)
        random = np.random.default_rng([spec.seed, list(self.case.tensors).index(name)])
        if fill.style in ("dump", "drawn") and (own := self.case.tensors[name]).size:
            values = self._dumped_values(name, spec, layout.shape)
            if fill.style == "drawn":
                values = np.asarray(random.choice(own.array.ravel(), layout.shape, replace=layout.size > own.size))
            return convert(np.fmod(values.astype(np.int64), bound) if bound else values, layout.dtype)
        drawn = replace(fill, style="coarse") if fill.style == "exact" and inferred.terms > _LONG_SUM else fill
        values = drawn.draw(layout.dtype, layout.shape, random, bound)
        if name in inferred.searched and fill.style in ("random", "exact") and fill.planted is None:
            return extremes_last(values, *inferred.searched[name])
        return values

    def _dumped_values(self, name: str, spec: CaseSpec, shape: Shape) -> np.ndarray:
        """The dump's values, cut or repeated to this shape."""
        source = self.case.tensors[name].array
        starts = [spec.origin.get(self._dimension_of.get((name, axis), ""), 0) for axis in range(source.ndim)]
        full_rank = (1,) * (source.ndim - len(shape)) + shape
        cuts = [(start + np.arange(n)) % own for start, n, own in zip(starts, full_rank, source.shape)]
        return source[np.ix_(*cuts)].reshape(shape) if cuts else source

    def _prefilled(self, name: str, spec: CaseSpec, layout: Layout) -> np.ndarray:
        size = spec.views[name].storage_size(layout)
        if spec.memory[name] != "dump":
            return prefill(spec.memory[name], layout.dtype, size)
        argument = self.arguments[name]
        held = outside(argument) if isinstance(argument, Tensor) else argument.before
        if held is None or not held.size:
            return prefill("sentinel" if isinstance(argument, Tensor) else "zero", layout.dtype, size)
        return np.resize(convert(held[:size], layout.dtype), size)
