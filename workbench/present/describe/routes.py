"""A study of two routes: the times, the rules, and the evidence of what ran."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.experiments.slow_routes import FITTED, RouteStudy
from workbench.experiments.slow_routes.layouts import most_strided
from workbench.experiments.slow_routes.rules import FEATURES, RuleScore
from workbench.experiments.slow_routes.timing import CONFIDENCE, MARGIN, Timing
from workbench.messages import clauses, labelled, later, listed, sentences, tr, tr_count
from workbench.present.describe.provenance import provenance
from workbench.present.document import Block, Cell, Code, Document, Facts, Figure, Grid, Items, Marked, Section, Text
from workbench.present.phrases import marked, status_of, term
from workbench.present.plots import style

_SOURCES = {
    "measured": later("measured in alternating rounds, after a warm-up"),
    "cost model": later("from an emulated cost model: nothing was measured on a device"),
    "table": later("read from a table"),
}
_COLOURS = {"faster": style.GREEN, "slower": style.VERMILION}
_MOST_ROWS = 24  # in the first tables and the plot; the rest follow in the report


def describe(study: RouteStudy) -> Document:
    named = study.having("case", "control")
    shown = named[:_MOST_ROWS]
    rest = named[_MOST_ROWS:] + study.having("sweep", "fresh")
    caption = tr(
        "Each round's ratio, and the {level:.0%} interval. Within the band, a difference is too small to count.",
        level=CONFIDENCE,
    )
    speedups = Figure(lambda figure: _draw_speedups(figure, study, shown), caption, 1.1 + 0.3 * len(shown))
    origin = {term(key): value for key, value in study.provenance.items()}
    blocks: list[Block] = [
        Facts([*_about_the_rule(study), *_about_the_runs(study)]),
        Items(study.notes[:_MOST_ROWS]),
        Section(tr("Times"), [_times(study, shown), speedups]),
        Section(tr("Layouts"), list(_layouts(study, shown))),
        Section(tr("Rules"), list(_rules(study))),
        Section(tr("What ran, by the logs"), [_logs(study, shown)]),
        Section(tr("Other layouts"), [_times(study, rest)], detail=True, folded=True),
        provenance(None, {tr("times"): tr(_SOURCES[study.source]), **origin}),
    ]
    title = tr("{title} (emulated cost model)", title=study.title) if study.source == "cost model" else study.title
    return Document(title, term(study.verdict), study.summary, status_of(study.verdict), blocks)


def as_fix(study: RouteStudy) -> Document:
    """A study of the released build against a fixed one. There, a gain is good news."""
    cases = study.having("case")
    faster = [timing for timing in cases if timing.outcome == "faster"]
    slowed = [timing.name for timing in study.having("control") if timing.outcome == "slower"]
    wrong = study.verdict in ("values differ", "wrong values")
    headline = clauses(
        study.summary if wrong else None,
        tr("the fix is faster in {faster} of {total} slow cases", faster=len(faster), total=len(cases)),
        tr("it slows these controls: {names}", names=listed(slowed)) if slowed else None,
        None if study.having("control") else tr("no controls were given"),
    )
    verified = len(faster) == len(cases) and not slowed and not wrong
    verdict = tr("verified") if verified else tr("not verified")
    return replace(describe(study), verdict=verdict, headline=headline, status="good" if verified else "bad")


def _about_the_rule(study: RouteStudy) -> Iterator[tuple[str, Cell]]:
    if not study.rule:
        return
    score = study.scores[FITTED]
    yield tr("reroute when"), Code(study.rule.text)
    if names := [each.name for each in score.controls_rerouted[:5]]:
        yield tr("controls"), Marked(tr("the rule fails: it reroutes {names}", names=listed(names)), "bad")
    elif controls := study.having("control"):
        yield tr("controls"), tr("all {count:,} keep their route", count=len(controls))
    else:
        yield tr("controls"), tr("none were given")
    if fresh := study.having("fresh"):
        harmed, missed = (sum(each.role == "fresh" for each in group) for group in (score.harmed, score.missed))
        template = later("of {count} that were not used to fit it, it slows {harmed} and misses a gain in {missed}")
        yield tr("new layouts"), tr(template, count=len(fresh), harmed=harmed, missed=missed)


def _about_the_runs(study: RouteStudy) -> Iterator[tuple[str, Cell]]:
    values = Counter(timing.values for timing in study.timings)
    counts = [
        tr_count("{agreement} in {count:,} layout", "{agreement} in {count:,} layouts", count, agreement=term(kind))
        for kind, count in values.items()
    ]
    yield tr("values"), tr("not checked") if "not checked" in values else listed(counts)
    unequal = [each for kind in ("differ", "wrong", "within rounding") for each in study.timings if each.values == kind]
    if unequal:
        yield tr("for example"), labelled(unequal[0].name, unequal[0].values_detail)
    yield tr("times"), tr(_SOURCES[study.source])
    yield tr("logs"), _what_the_logs_show(study.timings)


def _what_the_logs_show(timings: Sequence[Timing]) -> Cell:
    logged = [timing.evidence for timing in timings if any(timing.evidence)]
    if not logged:
        return tr("no evidence of which route or build ran")
    if not (apart := sum(first != second for first, second in logged)):
        return Marked(tr("the same on both sides: check that the second route or build really ran"), "undecided")
    return tr_count(
        "differ between the two in {apart:,} of {count:,} layout",
        "differ between the two in {apart:,} of {count:,} layouts",
        len(timings),
        apart=apart,
    )


def _times(study: RouteStudy, timings: Sequence[Timing]) -> Grid:
    unit, scale = (" (µs)", 1e6) if study.in_seconds else ("", 1)
    columns = [tr("case"), *(route + unit for route in study.routes), tr("rounds"), tr("speedup")]
    rows: list[list[Cell]] = []
    for timing in timings:
        medians = [statistics.median(times) * scale for times in timing.times]
        outcome = Marked(tr("no different"), "neutral") if timing.outcome == "no difference" else marked(timing.outcome)
        shown = [round(median) if median >= 1000 else median for median in medians]
        rows.append([_label(timing), *shown, min(map(len, timing.times)), str(timing.speedup), outcome])
    return Grid([*columns, tr("{route} is", route=study.routes[1])], rows)


def _label(timing: Timing) -> str:
    return tr("{name} (control)", name=timing.name) if timing.role == "control" else timing.name


def _layouts(study: RouteStudy, timings: Sequence[Timing]) -> Iterator[Block]:
    rows: list[list[Cell]] = []
    for timing in (timing for timing in timings if timing.operands):
        choices = [tr("reroutes") if timing in score.rerouted else tr("keeps") for score in study.scores.values()]
        rows.append([_label(timing), *most_strided(timing.operands), *choices])
    columns = [tr("case"), tr("operand"), *FEATURES, *study.scores]
    yield Grid(columns, rows, tr("The most re-read strided operand of each case."))
    if len(study.timings) >= 12 and all(timing.operands for timing in study.timings):
        caption = tr(
            "The speedup against each property of that operand. Filled points are rerouted by the fitted rule."
        )
        yield Figure(lambda figure: _draw_sweep(figure, study), caption)


def _rules(study: RouteStudy) -> Iterator[Block]:
    if not study.scores:
        return
    yield Facts([(name, Code(score.rule.text)) for name, score in study.scores.items()])
    columns = [tr("rule"), tr("gains taken"), tr("gains missed"), tr("calls slowed"), tr("worst")]
    columns += [tr("controls rerouted"), tr("mean speedup")]
    yield Grid(columns, [_score_row(name, score) for name, score in study.scores.items()])
    total = tr_count("Over one timed layout.", "Over {count:,} timed layouts, each counted once.", len(study.timings))
    bias = tr("The sweep favours layouts that the fitted rule reroutes.")
    yield Text(sentences(total, bias if study.rule and study.having("sweep") else None), quiet=True)


def _score_row(name: str, score: RuleScore) -> list[Cell]:
    worst = f"{min(timing.speedup.ratio for timing in score.harmed):.2f}x" if score.harmed else ""
    counts = len(score.gained), len(score.missed), len(score.harmed)
    return [name, *counts, worst, len(score.controls_rerouted), f"{score.speedup:.2f}x"]


def _logs(study: RouteStudy, timings: Sequence[Timing]) -> Grid:
    logged = (timing for timing in timings if any(timing.evidence))
    rows = [[_label(each), *(Code(" ".join(marks[:6])) if marks else "" for marks in each.evidence)] for each in logged]
    return Grid([tr("case"), *study.routes], rows)


def _axis_label(study: RouteStudy, text: str) -> str:
    return tr("{label} (modelled)", label=text) if study.source == "cost model" else text


def _ratio_axis(axis: Any) -> None:
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    steps = (1, 1.5, 2, 3, 5, 7) if high / low < 20 else (1, 3)
    axis.set_major_locator(ticker.LogLocator(subs=steps) if high / low > 2 else ticker.MaxNLocator(6))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axis.set_minor_locator(ticker.NullLocator())


def _draw_speedups(figure: Any, study: RouteStudy, timings: Sequence[Timing]) -> None:
    axes = figure.subplots()
    axes.axvspan(1 / MARGIN, MARGIN, color=style.PALE)
    axes.axvline(1, color=style.GREY, linewidth=0.8)
    for row, timing in enumerate(timings):
        speedup = timing.speedup
        colour = _COLOURS.get(timing.outcome, style.GREY)
        ratios = [a / b for a, b in zip(*timing.times)][:200]
        axes.plot(ratios, [row + 0.22] * len(ratios), "|", color=style.GREY, markersize=4, alpha=0.6)
        axes.plot([speedup.low or speedup.ratio, speedup.high or speedup.ratio], [row] * 2, color=colour, linewidth=2.5)
        axes.plot(speedup.ratio, row, "o", color=colour, markersize=4)
    axes.set_yticks(range(len(timings)), [style.literal(_label(timing)[:48]) for timing in timings])
    first, second = map(style.literal, study.routes)
    label = _axis_label(study, tr("time of {first} / time of {second}", first=first, second=second))
    axes.set(xscale="log", xlabel=label, ylim=(len(timings) - 0.4, -0.6))
    axes.grid(axis="x")
    _ratio_axis(axes.xaxis)


def _draw_sweep(figure: Any, study: RouteStudy) -> None:
    rerouted = {id(timing) for timing in study.scores[FITTED].rerouted} if study.rule else set()
    edges = [_COLOURS.get(timing.outcome, style.GREY) for timing in study.timings]
    faces = [edge if id(timing) in rerouted else "none" for edge, timing in zip(edges, study.timings)]
    ratios = [timing.speedup.ratio for timing in study.timings]
    panels = figure.subplots(1, len(FEATURES), sharey=True)
    for axes, feature in zip(panels, FEATURES):
        values = [getattr(most_strided(timing.operands), feature) for timing in study.timings]
        axes.axhline(1, color=style.GREY, linewidth=0.8)
        axes.scatter(values, ratios, s=16, facecolors=faces, edgecolors=edges, linewidths=0.8)
        axes.set_xscale("log" if min(values) else "symlog")
        axes.set(xlabel=feature, yscale="log")
        axes.set_xlim(left=None if min(values) else -0.5)
    panels[0].set_ylabel(_axis_label(study, tr("speedup")))
    _ratio_axis(panels[0].yaxis)


def data(study: RouteStudy) -> dict[str, Any]:
    def scored(score: RuleScore) -> dict[str, Any]:
        groups = ("rerouted", "gained", "missed", "harmed", "controls_rerouted")
        names = {group: [timing.name for timing in getattr(score, group)] for group in groups}
        return {"rule": score.rule.text, "speedup": score.speedup, **names}

    def timed(timing: Timing) -> dict[str, Any]:
        return {
            **{key: getattr(timing, key) for key in ("name", "role", "outcome", "values")},
            "speedup": vars(timing.speedup),
            "operands": [operand._asdict() for operand in timing.operands],
            "times": dict(zip(study.routes, timing.times)),
            "evidence": dict(zip(study.routes, timing.evidence)),
        }

    return {
        **{key: getattr(study, key) for key in ("verdict", "summary", "routes", "source", "notes", "provenance")},
        "unit": "s" if study.in_seconds else None,
        "rule": study.rule and study.rule.text,
        "scores": {name: scored(score) for name, score in study.scores.items()},
        "timings": [timed(timing) for timing in study.timings],
    }
