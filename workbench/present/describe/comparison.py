"""A comparison: its metrics, sample rows and plots. A diagnosis shows the same as its evidence."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.case import Case, Shape
from workbench.case.dtypes import bit_width, bits_of, float_format, kind_of
from workbench.compare.distance import same_bits, ulps
from workbench.compare.gaps import Gaps
from workbench.compare.metrics import Comparison, Extreme, Metrics
from workbench.compare.standards import judge
from workbench.formula.evaluation.selection import broadcasts_to
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected
from workbench.formula.tree import walk
from workbench.messages import clauses, labelled, later, listed, tr
from workbench.present.describe.provenance import provenance, title_of
from workbench.present.document import Block, Cell, Code, Document, Facts, Grid, Marked, Numeral, Section
from workbench.present.phrases import data_row, part_of_elements, term
from workbench.present.plots.errors import ULP_LABELS, error_against_input, error_map, ulp_histogram
from workbench.present.plots.memory import storage_strip

Predictor = Callable[[np.ndarray], np.ndarray]  # row-major positions, to the values there; masked where unknown
BitRow = tuple[str, np.ndarray, np.ndarray | None]  # a label, one value, and the value that it should equal
_MOST_OUTPUTS = 3
_MOST_INPUTS = 3


def describe(comparison: Comparison) -> Document:
    case = comparison.case
    names = _worst_outputs(comparison)
    single = len(comparison.outputs) == 1
    rows = _facts(comparison, names[0])[1:] if single else []
    blocks: list[Block] = [Facts([*rows, (tr("standard"), standard(case)), data_row(case.emulated)])]
    if not single:
        blocks.append(_overview(comparison))
    for name in names:
        facts = Facts([] if single else _facts(comparison, name))
        blocks.append(Section(tr("Elements of {name}", name=name), [facts, _sample_rows(comparison, name)]))
        blocks.append(Section(tr("Plots of {name}", name=name), list(_plots(comparison, name)), detail=True))
    blocks.append(provenance(case))
    verdict = tr("equal") if comparison.equal else tr("different")
    return Document(title_of(case), verdict, _headline(comparison), "good" if comparison.equal else "bad", blocks)


def _headline(comparison: Comparison) -> str:
    template = later("{differing:,} of {total:,} elements differ from the reference")
    if comparison.against == "golden":
        template = later("{differing:,} of {total:,} elements differ from the golden")
    outside = sum(metrics.gaps.changed or 0 for metrics in comparison.outputs.values())
    return clauses(
        tr(template, differing=comparison.differing, total=comparison.total),
        tr("{count:,} outside the view changed", count=outside) if outside else None,
    )


def data(comparison: Comparison) -> dict[str, Any]:
    def entry(metrics: Metrics) -> dict[str, Any]:
        worst = {key: getattr(metrics, key) for key in ("max_ulp", "max_absolute", "max_relative")}
        return {
            **{key: getattr(metrics, key) for key in ("total", "differing", "rms", "cosine", "classes")},
            **{key: extreme and dataclasses.asdict(extreme) for key, extreme in worst.items()},
            "ulp_histogram": dict(zip(ULP_LABELS, metrics.ulp_histogram)),
            "patterns": [pattern.text for pattern in metrics.geometry.patterns],
            "gaps": dataclasses.asdict(metrics.gaps),
        }

    outputs = {name: entry(metrics) for name, metrics in comparison.outputs.items()}
    return {"equal": comparison.equal, "against": comparison.against, "outputs": outputs}


def standard(case: Case) -> Marked | None:
    """Whether the output passes the user's own criterion."""
    if (judgement := judge(case)) is None:
        return None
    if judgement.passed:
        return Marked(tr("passes {standard}: {detail}", standard=judgement.name, detail=judgement.detail), "good")
    return Marked(tr("fails {standard}: {detail}", standard=judgement.name, detail=judgement.detail), "bad")


def evidence(comparison: Comparison, wrong: bool, predictors: Mapping[str, Predictor]) -> Iterator[Block]:
    """`wrong` says that the check chose the marked elements; otherwise all that differ are marked.

    `predictors` give each output as a finding would have it.
    """
    single = len(comparison.outputs) == 1
    if not single:
        yield _overview(comparison)
    for name in _worst_outputs(comparison):
        blocks: list[Block] = [
            Facts(_facts(comparison, name, wrong)),
            _sample_rows(comparison, name, wrong, predictors.get(name)),
            *_plots(comparison, name, wrong),
        ]
        yield from blocks if single else [Section(tr("Output {name}", name=name), blocks)]


def _worst_outputs(comparison: Comparison) -> list[str]:
    counts = {name: m.geometry.count + (m.gaps.changed or 0) for name, m in comparison.outputs.items()}
    names = sorted(counts, key=lambda name: -counts[name])
    return [name for name in names[:_MOST_OUTPUTS] if counts[name]] or names[:1]


