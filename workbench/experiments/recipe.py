"""Cases like a given one. A recipe lists the choices that make a case, so an experiment changes one and builds it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.case import Case, Layout, Output, Scalar, Shape, Tensor
from workbench.experiments.arrangement import Arrangement
from workbench.experiments.axes import Axis, Inferred, infer, tied_axes
from workbench.experiments.features import Feature, Outline, address_features, arguments_of, outside
from workbench.experiments.fills import Fill, extremes_last, prefill
from workbench.formula.convert import convert

_LONG_SUM = 1 << 13
_ROOMY = 1 << 17  # elements: past 65,535 with room to spare, and still quick to judge


@dataclass(frozen=True)
class Recipe:
    sizes: Mapping[str, int]
    arrangements: Mapping[str, Arrangement]  # of inputs and outputs
    fills: Mapping[str, Fill]
    memory: Mapping[str, str]  # what an output, or the storage around an input, holds beforehand
    scalars: Mapping[str, Scalar]
    dtypes: Mapping[str, np.dtype]
    switches: Mapping[str, Any] = field(default_factory=dict)
    expanded: tuple[tuple[Axis, str], ...] = ()  # broadcast axes of length 1 that are given in full
    origin: Mapping[str, int] = field(default_factory=dict)  # where along each dimension the dump's values are cut
    dropped: int = 0  # leading axes left out, to lower the rank
    seed: int = 0

    @property
    def broadcasts(self) -> set[Axis]:
        """The axes whose stride is 0."""
        return {(name, axis) for name, view in self.arrangements.items() for axis, n in view.strides.items() if not n}

    def but(self, **changes: Any) -> Recipe:
        """A copy; a mapping is merged into the one that it names."""
        merged: dict[str, Any] = {
            k: {**getattr(self, k), **v} if isinstance(v, Mapping) else v for k, v in changes.items()
        }
        return replace(self, **merged)


class Space:
    """All the recipes for one case's operator. `original` rebuilds the case itself."""

    def __init__(self, case: Case, switches: Mapping[str, Any]) -> None:
        self.case, self.dimensions = case, tied_axes(case)
        self._dimension_of = {axis: name for name, axes in self.dimensions.items() for axis in axes}
        self._shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
        self._inferred: dict[tuple, Inferred | None] = {}
        self._own = infer(case, self._shapes, case.scalars)
        self.arguments = arguments_of(case)
        self.written = {output.inplace or name for name, output in case.outputs.items()}
        stored = {
            name: a.storage_size if isinstance(a, Output) else a.storage.size for name, a in self.arguments.items()
        }
        self.original = Recipe(
            sizes={name: self._shapes[axes[0][0]][axes[0][1]] for name, axes in self.dimensions.items()},
            arrangements={name: Arrangement.of(layout, stored[name]) for name, layout in self.arguments.items()},
            fills=dict.fromkeys(case.tensors, Fill("dump")),
            memory=dict.fromkeys(self.arguments, "dump"),
            scalars=case.scalars,
            dtypes={name: layout.dtype for name, layout in self.arguments.items()},
            switches=dict(switches),
        )
        largest = max(layout.size for layout in self.arguments.values())
        self.most_elements = max(_ROOMY, min(4 * largest, max(1 << 22, largest)))
        self.most_terms = math.inf
        self.most_storage = max(8 * self.most_elements, 2 * max(stored.values()))

    def limit_terms(self) -> None:
        """Keep sums short, for a finding that has to be emulated one addition at a time."""
        self.most_terms = max(_LONG_SUM // 4, 2 * self._own.terms if self._own else 0)

    @property
    def has_reference(self) -> bool:
        """Whether new inputs can be judged. A golden alone answers only for the dump's own."""
        return self._own is not None

    @property
    def indexes(self) -> list[str]:
        return list(self._own.bounds) if self._own else []

    def pitch(self, recipe: Recipe, feature: Feature) -> int:
        """What an index is multiplied by in a feature that is an address; 1 for any other feature."""
        found = self._infer(recipe)[1]
        pitches = found.pitches.get(feature.argument, ()) if found else ()
        return dict(zip(address_features(feature.argument), pitches)).get(feature) or 1

    def broadcast_axes(self) -> dict[Axis, str]:
        """Each axis of length 1 that could be as long as a dimension without changing the result's shape."""
        found: dict[Axis, str] = {}
        for name, shape in self._shapes.items():
            for axis in (axis for axis, n in enumerate(shape) if n == 1):
                for dimension, axes in self.dimensions.items():
                    aligned = any(a - len(self._shapes[other]) == axis - len(shape) for other, a in axes)
                    if aligned and self.original.sizes[dimension] > 1:
                        wider = self._infer(self.original.but(expanded=(((name, axis), dimension),)))[1]
                        if wider and self._own and wider.outputs == self._own.outputs:
                            found[name, axis] = dimension
        return found

    def _infer(self, recipe: Recipe) -> tuple[dict[str, Shape], Inferred | None]:
        dimension_of = self._dimension_of | dict(recipe.expanded)
        shapes = {
            name: tuple(recipe.sizes.get(dimension_of.get((name, axis), ""), n) for axis, n in enumerate(shape))
            for name, shape in self._shapes.items()
        }
        if recipe.dropped:
            rank = max(map(len, shapes.values())) - recipe.dropped
            shapes = {name: shape[-rank:] for name, shape in shapes.items()}
        key = (*shapes.values(), *(repr(scalar.value) for scalar in recipe.scalars.values()))
        if key not in self._inferred:
            self._inferred[key] = infer(self.case, shapes, recipe.scalars) if self._own else Inferred()
        return shapes, self._inferred[key]

    def _output_shape(self, name: str, found: Inferred) -> Shape | None:
        shape = self.case.outputs[name].shape
        if self._own is None or (own := self._own.outputs[name]) == (new := found.outputs[name]):
            return shape
        if own == shape:
            return new if len(new) <= len(shape) else None
        # The dump's output has axes of length 1 that the formula's has not, or the reverse.
        long = [b for a, b in zip(own, new) if a != 1]
        if len(own) != len(new) or math.prod(long) != math.prod(new) or len(long) != sum(n != 1 for n in shape):
            return None
        return tuple(1 if n == 1 else long.pop(0) for n in shape)

    def outline(self, recipe: Recipe) -> Outline | None:
        """The recipe's layouts, without data; None if its shapes do not fit the formula, or are too large."""
        if max(recipe.sizes.values(), default=0) > self.most_elements:
            return None
        shapes, found = self._infer(recipe)
        if found is None or found.terms > self.most_terms:
            return None
        for name, output in self.case.outputs.items():
            shape = self._output_shape(name, found)
            if shape is None or shapes.setdefault(output.inplace or name, shape) != shape:
                return None
        elements = max(map(math.prod, shapes.values()))
        if elements > self.most_elements:
            return None
        if any(max(a.strides.values(), default=0) > self.most_storage for a in recipe.arrangements.values()):
            return None
        layouts = {
            name: recipe.arrangements[name].place(recipe.dtypes[name], shapes[name], len(own.shape))
            for name, own in self.arguments.items()
        }
        if not self.has_reference and recipe.broadcasts - self.original.broadcasts:
            return None  # a new broadcast changes the values, so the golden would no longer apply
        rooms = {name: recipe.arrangements[name].room for name in layouts}
        if max(layout.extent for layout in layouts.values()) > self.most_storage:
            return None
        return Outline(layouts, rooms, recipe.scalars, recipe.switches, found.terms, frozenset(self.written))

    def elements(self, recipe: Recipe) -> float:
        outline = self.outline(recipe)
        return max(layout.size for layout in outline.layouts.values()) if outline else math.inf

    def fitted(self, recipe: Recipe, keep: str = "", limit: float = math.inf) -> Recipe | None:
        """The recipe with dimensions other than `keep` halved until it is small enough to run."""
        while (elements := self.elements(recipe)) > limit or elements == math.inf:
            others = {name: n for name, n in recipe.sizes.items() if name != keep and n > 1}
            if not others:
                return None if elements == math.inf else recipe
            longest = max(others, key=others.__getitem__)
            recipe = recipe.but(sizes={longest: others[longest] // 2})
        return recipe

    def build(self, recipe: Recipe) -> Case:
        outline, found = self.outline(recipe), self._infer(recipe)[1]
        assert outline and found
        storages = {name: self._surroundings(name, recipe, layout) for name, layout in outline.layouts.items()}
        tensors = {}
        for number, name in enumerate(self.case.tensors):
            layout = outline.layouts[name]
            once = replace(
                layout, shape=tuple(n if step else min(n, 1) for n, step in zip(layout.shape, layout.strides))
            )
            if layout.size:
                once.over(storages[name])[...] = self._values(name, number, recipe, once, found)
            tensors[name] = Tensor(**vars(layout), storage=storages[name])
        outputs = {
            name: Output(
                **vars(outline.layouts[output.inplace or name]),
                before=storages[output.inplace or name],
                inplace=output.inplace,
                golden=None if self.has_reference else output.golden,
            )
            for name, output in self.case.outputs.items()
        }
        inputs = {name: tensors.get(name) or recipe.scalars[name] for name in self.case.inputs}
        return self.case.replace(inputs=inputs, outputs=outputs, path=None, lost=())

    def _values(self, name: str, number: int, recipe: Recipe, layout: Layout, found: Inferred) -> np.ndarray:
        fill, bound, source = recipe.fills[name], found.bounds.get(name), self.case.tensors[name].array
        if fill.style == "dump" and source.size:
            starts = [recipe.origin.get(self._dimension_of.get((name, axis), ""), 0) for axis in range(source.ndim)]
            shape = (1,) * (source.ndim - len(layout.shape)) + layout.shape
            cuts = [(start + np.arange(n)) % own for start, n, own in zip(starts, shape, source.shape)]
            values = source[np.ix_(*cuts)].reshape(layout.shape) if cuts else source
            return convert(np.fmod(values.astype(np.int64), bound) if bound else values, layout.dtype)
        drawn = replace(fill, style="coarse") if fill.style == "exact" and found.terms > _LONG_SUM else fill
        values = drawn.draw(layout.dtype, layout.shape, np.random.default_rng([recipe.seed, number]), bound)
        searched = found.searched.get(name) if fill.style in ("random", "exact") and fill.planted is None else None
        return extremes_last(values, *searched) if searched else values

    def _surroundings(self, name: str, recipe: Recipe, layout: Layout) -> np.ndarray:
        size, argument = recipe.arrangements[name].storage_size(layout), self.arguments[name]
        if recipe.memory[name] != "dump":
            return prefill(recipe.memory[name], layout.dtype, size)
        held = outside(argument) if isinstance(argument, Tensor) else argument.before
        if held is None or not held.size:
            return prefill("sentinel" if isinstance(argument, Tensor) else "zero", layout.dtype, size)
        return np.resize(convert(held[:size], layout.dtype), size)
