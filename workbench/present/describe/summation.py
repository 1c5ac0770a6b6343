"""A recovered summation order: in words, as a formula and as a tree."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.experiments.summation_order import OrderRegion, SummationOrder
from workbench.experiments.summation_order.trees import SumTree, uncommon_orders
from workbench.present.describe.provenance import provenance, title_of
from workbench.present.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Marked,
    Section,
    Status,
    Table,
    counted,
)
from workbench.present.plots import style

_STATUS: dict[str, Status] = {"recovered": "good", "no fixed order": "bad", "unexplained": "undecided"}
_LONGEST_SHOWN = 400  # characters of a formula ahead of the first section
_MOST_DRAWN, _MOST_LABELLED, _MOST_TREES = 2048, 40, 4


def describe(found: SummationOrder) -> Document:
    long = len(found.formula or "") > _LONGEST_SHOWN
    regions = [[Code(each.where), each.outputs, each.words] for each in found.regions if each.where]
    blocks: list[Block] = [
        Facts(list(_conclusion(found))),
        Section("Orders by position", [Table(("where", "outputs", "order"), regions)]),  # type: ignore[arg-type]
        Section("Tree", [each for region in found.regions[:_MOST_TREES] for each in _figures(region)], detail=True),
        Section("The whole formula", [Code(str(found.formula))] if long else [], detail=True, folded=True),
        provenance(found.case, {"backend": _backend(found), "seed": str(found.seed)}),
    ]
    title = title_of(found.case.replace(emulated=found.case.emulated or found.emulated))
    status: Status = _STATUS[found.verdict] if found.causes[0].sound else "bad"
    return Document(title, found.verdict, found.summary, status, blocks)


def _backend(found: SummationOrder) -> str:
    return f"{found.backend} (emulated)" if found.emulated else found.backend


def _conclusion(found: SummationOrder) -> Iterator[tuple[str, Cell]]:
    if formula := found.formula:
        cut = f"{formula[:120]} ... ({len(formula):,} characters; whole in the report and the JSON)"
        yield "computed", Code(formula if len(formula) <= _LONGEST_SHOWN else cut)
        yield "proof", f"predicts {found.matched:,} of {found.total:,} sums of fresh data bit for bit"
        if not found.causes[0].sound:
            yield "defect", Marked("operands or partial sums are kept in fewer bits than float32 has", "bad")
        if found.explains_dump is not None:
            yield "this dump", "is reproduced bit for bit" if found.explains_dump else "is not what this order gives"
        yield "holds for", f"sums of {counted(found.terms, 'term')}, with this case's shapes, strides and dtypes"
    yield "cost", f"{counted(found.runs, 'run')} on {_backend(found)}"


def _figures(region: OrderRegion) -> Iterator[Figure]:
    if region.arithmetic.order in uncommon_orders(region.tree.terms) or region.arithmetic.order[0] == "steps":
        return  # a drawing of two-term additions would misstate it
    tree = region.tree
    where = f" where {region.where[:120]}" if region.where else ""
    cut = f", as far as its first {_MOST_DRAWN:,} terms go" if tree.terms > _MOST_DRAWN else ""
    caption = f"The additions{where}{cut}. Terms stand in the order in which they meet, coloured by their index."
    yield Figure(functools.partial(_draw, tree=tree, most=_MOST_DRAWN), caption, 3.0)
    if tree.terms > _MOST_LABELLED:
        yield Figure(functools.partial(_draw, tree=tree, most=32), "How its first 32 terms meet.", 2.2)


def _draw(figure: Any, tree: SumTree, most: int) -> None:
    from matplotlib.collections import LineCollection

    tree = tree.over(range(min(tree.terms, most)))
    terms = [node for node in tree.nodes() if node < tree.terms]
    x = np.argsort(terms).tolist()
    y = [0] * tree.terms
    lines = []
    for a, b in tree.pairs:
        x.append((x[a] + x[b]) / 2)
        y.append(max(y[a], y[b]) + 1)
        lines.append([(x[a], y[a]), (x[a], y[-1]), (x[b], y[-1]), (x[b], y[b])])
    axes = figure.subplots()
    labelled = tree.terms <= _MOST_LABELLED
    axes.add_collection(LineCollection(lines, colors=style.INK, linewidths=0.9 if labelled else 0.35))
    strip = axes.imshow(
        [terms], extent=(-0.5, tree.terms - 0.5, -0.07 * y[-1], 0), aspect="auto", interpolation="nearest"
    )
    axes.set(ylim=(-0.07 * y[-1], 1.04 * y[-1]), ylabel="additions deep")
    axes.set_xticks(*((range(tree.terms), map(str, terms)) if labelled else ([],)))
    axes.yaxis.get_major_locator().set_params(integer=True)
    if not labelled:
        figure.colorbar(strip, label="term", pad=0.01)


def data(found: SummationOrder) -> dict[str, Any]:
    def region(each: OrderRegion) -> dict[str, Any]:
        arithmetic = {key: getattr(each.arithmetic, key) for key in ("order", "accumulate", "fused")}
        return {"where": each.where or None, "outputs": each.outputs, "words": each.words, **arithmetic}

    plain = ("verdict", "summary", "terms", "runs", "backend", "emulated", "seed", "explains_dump")
    finding = {key: getattr(found, key) for key in ("formula", "fit", "matched", "total")}
    return {
        **{key: getattr(found, key) for key in plain},
        "finding": finding if found.formula else None,
        "regions": [region(each) for each in found.regions],
    }