def _overview(comparison: Comparison) -> Grid:
    rows = [
        (
            Code(name),
            m.total,
            m.differing,
            m.max_ulp.value if m.max_ulp else 0,
            m.gaps.changed if m.gaps.total else None,
        )
        for name, m in comparison.outputs.items()
    ]
    caption = tr("Details follow for the worst {count} at most.", count=_MOST_OUTPUTS)
    columns = tr("output"), tr("elements"), tr("differ"), tr("largest ULP"), tr("changed outside the view")
    return Grid(columns, rows, caption if len(rows) > _MOST_OUTPUTS else "")


def _facts(comparison: Comparison, name: str, wrong: bool = False) -> list[tuple[str, Cell]]:
    metrics = comparison[name]
    geometry = metrics.geometry
    golden = comparison.case.outputs[name].golden

    def share(count: int) -> str:
        percent = f"{100 * count / max(metrics.total, 1):.3g}"
        part = part_of_elements(count, metrics.total)
        misleading = percent == "100" or "e" in percent or not count
        return part if misleading else f"{part} ({percent}%)"

    def worst(extreme: Extreme | None) -> str:
        if extreme is None:
            return ""
        value = f"{extreme.value:,}" if isinstance(extreme.value, int) else f"{extreme.value:.3g}"
        index = _index(extreme.position, metrics.shape)
        if sum(metrics.ulp_histogram) < metrics.total:
            return tr("{value} at {index}, among finite values", value=value, index=index)
        return tr("{value} at {index}", value=value, index=index)

    places = [pattern.text for pattern in geometry.patterns]
    if geometry.first is not None and geometry.last is not None and geometry.count < metrics.total:
        first, last = (_index(position, metrics.shape) for position in (geometry.first, geometry.last))
        template = later("only at {first}") if first == last else later("first at {first}, last at {last}")
        places.append(tr(template, first=first, last=last))
    converted = comparison.against == "golden" and golden is not None and golden.dtype != metrics.dtype
    return [
        (tr("wrong") if wrong else tr("differing"), share(geometry.count)),
        (tr("differing"), share(metrics.differing) if metrics.differing != geometry.count else None),
        (tr("where"), clauses(*places)),
        (tr("largest ULP"), worst(metrics.max_ulp) if kind_of(metrics.dtype) == "float" else None),
        (tr("largest absolute error"), worst(metrics.max_absolute)),
        (tr("largest relative error"), worst(metrics.max_relative)),
        (tr("RMS error"), metrics.rms or None),
        (tr("cosine similarity"), _cosine(metrics.cosine) if metrics.differing else None),
        (tr("special values"), listed(labelled(term(kind), f"{count:,}") for kind, count in metrics.classes.items())),
        (tr("outside the view"), _gaps(metrics.gaps)),
        (tr("golden"), tr("converted to {dtype} first", dtype=metrics.dtype.name) if converted else None),
    ]


def _cosine(cosine: float | None) -> str:
    return "" if cosine is None else f"1 - {1 - cosine:.2g}" if 0 < 1 - cosine < 1e-5 else f"{cosine:.6f}"


def _gaps(gaps: Gaps) -> Cell:
    if not gaps.total:
        return None
    if gaps.changed is None:
        return tr("{total:,} elements, not checked: the storage before the run is unknown", total=gaps.total)
    if not gaps.changed:
        return tr("none of {total:,} elements changed", total=gaps.total)
    return Marked(
        tr("{changed:,} of {total:,} elements changed, first at storage index {first:,}", **vars(gaps)), "bad"
    )


def _sample_rows(comparison: Comparison, name: str, wrong: bool = False, predict: Predictor | None = None) -> Grid:
    """The first marked elements, the worst, some from further on, and a few unmarked ones for contrast."""
    metrics = comparison[name]
    sample = metrics.sample
    marked, others = np.flatnonzero(sample.marked), np.flatnonzero(~sample.marked)
    spread = marked[np.linspace(0, len(marked) - 1, min(len(marked), 4)).astype(int)]
    chosen = np.unique([*marked[:4], *spread, *_worst_row(metrics), *others[: 2 if len(marked) else 4]]).astype(int)
    positions, actual, wanted = sample.positions[chosen], sample.actual[chosen], sample.expected[chosen]
    values = [*inputs_at(comparison.case, name, positions).items(), (tr("expected"), wanted), (tr("actual"), actual)]
    if predict is not None and len(positions):
        values.append((tr("from the formula found"), predict(positions)))
    columns: list[tuple[str, list[Cell]]] = [(tr("index"), [_index(place, metrics.shape) for place in positions])]
    columns += [(label, _numerals(column)) for label, column in values]
    if kind_of(metrics.dtype) == "float":
        finite = np.isfinite(actual) & np.isfinite(wanted)
        columns.append(
            (tr("error in ULP"), [int(n) if both else None for n, both in zip(ulps(actual, wanted), finite)])
        )
    else:
        columns.append((tr("difference"), [abs(int(a) - int(b)) for a, b in zip(actual, wanted)]))
    mark = Marked("✗", "bad") if wrong else Marked("≠", "neutral")
    states = zip(sample.marked[chosen], same_bits(actual, wanted))
    columns.append(("", [mark if is_marked else Marked("=" if same else "≈", "good") for is_marked, same in states]))
    return Grid([label for label, _ in columns], list(zip(*(cells for _, cells in columns))))


