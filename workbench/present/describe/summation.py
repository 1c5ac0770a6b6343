"""A recovered summation order: in words, as a formula and as a tree."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.experiments.summation_order import OrderRegion, SummationOrder
from workbench.experiments.summation_order.trees import SumTree, uncommon_orders
from workbench.messages import later, sentences, tr
from workbench.present.describe.provenance import provenance, title_of
from workbench.present.describe.steps import command_section, python_call
from workbench.present.document import Block, Cell, Code, Document, Facts, Figure, Grid, Marked, Section, Status
from workbench.present.phrases import marked_if_emulated, run_count, status_of, term
from workbench.present.plots import style

_LONGEST_SHOWN = 400  # characters of a formula ahead of the first section
_MOST_DRAWN, _MOST_LABELLED, _MOST_TREES = 2048, 40, 4


def describe(found: SummationOrder) -> Document:
    long = len(found.formula or "") > _LONGEST_SHOWN
    regions = [(Code(each.where), each.outputs, each.words) for each in found.regions if each.where]
    backend = marked_if_emulated(found.backend, found.emulated)
    cost = tr("{runs} on {backend}", runs=run_count(found.runs), backend=backend)
    call = f"wb.summation_order(case, <{found.backend.strip('<>')}>, seed={found.seed})"
    blocks: list[Block] = [
        Facts([*_conclusion(found), (tr("cost"), cost)]),
        Section(tr("Orders by position"), [Grid((tr("where"), tr("outputs"), tr("order")), regions)]),
        Section(tr("Tree"), [each for region in found.regions[:_MOST_TREES] for each in _figures(region)], detail=True),
        Section(tr("The whole formula"), [Code(str(found.formula))] if long else [], detail=True, folded=True),
        command_section(lambda: python_call(found.case, call)),
        provenance(found.case, {tr("backend"): backend, tr("seed"): str(found.seed)}),
    ]
    status: Status = "undecided" if found.verdict == "unexplained" else status_of(found.verdict)
    if not found.causes[0].sound:
        status = "bad"
    return Document(title_of(found.case, found.emulated), term(found.verdict), found.summary, status, blocks)


def _conclusion(found: SummationOrder) -> Iterator[tuple[str, Cell]]:
    if not (formula := found.formula):
        return
    if len(formula) > _LONGEST_SHOWN:
        template = later("{start} ... ({length:,} characters; whole in the report and the JSON)")
        formula = tr(template, start=formula[:120], length=len(formula))
    yield tr("computed"), Code(formula)
    yield (
        tr("proof"),
        tr("predicts {matched:,} of {total:,} sums of new data bit for bit", matched=found.matched, total=found.total),
    )
    if not found.causes[0].sound:
        yield tr("defect"), Marked(tr("operands or partial sums are kept in fewer bits than float32 has"), "bad")
    if found.explains_dump is not None:
        fit = tr("is reproduced bit for bit") if found.explains_dump else tr("is not what this order gives")
        yield tr("this dump"), fit
    yield tr("valid for"), tr("sums of {count:,} terms, with this case's shapes, strides and dtypes", count=found.terms)


def _figures(region: OrderRegion) -> Iterator[Figure]:
    if region.arithmetic.order in uncommon_orders(region.tree.terms) or region.arithmetic.order[0] == "steps":
        return  # a drawing of two-term additions would misstate it
    tree = region.tree
    caption = sentences(
        tr("The additions where {region}.", region=region.where[:120]) if region.where else tr("The additions."),
        tr("Only the first {count:,} terms are drawn.", count=_MOST_DRAWN) if tree.terms > _MOST_DRAWN else None,
        tr("Terms are in the order in which they are added, coloured by their index."),
    )
    yield Figure(functools.partial(_draw, tree=tree, most=_MOST_DRAWN), caption, 3.0)
    if tree.terms > _MOST_LABELLED:
        yield Figure(functools.partial(_draw, tree=tree, most=32), tr("How its first 32 terms are added."), 2.2)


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
    axes.set(ylim=(-0.07 * y[-1], 1.04 * y[-1]), ylabel=tr("depth of additions"))
    axes.set_xticks(*((range(tree.terms), map(str, terms)) if labelled else ([],)))
    axes.yaxis.get_major_locator().set_params(integer=True)
    if not labelled:
        figure.colorbar(strip, label=tr("term"), pad=0.01)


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
