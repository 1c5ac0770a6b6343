"""How one spec differs from another, in words."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.spec import CaseSpec
from workbench.messages import later, listed, tr, tr_count


def describe_change(builder: CaseBuilder, baseline: CaseSpec, spec: CaseSpec) -> str:
    return listed(_differences(builder, baseline, spec)) or tr("new values")


def describe_sizes(spec: CaseSpec) -> str:
    return listed(f"{name} = {n}" for name, n in spec.sizes.items())


def first_few(parts: list[str], most: int, separator: str = later(", ")) -> str:
    return listed(parts if len(parts) <= most else [*parts[:most], "..."], separator)


def _differences(builder: CaseBuilder, baseline: CaseSpec, spec: CaseSpec) -> Iterator[str]:
    yield from (f"{name} = {n}" for name, n in spec.sizes.items() if n != baseline.sizes[name])
    if spec.dropped:
        yield tr_count("{count} fewer axis", "{count} fewer axes", spec.dropped)
    for name, layout in builder.layouts(spec).items():
        if spec.views[name] != baseline.views[name]:
            view = tr("{name} with strides {strides}", name=name, strides=layout.strides)
            yield tr("{view} at offset {offset}", view=view, offset=layout.offset) if layout.offset else view
        if spec.dtypes[name] != baseline.dtypes[name]:
            yield tr("{name} as {dtype}", name=name, dtype=spec.dtypes[name].name)
        if spec.fills.get(name) != baseline.fills.get(name):
            yield tr("{label}: {text}", label=name, text=str(spec.fills[name]))
        if spec.memory[name] != baseline.memory[name]:
            yield tr("{name}'s storage prefilled ({prefill})", name=name, prefill=spec.memory[name])
    yield from (tr("{name} in full along axis {axis}", name=name, axis=axis) for (name, axis), _ in spec.expanded)
    yield from (f"{name} = {s.value}" for name, s in spec.scalars.items() if s != baseline.scalars[name])
    yield from (f"{name}={value}" for name, value in spec.switches.items() if value != baseline.switches[name])
