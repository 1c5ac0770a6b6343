"""An investigation: the trigger, the attribution chain, and the probes behind them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from workbench.case import Case
from workbench.experiments.chain import Link
from workbench.experiments.fix.verify import FIX
from workbench.experiments.investigation import Investigation
from workbench.experiments.probes import Observation
from workbench.formula.evaluation.emulate import emulate
from workbench.messages import clauses, labelled, later, listed, sentences, tr, tr_count
from workbench.present.describe import case as shown_case
from workbench.present.describe import diagnosis as shown_diagnosis
from workbench.present.describe.provenance import provenance, recorded, title_of
from workbench.present.describe.steps import command_section, on_its_own, python_call
from workbench.present.document import Block, Cell, Document, Facts, Figure, Grid, Items, Marked, Section, Text
from workbench.present.phrases import marked, marked_if_emulated, run_count, status_of, term
from workbench.present.plots.style import GREY, INK, PALE, RIGHT, WRONG, literal
from workbench.solve.diagnosis import Diagnosis

_MARKERS = {"implicated": (WRONG, "X"), "ruled out": (RIGHT, "o"), "not tested": (GREY, "o")}
_MOST_SWEEPS = 4
_AFFECTED = {
    "route": later("route"),
    "siblings": later("operator"),
    "dtype": later("dtype"),
    "layout": later("layout"),
    "switches": later("switches"),
}
_UNSTEADY = {
    "chance": later("identical runs give different results, so look for a race or for memory that is never set"),
    "history": later("the result depends on an earlier call, so look for state that is not cleared between calls"),
}


def describe(found: Investigation) -> Document:
    origin = recorded(found.minimal) if found.minimal else {}
    blocks: list[Block] = [
        conclusion(found),
        Section(tr("Attribution chain"), chain_blocks(found.chain)),
        Section(tr("Who is affected"), [_affected(found)] if found.outcome == "reproduced" else [], detail=True),
        Section(tr("Caveats"), [Items(found.caveats)]),
        Section(tr("Where it starts to fail"), sweep_figures(found), detail=True),
        Section(tr("The smallest failing case"), lambda: _minimal(found), detail=True, folded=True, part="steps"),
        Section(tr("Regression set"), [regression_table(found)], detail=True, folded=not found.verification),
        Section(tr("The call"), lambda: shown_case.call(found.case), detail=True, folded=True, part="steps"),
        *(_about_the_dump(found.diagnosis) if found.diagnosis else ()),
        Section(tr("Experiments"), lambda: _experiments(found), detail=True, folded=True),
        command_section(lambda: _command(found)),
        provenance(found.case, origin | {tr("backend"): _backend(found)}),
    ]
    title = title_of(found.case, found.emulated)
    nothing_ran = all(seen.outcome in ("refused", "not tested") for seen in found.observations)
    verdict = "not tested" if found.outcome == "not reproduced" and nothing_ran else found.outcome
    return Document(title, term(verdict), found.summary, status_of(found.outcome), blocks)


def _about_the_dump(diagnosis: Diagnosis) -> Iterator[Block]:
    yield Section(
        tr("The diagnosis"),
        [shown_diagnosis.conclusion(dataclasses.replace(diagnosis, next_steps=[]))],
        detail=True,
        folded=True,
    )
    yield dataclasses.replace(shown_diagnosis.golden_section(diagnosis), detail=True, folded=True)
    yield shown_diagnosis.expected_section(diagnosis)


def data(found: Investigation) -> dict[str, Any]:
    rule = found.rule
    plain = ("outcome", "summary", "depends_on", "symptom", "backend", "switches", "emulated")
    return {
        **{key: getattr(found, key) for key in (*plain, "seed", "runs", "pending", "interrupted", "fixed", "caveats")},
        "rule": rule and {"text": str(rule), "confirmed": rule.confirmed, "fresh_cases": rule.fresh},
        "boundaries": {name: {"passes": a, "fails": b} for name, (a, b) in found.boundaries.items()},
        "chain": [dataclasses.asdict(link) for link in found.chain],
        "diagnosis": found.diagnosis and shown_diagnosis.data(found.diagnosis),
        "minimal": found.minimal and shown_case.data(found.minimal),
        "verification": [dataclasses.asdict(seen) for seen in found.verification],
        "probes": [dataclasses.asdict(seen) for seen in found.observations],
    }


def _settings(found: Investigation) -> str:
    return listed(f"{name}={value}" for name, value in found.switches.items())


def _backend(found: Investigation) -> str:
    settings = _settings(found)
    name = marked_if_emulated(found.backend, found.emulated)
    return tr("{backend}, with {settings}", backend=name, settings=settings) if settings else name


def conclusion(found: Investigation) -> Facts:
    rule = found.rule
    diagnosis = found.diagnosis
    refusal = next((seen.note for seen in found.observations if seen.outcome == found.symptom), "")
    rows: list[tuple[str, Cell]] = [
        (tr("diagnosis"), shown_diagnosis.verdict_line(diagnosis) if diagnosis else None),
        *(shown_diagnosis.formulas(diagnosis) if diagnosis else ()),
        (tr("message"), refusal if found.symptom != "fails" else None),
        (tr("depends on"), listed(map(term, found.depends_on))),
        (tr("likely cause"), clauses(*(tr(_UNSTEADY[name]) for name in found.depends_on if name in _UNSTEADY))),
    ]
    if rule and rule.confirmed:
        predicted = tr("the rule correctly predicted {count} new cases in a row", count=rule.fresh)
        against = tr_count("{count:,} run contradicts it", "{count:,} runs contradict it", rule.exceptions)
        rows.append((tr("tested"), clauses(predicted, against if rule.exceptions else None)))
        if rule.roughly:
            rough = listed(map(str, rule.roughly), later(" and "))
            meaning = tr(
                "the rule is approximate in: {conditions}; it fails whenever the two formulas differ", conditions=rough
            )
            rows.append((tr("note"), meaning))
    elif rule:
        rows.append((tr("best guess"), tr("{rule} (not confirmed)", rule=rule)))
    rows.append((tr("smallest"), _in_brief(found.minimal) if found.minimal else None))
    if fix := next((link for link in found.chain if link.suspect == FIX), None):
        rows.append((tr("fix"), Marked(labelled(standing(fix), fix.observation), status_of(fix.status))))
    rows.append((tr("backend"), clauses(_backend(found), run_count(found.runs))))
    return Facts(rows)


def _in_brief(case: Case) -> str:
    tensors = {**case.tensors, **{name: output for name, output in case.outputs.items() if not output.inplace}}
    parts = []
    for name, tensor in list(tensors.items())[:4]:
        part = f"{name} {list(tensor.shape)}"
        if not tensor.contiguous:
            part = tr("{tensor} with strides {strides}", tensor=part, strides=list(tensor.strides))
        if tensor.offset:
            part = tr("{tensor} at offset {offset}", tensor=part, offset=tensor.offset)
        parts.append(part)
    if len(tensors) > 4:
        parts.append("...")
    return clauses(*parts, *(f"{name} = {scalar.value}" for name, scalar in list(case.scalars.items())[:4]))


def chain_blocks(links: Sequence[Link]) -> list[Block]:
    rows = [(term(link.suspect), _status(link), term(link.experiment), link.observation) for link in links]
    caption = tr("Each suspect, and what the experiments show about it.")
    figure = Figure(functools.partial(_draw_chain, links=links), caption, 1.1)
    return [figure, Grid((tr("suspect"), tr("status"), tr("experiment"), tr("observation")), rows)] if links else []


def standing(link: Link) -> str:
    """A fix is no suspect, so it is neither ruled out nor implicated."""
    words = {"ruled out": later("verified"), "implicated": later("not verified")} if link.suspect == FIX else {}
    return term(words.get(link.status, link.status))


def _status(link: Link) -> Cell:
    return standing(link) if link.status == "not tested" else Marked(standing(link), status_of(link.status))


def _draw_chain(figure: Any, links: Sequence[Link]) -> None:
    axes = figure.subplots()
    axes.plot([0, len(links) - 1], [0, 0], color=PALE, linewidth=3, zorder=0)
    size = 9.5 if len(links) < 12 else 8.5
    for place, link in enumerate(links):
        colour, marker = _MARKERS[link.status]
        face = "white" if link.status == "not tested" else colour
        weight = "bold" if marker == "X" else "normal"
        axes.scatter(place, 0, 330 if marker == "X" else 150, marker=marker, facecolor=face, edgecolor=colour)
        axes.text(
            place, 0.5, literal(term(link.suspect)), ha="center", va="bottom", color=INK, weight=weight, size=size
        )
        axes.text(place, -0.5, standing(link), ha="center", va="top", color=colour, size=size - 1)
    axes.set(xlim=(-0.6, len(links) - 0.4), ylim=(-1.2, 1.2))
    axes.set_axis_off()


def sweep_figures(found: Investigation) -> list[Block]:
    """One figure for each factor whose sweep has both failures and passes."""
    sweeps: dict[str, list[Observation]] = {}
    for seen in found.observations:
        if seen.setting is not None and math.isfinite(seen.setting) and seen.outcome in (found.symptom, "passes"):
            sweeps.setdefault(seen.factor, []).append(seen)
    figures: list[Block] = []
    for factor, sweep in sweeps.items():
        edge = found.boundaries.get(factor)
        if len({seen.outcome for seen in sweep}) > 1 and found.link(sweep[0].suspect).status == "implicated":
            caption = tr("Only `{factor}` was changed.", factor=factor)
            if edge:
                boundary = tr("It passes at {good:,.12g} and fails at {bad:,.12g}.", good=edge[0], bad=edge[1])
                caption = sentences(caption, boundary)
            figures.append(Figure(functools.partial(_draw_sweep, sweep=sweep, edge=edge), caption, 1.7))
    return figures[:_MOST_SWEEPS]


def _draw_sweep(figure: Any, sweep: Sequence[Observation], edge: tuple[float, float] | None) -> None:
    widths = [3, 1] if edge else [1]
    axes, *detail = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
    shown = [seen for seen in sweep if (seen.setting or 0) > 0] or list(sweep)
    for panel in (axes, *detail):
        for level, (colour, marker) in enumerate(((RIGHT, "o"), (WRONG, "x"))):
            among = shown if panel is axes else sweep
            settings = [seen.setting for seen in among if (seen.outcome != "passes") == level]
            panel.scatter(settings, [level] * len(settings), 36, color=colour, marker=marker)
        if edge:
            panel.axvline(sum(edge) / 2, color=INK, linewidth=1, linestyle="--")
    if all((seen.setting or 0) > 0 for seen in shown):
        axes.set_xscale("log", base=2)
    axes.set(xlabel=literal(sweep[0].factor), ylim=(-0.6, 1.6), yticks=[0, 1], yticklabels=[tr("passes"), tr("fails")])
    if edge:
        (panel,) = detail
        reach = 2.5 * abs(edge[1] - edge[0])
        panel.set(xlim=(min(edge) - reach, max(edge) + reach), xlabel=tr("at the boundary"))
        panel.set_xticks(sorted(edge), [f"{value:,.12g}" for value in sorted(edge)])
        for label, side in zip(panel.get_xticklabels(), ("right", "left")):
            label.set_horizontalalignment(side)


def _minimal(found: Investigation) -> Iterator[Block]:
    if (case := found.minimal) is None:
        return
    yield from shown_case.call(case)
    right = emulate(case) if case.has_run and (case.formula or case.op or case.reference) else {}
    for name, storage in list(right.items())[:2]:
        if (output := case.outputs[name]).size <= shown_case.MOST_VALUES:
            expected = tr("{name}, expected", name=name), shown_case.values(output.over(storage.data))
            yield Facts([expected, (tr("{name}, actual", name=name), shown_case.values(output.array))])
    yield Facts([(tr("switches"), _settings(found))])
    how = next((each for each in found.regression if each.role == "smallest"), next(iter(found.regression), None))
    yield from on_its_own(case.replace(provenance=found.case.provenance), found.diagnosis, found.summary, how)


def _affected(found: Investigation) -> Grid:
    """What the runs that changed only the route, the operator, the dtype, the layout or a switch gave."""
    rows = []
    for suspect, label in _AFFECTED.items():
        runs = [seen for seen in found.observations if seen.suspect == suspect and not seen.factor]
        # If the failure is a refusal, wrong values are not that failure, but they are no pass either.
        fails = [seen.change for seen in runs if seen.outcome == found.symptom]
        passes = [seen.change for seen in runs if seen.outcome == "passes"]
        others = [seen.in_words() for seen in runs if seen.outcome not in (found.symptom, "passes", "cannot fail")]
        own = {"route": found.backend, "siblings": found.case.op, "dtype": _dtypes(found.case)}.get(suspect)
        if runs and suspect == "layout" and found.link(suspect).status == "ruled out":
            rows.append((tr(label), tr("any; it fails with {count} other layouts too", count=len(fails)), "", ""))
        elif runs:
            rows.append((tr(label), clauses(own or tr("as in this case"), *fails), clauses(*passes), clauses(*others)))
    columns = [tr("what changed"), tr("affected"), tr("passes"), tr("other results")]
    width = len(columns) if any(row[-1] for row in rows) else len(columns) - 1
    return Grid(columns[:width], [row[:width] for row in rows], tr("Only what is listed here was run."))


def _dtypes(case: Case) -> str:
    return listed(dict.fromkeys(tensor.dtype.name for tensor in case.tensors.values()))


def regression_table(found: Investigation) -> Grid:
    columns = [tr("case"), tr("arguments"), tr("before the fix") if found.verification else tr("outcome")]
    rows: list[list[Cell]] = [[each.name, _in_brief(each.case), marked(each.outcome)] for each in found.regression]
    if found.verification:
        columns.append(tr("with the fix"))
        for row, seen in zip(rows, found.verification):
            row.append(marked(seen.outcome))
    return Grid(columns, rows, tr("Cases on each side of the boundary, to keep as tests."))


def _experiments(found: Investigation) -> Iterator[Block]:
    groups: dict[str, list[Observation]] = {}
    for seen in found.observations:
        groups.setdefault(seen.experiment, []).append(seen)
    rows = []
    for name, group in groups.items():
        outcomes = Counter(seen.outcome for seen in group)
        rows.append((term(name), len(group), listed(labelled(term(kind), count) for kind, count in outcomes.items())))
    yield Grid((tr("experiment"), tr("runs"), tr("outcomes")), rows)


def _command(found: Investigation) -> Iterator[Block]:
    yield from python_call(found.case, found.call)
    saved = tr("`save(FOLDER)` keeps every run. `workbench investigate FOLDER --report FILE` then needs no backend.")
    yield Text(saved, quiet=True)
