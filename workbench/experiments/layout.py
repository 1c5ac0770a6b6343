"""Layout: one argument at a time, as each usual kind of view."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.case import Layout
from workbench.errors import InputError
from workbench.experiments.arrangement import Arrangement
from workbench.experiments.lab import Lab, experiment
from workbench.experiments.recipe import Recipe


def groups_of(lab: Lab, arguments: Sequence[str] | None = None) -> dict[str, list[str]]:
    """The arguments as a caller sees them: the members of a list change together."""
    groups = lab.case.grouped({name: name for name in lab.space.arguments})
    if unknown := [name for name in arguments or () if name not in groups]:
        raise InputError(f"{unknown[0]!r} is not a tensor of this case; use one of {', '.join(groups)}")
    return {name: groups[name] if isinstance(groups[name], list) else [name] for name in arguments or groups}


def _steps(layout: Layout) -> tuple:
    return layout.offset, [step for n, step in zip(layout.shape, layout.strides) if n > 1]


def try_views(lab: Lab, base: Recipe, views: dict[str, str], suspect: str = "") -> None:
    """Run with each named tensor as the named kind of view, unless the shapes make those views contiguous."""
    outline, arrangements = lab.space.outline(base), {}
    assert outline
    for name, kind in views.items():
        kinds = dict(base.arrangements[name].variants(outline.layouts[name].shape, written=name in lab.space.written))
        if kind not in kinds:
            return
        arrangements[name] = kinds[kind]
    change = ", ".join(f"{name} {kind[0] if isinstance(kind, list) else kind}" for name, kind in _grouped(lab, views))
    recipe = base.but(arrangements=arrangements)
    if (new := lab.space.outline(recipe)) is None:
        return
    if not lab.backend.keeps_layout:
        lab.skip(change, "this backend sees only dense copies", suspect=suspect)
    elif (
        all(new.layouts[name].contiguous and not new.layouts[name].offset for name in views)
        and "contiguous" not in change
    ):
        lab.skip(change, "at this shape that view is contiguous", suspect=suspect)
    elif not suspect or any(_steps(new.layouts[name]) != _steps(outline.layouts[name]) for name in views):
        probe = lab.probe(recipe, change, suspect=suspect)
        if probe and "broadcast" in change:
            probe.weak = True  # equal rows hide a read from the wrong row


def _grouped(lab: Lab, views: dict[str, str]) -> list[tuple[str, str]]:
    return [(group, views[members[0]]) for group, members in groups_of(lab).items() if members[0] in views]


@experiment("layout")
def vary_layout(lab: Lab, arguments: Sequence[str] | None = None, *, brief: bool = False) -> None:
    """Make everything contiguous, then vary each argument alone; sweep the strides that are not packed."""
    base, groups = lab.anchor, groups_of(lab, arguments)
    outline = lab.space.outline(base)
    assert outline
    if lab.backend.keeps_layout and sum(not a.contiguous or a.offset > 0 for a in outline.layouts.values()) > 1:
        dense = {name: Arrangement(room=arrangement.room) for name, arrangement in base.arrangements.items()}
        lab.probe(base.but(arrangements=dense), "every tensor contiguous", suspect="layout")
    for number, members in enumerate(groups.values()):
        first, written = members[0], members[0] in lab.space.written
        kinds = [kind for kind, _ in base.arrangements[first].variants(outline.layouts[first].shape, written=written)]
        for kind in kinds[:1] if brief or number > 3 and not written else kinds:
            try_views(lab, base, dict.fromkeys(members, kind), "layout")
    for members in list(groups.values())[:4] if not brief else ():
        for axis, stride in base.arrangements[members[0]].strides.items():
            if stride > 2:
                _sweep_stride(lab, members[0], axis, stride)


def _sweep_stride(lab: Lab, name: str, axis: int, own: int) -> None:
    base, arrangement = lab.anchor, lab.anchor.arrangements[name]
    outline = lab.space.outline(base.but(arrangements={name: Arrangement(arrangement.order)}))
    factor, packed = f"{name}.strides[{axis}]", outline.layouts[name].strides[axis] if outline else own

    def fails(stride: int) -> bool | None:
        recipe = base.but(arrangements={name: arrangement.with_stride(axis, stride)})
        return lab.fails(recipe, f"{factor} = {stride}", suspect="layout", factor=factor, setting=stride)

    limits = {packed + 1, (own | 63) + 1, 255, 256, 65535, 65536}
    outcomes = {stride: fails(stride) for stride in sorted(limits) if stride > packed and stride != own}
    if below := [stride for stride, failed in outcomes.items() if failed is False and stride < own]:
        lab.bisect(factor, max(below), own, fails, step=64)


@experiment("layout matrix")
def layout_matrix(lab: Lab) -> None:
    """The scenarios that separate a lost write from a bad read, with sentinels in the gaps."""
    dense = dict.fromkeys(lab.space.arguments, Arrangement())
    base = lab.anchor.but(arrangements=dense, memory=dict.fromkeys(dense, "sentinel"))
    written = [name for name in dense if name in lab.space.written]
    read = [name for name in dense if name not in written]
    scenarios = [(written, "stepped"), (read, "stepped"), (read and list(dense), "stepped"), (written, "transposed")]
    for names, kind in scenarios:
        if names:
            try_views(lab, base, dict.fromkeys(names, kind))
