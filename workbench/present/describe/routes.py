"""A study of two routes: the times, the rules, and the evidence of what ran."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from workbench.experiments.slow_routes import FITTED, RouteStudy
from workbench.experiments.slow_routes.layouts import most_strided
from workbench.experiments.slow_routes.rules import FEATURES, RuleScore
from workbench.experiments.slow_routes.timing import CONFIDENCE, MARGIN, Timing
from workbench.present.describe.provenance import provenance
from workbench.present.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Items,
    Marked,
    Section,
    Status,
    Table,
    Text,
    counted,
)
from workbench.present.plots import style

_STATUS: dict[str, Status] = {
    "slow route": "bad",
    "values differ": "bad",
    "wrong values": "bad",
    "inconclusive": "undecided",
}
_SOURCES = {
    "measured": "measured in alternating rounds, after a warm-up",
    "cost model": "from an emulated cost model: nothing was measured on a device",
    "table": "read from a table",
}
_COLOURS = {"faster": style.GREEN, "slower": style.VERMILION}
_MOST_ROWS = 24  # in the first tables and the plot; the rest follow in the report


def describe(study: RouteStudy) -> Document:
    named = study.having("case", "control")
    shown = named[:_MOST_ROWS]
    rest = named[_MOST_ROWS:] + study.having("sweep", "fresh")
    speedups = Figure(
        lambda figure: _draw_speedups(figure, study, shown),
        f"Each round's ratio, and the {CONFIDENCE:.0%} interval. Within the band, a difference is too small to count.",
        1.1 + 0.3 * len(shown),
    )
    blocks: list[Block] = [
        Facts(list(_conclusion(study))),
        Items(study.notes[:_MOST_ROWS]),
        Section("Times", [_times(study, shown), speedups]),
        Section("Layouts", list(_layouts(study, shown))),
        Section("Rules", list(_rules(study))),
        Section("What ran, by the logs", [_logs(study, shown)]),
        Section("Other layouts", [_times(study, rest)], detail=True, folded=True),
        provenance(None, {"times": _SOURCES[study.source], **study.provenance}),
    ]
    title = f"{study.title} (emulated cost model)" if study.source == "cost model" else study.title
    return Document(title, study.verdict, study.summary, _STATUS.get(study.verdict, "good"), blocks)


def _conclusion(study: RouteStudy) -> Iterator[tuple[str, Cell]]:
    if study.rule:
        score = study.scores[FITTED]
        controls = study.having("control")
        fresh = study.having("fresh")
        yield "reroute when", Code(study.rule.text)
        if wrong := score.controls_rerouted:
            yield "controls", Marked(f"the rule fails: it reroutes {', '.join(each.name for each in wrong[:5])}", "bad")
        else:
            yield "controls", f"all {len(controls):,} left alone" if controls else "none were given"
        if fresh:
            harmed, missed = (sum(each.role == "fresh" for each in group) for group in (score.harmed, score.missed))
            yield "fresh layouts", f"of {len(fresh)} kept from the fit, it slows {harmed} and misses a gain in {missed}"
    values = Counter(timing.values for timing in study.timings)
    worst = next(
        (each for kind in ("differ", "wrong", "within rounding") for each in study.timings if each.values == kind), None
    )
    counts = ", ".join(f"{kind} in {counted(number, 'layout')}" for kind, number in values.items())
    yield "values", "not checked" if "not checked" in values else counts
    yield "for example", f"{worst.name}: {worst.values_detail}" if worst else None
    yield "times", _SOURCES[study.source]
    logged = [timing.evidence for timing in study.timings if any(timing.evidence)]
    if not logged:
        yield "logs", "no evidence of which route or build ran"
    elif all(first == second for first, second in logged):
        yield "logs", Marked("the same on both sides: check that the second route or build really ran", "undecided")
    else:
        apart = sum(first != second for first, second in logged)
        yield "logs", f"tell the two apart in {apart:,} of {counted(len(study.timings), 'layout')}"


def _times(study: RouteStudy, timings: Sequence[Timing]) -> Table:
    unit, scale = (" (µs)", 1e6) if study.in_seconds else ("", 1)
    columns = ["case", *(route + unit for route in study.routes), "rounds", "speedup", f"{study.routes[1]} is"]
    rows: list[list[Cell]] = []
    for timing in timings:
        medians = [statistics.median(times) * scale for times in timing.times]
        status: Any = {"faster": "good", "slower": "bad", "inconclusive": "undecided"}.get(timing.outcome, "neutral")
        outcome = Marked(timing.outcome.replace("no difference", "no different"), status)
        shown = [round(median) if median >= 1000 else median for median in medians]
        rows.append([_label(timing), *shown, min(map(len, timing.times)), str(timing.speedup), outcome])
    return Table(columns, rows)


def _label(timing: Timing) -> str:
    return f"{timing.name} (control)" if timing.role == "control" else timing.name


def _layouts(study: RouteStudy, timings: Sequence[Timing]) -> Iterator[Block]:
    rows: list[list[Cell]] = []
    for timing in (timing for timing in timings if timing.operands):
        choices = ["reroutes" if timing in score.rerouted else "leaves" for score in study.scores.values()]
        rows.append([_label(timing), *most_strided(timing.operands), *choices])
    yield Table(["case", "operand", *FEATURES, *study.scores], rows, "The most re-read strided operand of each case.")
    if len(study.timings) >= 12 and all(timing.operands for timing in study.timings):
        caption = "The speedup against each property of that operand. Filled points are rerouted by the fitted rule."
        yield Figure(lambda figure: _draw_sweep(figure, study), caption)


def _rules(study: RouteStudy) -> Iterator[Block]:
    yield Facts([(name, Code(score.rule.text)) for name, score in study.scores.items()])
    columns = ("rule", "gains taken", "gains missed", "calls slowed", "worst", "controls rerouted", "mean speedup")
    yield Table(columns, [_score_row(name, score) for name, score in study.scores.items()])
    if study.scores:
        total = counted(len(study.timings), "timed layout")
        bias = (
            " The sweep favours layouts that the fitted rule reroutes." if study.rule and study.having("sweep") else ""
        )
        yield Text(f"Over {total}, each counted once.{bias}", quiet=True)


def _score_row(name: str, score: RuleScore) -> list[Cell]:
    worst = f"{min(timing.speedup.ratio for timing in score.harmed):.2f}x" if score.harmed else ""
    counts = len(score.gained), len(score.missed), len(score.harmed)
    return [name, *counts, worst, len(score.controls_rerouted), f"{score.speedup:.2f}x"]


def _logs(study: RouteStudy, timings: Sequence[Timing]) -> Table:
    logged = (timing for timing in timings if any(timing.evidence))
    rows = [[_label(each), *(Code(" ".join(marks[:6])) if marks else "" for marks in each.evidence)] for each in logged]
    return Table(["case", *study.routes], rows)


def _axis_label(study: RouteStudy, text: str) -> str:
    return f"{text} (modelled)" if study.source == "cost model" else text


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
    label = _axis_label(study, f"time of {first} / time of {second}")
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
    panels[0].set_ylabel(_axis_label(study, "speedup"))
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
