"""A comparison: its metrics, sample rows and plots. A diagnosis shows the same as its evidence."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.case import Case, Shape
from workbench.case.dtypes import kind_of
from workbench.compare.distance import same_bits, ulps
from workbench.compare.gaps import Gaps
from workbench.compare.metrics import Comparison, Extreme, Metrics
from workbench.compare.standards import judge
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected
from workbench.formula.tree import walk
from workbench.present.describe.provenance import EMULATED, provenance, title_of
from workbench.present.document import Block, Cell, Code, Document, Facts, Marked, Numeral, Section, Table
from workbench.present.plots.errors import ULP_LABELS, error_against_input, error_map, ulp_histogram
from workbench.present.plots.memory import bit_fields, storage_strip

Predictor = Callable[[np.ndarray], np.ndarray]  # row-major positions, to the values there; masked where unknown
_MOST_OUTPUTS = 3
_MOST_INPUTS = 3


def describe(comparison: Comparison) -> Document:
    case, names = comparison.case, _worst_outputs(comparison)
    headline = f"{comparison.differing:,} of {comparison.total:,} elements differ from the {comparison.against}"
    if outside := sum(metrics.gaps.changed or 0 for metrics in comparison.outputs.values()):
        headline += f"; {outside:,} outside the view changed"
    single = len(comparison.outputs) == 1
    rows = _facts(comparison, names[0], "differing")[1:] if single else []
    blocks: list[Block] = [Facts([*rows, ("standard", standard(case)), ("data", EMULATED * case.emulated)])]
    blocks += [] if single else [_overview(comparison)]
    for name in names:
        facts = Facts([] if single else _facts(comparison, name, "differing"))
        blocks.append(Section(f"Elements of {name}", [facts, sample_rows(comparison, name)]))
        blocks.append(Section(f"Plots of {name}", list(_plots(comparison, name, "differing")), detail=True))
    verdict = "equal" if comparison.equal else "different"
    return Document(
        title_of(case), verdict, headline, "good" if comparison.equal else "bad", [*blocks, provenance(case)]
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
    text = f"{'passes' if judgement.passed else 'fails'} {judgement.name}: {judgement.detail}"
    return Marked(text, "good" if judgement.passed else "bad")


def evidence(comparison: Comparison, word: str, predictors: Mapping[str, Predictor]) -> Iterator[Block]:
    """`word` names the marked elements. `predictors` give each output as a finding would have it."""
    if len(comparison.outputs) > 1:
        yield _overview(comparison)
    for name in _worst_outputs(comparison):
        blocks: list[Block] = [
            Facts(_facts(comparison, name, word)),
            sample_rows(comparison, name, predictors.get(name)),
        ]
        blocks += _plots(comparison, name, word)
        yield from blocks if len(comparison.outputs) == 1 else [Section(f"Output {name}", blocks)]


def _worst_outputs(comparison: Comparison) -> list[str]:
    counts = {name: m.geometry.count + (m.gaps.changed or 0) for name, m in comparison.outputs.items()}
    names = sorted(counts, key=lambda name: -counts[name])
    return [name for name in names[:_MOST_OUTPUTS] if counts[name]] or names[:1]


def _overview(comparison: Comparison) -> Table:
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
    caption = f"Details follow for the worst {_MOST_OUTPUTS} at most." * (len(rows) > _MOST_OUTPUTS)
    return Table(("output", "elements", "differ", "largest ULP", "changed outside the view"), rows, caption)


def _facts(comparison: Comparison, name: str, word: str) -> list[tuple[str, Cell]]:
    metrics, golden = comparison[name], comparison.case.outputs[name].golden
    geometry, floats = metrics.geometry, kind_of(metrics.dtype) == "float"

    def share(count: int) -> str:
        percent = f"{100 * count / max(metrics.total, 1):.3g}"
        misleading = percent == "100" or "e" in percent or not count
        return f"{count:,} of {metrics.total:,} elements" + f" ({percent}%)" * (not misleading)

    def worst(extreme: Extreme | None) -> str:
        if extreme is None:
            return ""
        value = f"{extreme.value:,}" if isinstance(extreme.value, int) else f"{extreme.value:.3g}"
        left_out = sum(metrics.ulp_histogram) < metrics.total
        return f"{value} at {_index(extreme.position, metrics.shape)}" + ", among finite values" * left_out

    places = [pattern.text for pattern in geometry.patterns]
    if geometry.first is not None and geometry.last is not None and geometry.count < metrics.total:
        first, last = _index(geometry.first, metrics.shape), _index(geometry.last, metrics.shape)
        places.append(f"only at {first}" if first == last else f"first at {first}, last at {last}")
    converted = comparison.against == "golden" and golden is not None and golden.dtype != metrics.dtype
    return [
        (word, share(geometry.count)),
        ("differing", share(metrics.differing) if metrics.differing != geometry.count else None),
        ("where", "; ".join(places)),
        ("largest ULP", worst(metrics.max_ulp) if floats else None),
        ("largest absolute", worst(metrics.max_absolute)),
        ("largest relative", worst(metrics.max_relative)),
        ("RMS error", metrics.rms or None),
        ("cosine", _cosine(metrics.cosine) if metrics.differing else None),
        ("special values", ", ".join(f"{kind}: {count:,}" for kind, count in metrics.classes.items())),
        ("outside the view", _gaps(metrics.gaps)),
        ("golden", f"converted to {metrics.dtype.name} first" if converted else None),
    ]


def _cosine(cosine: float | None) -> str:
    return "" if cosine is None else f"1 - {1 - cosine:.2g}" if 0 < 1 - cosine < 1e-5 else f"{cosine:.6f}"


def _gaps(gaps: Gaps) -> Cell:
    if not gaps.total:
        return None
    if gaps.changed is None:
        return f"{gaps.total:,} elements, not checked: the storage before the run is unknown"
    if not gaps.changed:
        return f"none of {gaps.total:,} elements changed"
    return Marked(f"{gaps.changed:,} of {gaps.total:,} elements changed, first at place {gaps.first:,}", "bad")


def sample_rows(comparison: Comparison, name: str, predict: Predictor | None = None) -> Table:
    """The first marked elements, the worst, some from further on, and a few unmarked ones for contrast."""
    metrics = comparison[name]
    sample, floats = metrics.sample, kind_of(metrics.dtype) == "float"
    marked, others, worst = np.flatnonzero(sample.marked), np.flatnonzero(~sample.marked), _worst_row(metrics)
    spread = marked[np.linspace(0, len(marked) - 1, min(len(marked), 4)).astype(int)]
    chosen = np.unique([*marked[:4], *spread, *worst, *others[: 2 if len(marked) else 4]]).astype(int)
    positions, actual, wanted = sample.positions[chosen], sample.actual[chosen], sample.expected[chosen]
    inputs = inputs_at(comparison.case, name, positions)
    columns: list[tuple[str, list[Cell]]] = [("index", [_index(place, metrics.shape) for place in positions])]
    columns += [
        (label, _spelled(values)) for label, values in (*inputs.items(), ("expected", wanted), ("actual", actual))
    ]
    if predict is not None and len(positions):
        columns.append(("by the finding", _spelled(predict(positions))))
    distances = (
        [int(n) if np.isfinite(a) and np.isfinite(b) else None for n, a, b in zip(ulps(actual, wanted), actual, wanted)]
        if floats
        else [abs(int(a) - int(b)) for a, b in zip(actual, wanted)]
    )
    columns.append(("ULP off" if floats else "off by", [*distances]))
    states = zip(sample.marked[chosen], same_bits(actual, wanted))
    columns.append(("", [Marked("✗", "bad") if bad else Marked("=" if same else "≈", "good") for bad, same in states]))
    return Table([label for label, _ in columns], list(zip(*(cells for _, cells in columns))))


def _worst_row(metrics: Metrics) -> list[int]:
    """The place in the sample of the element that is furthest off, among the marked ones if there are any."""
    sample = metrics.sample
    distances = ulps(sample.actual, sample.expected) + 1
    return [int(np.where(sample.marked | ~sample.marked.any(), distances, 0).argmax())] if len(distances) else []


def _plots(comparison: Comparison, name: str, word: str) -> Iterator[Block]:
    metrics, output = comparison[name], comparison.case.outputs[name]
    sample, geometry, gaps = metrics.sample, metrics.geometry, metrics.gaps
    if geometry.count and metrics.total > 1 and (geometry.count < metrics.total or metrics.total > 64):
        yield error_map(geometry, word, comparison.tile, comparison.cores)
    if gaps.total and (output.before is not None or geometry.count):
        index = np.unravel_index(geometry.first or 0, metrics.shape) if metrics.total else ()
        first = output.offset + sum(int(i) * step for i, step in zip(index, output.strides))
        yield storage_strip(output, first if gaps.first is None else gaps.first)
    if metrics.differing and metrics.total > 16:
        yield ulp_histogram(metrics)
        yield error_against_input(metrics, inputs_at(comparison.case, name, sample.positions), word)
    if metrics.differing and metrics.dtype != bool:
        (row,) = _worst_row(metrics)
        values = {"expected": sample.expected[row : row + 1], "actual": sample.actual[row : row + 1]}
        yield bit_fields(values, f"`{name}{_index(sample.positions[row], metrics.shape)}`")


def inputs_at(case: Case, name: str, positions: np.ndarray) -> dict[str, np.ndarray]:
    """The inputs that go into these elements, if the output is elementwise in them."""
    nodes, shape = walk(program[name]) if (program := expected(case)) else [], case.outputs[name].shape
    if any(
        node.op == "reference" or node.op in FUNCTIONS and FUNCTIONS[node.op].family not in ("map", "source")
        for node in nodes
    ):
        return {}
    used = {node.get("name") for node in nodes if node.op == "variable"}
    arrays = {label: tensor.array for label, tensor in case.tensors.items() if label in used}
    fitting = {
        label: array
        for label, array in arrays.items()
        if array.ndim <= len(shape) and all(n in (1, m) for n, m in zip(array.shape[::-1], shape[::-1]))
    }
    return {label: _at(np.broadcast_to(array, shape), positions) for label, array in [*fitting.items()][:_MOST_INPUTS]}


def _at(array: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return array[np.unravel_index(positions, array.shape)] if array.ndim else array.reshape(1)[positions]


def _index(position: int, shape: Shape) -> str:
    return str([int(index) for index in np.unravel_index(position, shape)])


def _spelled(values: np.ndarray) -> list[Cell]:
    return [
        Numeral("unknown" if hidden else value)
        for value, hidden in zip(np.ma.getdata(values), np.ma.getmaskarray(values))
    ]