def _worst_row(metrics: Metrics) -> list[int]:
    """The place in the sample of the element that is furthest off, among the marked ones if there are any."""
    sample = metrics.sample
    distances = ulps(sample.actual, sample.expected) + 1
    return [int(np.where(sample.marked | ~sample.marked.any(), distances, 0).argmax())] if len(distances) else []


def _plots(comparison: Comparison, name: str, wrong: bool = False) -> Iterator[Block]:
    metrics = comparison[name]
    output = comparison.case.outputs[name]
    sample, geometry, gaps = metrics.sample, metrics.geometry, metrics.gaps
    if geometry.count and metrics.total > 1 and (geometry.count < metrics.total or metrics.total > 64):
        yield error_map(geometry, wrong, comparison.tile, comparison.cores)
    if gaps.total and (output.before is not None or geometry.count):
        index = np.unravel_index(geometry.first or 0, metrics.shape) if metrics.total else ()
        first = output.offset + sum(int(i) * step for i, step in zip(index, output.strides))
        yield storage_strip(output, first if gaps.first is None else gaps.first)
    if metrics.differing and metrics.total > 16:
        yield ulp_histogram(metrics)
        yield error_against_input(metrics, inputs_at(comparison.case, name, sample.positions), wrong)
    if metrics.differing and metrics.dtype != bool:
        (row,) = _worst_row(metrics)
        wanted, actual = sample.expected[row : row + 1], sample.actual[row : row + 1]
        element = name + _index(sample.positions[row], metrics.shape)
        yield bit_table([(tr("expected"), wanted, None), (tr("actual"), actual, wanted)], element)


def bit_table(rows: list[BitRow], element: str) -> Grid:
    cells = []
    for label, value, wanted in rows:
        unlike = _bits(wanted) if wanted is not None and wanted.dtype == value.dtype else ""
        cells.append((label, value.dtype.name, Numeral(value[0]), Code(_bits(value), unlike=unlike)))
    has_floats = any(kind_of(value.dtype) == "float" for _, value, _ in rows)
    caption = tr("The bits of a float are its sign, exponent and mantissa.") if has_floats else ""
    return Grid((f"`{element}`", tr("dtype"), tr("value"), tr("bits")), cells, caption)


def _bits(value: np.ndarray) -> str:
    """Floats are split into sign, exponent and mantissa, and integers into bytes."""
    width = bit_width(value.dtype)
    digits = f"{int(bits_of(value)[0]):0{width}b}"[-width:]
    cuts = [0, *range(8, width, 8), width]
    if kind_of(value.dtype) == "float" and "e8m0" not in value.dtype.name:
        cuts = [0, 1, width - float_format(value.dtype).mantissa, width]
    return " ".join(digits[start:stop] for start, stop in itertools.pairwise(cuts))


def inputs_at(case: Case, name: str, positions: np.ndarray, most: int | None = _MOST_INPUTS) -> dict[str, np.ndarray]:
    """The inputs that go into these elements, if the output is elementwise in them."""
    nodes = walk(program[name]) if (program := expected(case)) else []
    shape = case.outputs[name].shape
    if any(
        node.op == "reference" or node.op in FUNCTIONS and FUNCTIONS[node.op].family not in ("map", "source")
        for node in nodes
    ):
        return {}
    used = {node.get("name") for node in nodes if node.op == "variable"}
    arrays = {label: tensor.array for label, tensor in case.tensors.items() if label in used}
    fitting = {label: array for label, array in arrays.items() if broadcasts_to(array.shape, shape)}
    return {label: _at(np.broadcast_to(array, shape), positions) for label, array in [*fitting.items()][:most]}


def _at(array: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return array[np.unravel_index(positions, array.shape)] if array.ndim else array.reshape(1)[positions]


def _index(position: int, shape: Shape) -> str:
    return str([int(index) for index in np.unravel_index(position, shape)])


def _numerals(values: np.ndarray) -> list[Cell]:
    return [
        Numeral(tr("unknown") if hidden else value)
        for value, hidden in zip(np.ma.getdata(values), np.ma.getmaskarray(values))
    ]
