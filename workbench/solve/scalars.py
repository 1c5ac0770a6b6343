"""What value did a scalar act as? Asked by the user, or because the dump did not record it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.case import Case, Scalar
from workbench.case.dtypes import kind_of
from workbench.check.sample import Sample
from workbench.edits.value.constants import solve_value
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.noise.model import working_dtype
from workbench.formula.parse import expression
from workbench.formula.program import expected, shaped_for_output
from workbench.formula.text import to_text
from workbench.formula.tree import Node, Program, constant, substitute, variable, walk
from workbench.messages import listed, tr
from workbench.result import Result
from workbench.solve.candidate import Candidate
from workbench.solve.scope import context_of
from workbench.solve.score import MARGIN, saved_bits

_EXPLANATIONS = (
    "s", "float32(s)", "float16(s)", "bfloat16(s)", "float64(s)", "int32(s)", "int16(s)", "int8(s)", "uint8(s)",
    "int32(float32(s), saturate=True)", "float16(s, round='zero')", "bfloat16(s, round='zero')", "-s", "1 / s",
)  # fmt: skip
_SWEEPS = 40


@dataclass(frozen=True)
class ActedAs(Result):
    name: str
    recorded: int | float | None
    value: int | float | None  # None if no one value accounts for the output
    explanation: str | None  # how the recorded value becomes it: "float32(s)"
    limit: str  # what the dump leaves open about the value
    matched: int  # of the elements examined, those that the value reproduces within noise
    total: int
    emulated: bool


def _using(program: Program, name: str) -> list[str]:
    return [output for output, tree in program.items() if variable(name) in walk(tree)]


def _root(case: Case, output: str, tree: Node) -> Candidate:
    evaluator = Evaluator(case, output)
    tree = shaped_for_output(evaluator, tree)
    return Candidate(Sample.survey(evaluator, case.outputs[output].array, tree), tree)


def with_values(case: Case, values: dict[str, int | float]) -> Case:
    return case.replace(inputs=case.inputs | {name: Scalar.of(v) for name, v in values.items()}) if values else case


def _best_value(case: Case, output: str, tree: Node, name: str) -> tuple[int | float, str, Candidate]:
    root, node = _root(case, output, tree), variable(name)
    positions = root.sample.positions[:: len(root.sample.positions) // 48 + 1]
    values, limit = solve_value(context_of(root, positions), node)
    if kind_of(case.scalars[name].dtype) != "float":
        values += range(-1, 4)  # a switch, which no equation gives
    values.append(case.scalars[name].value)
    candidates = {value: Candidate(root.sample, substitute(root.tree, {node: constant(value)})) for value in values}
    value = min(candidates, key=lambda value: candidates[value].loss.sum())
    return value, limit, candidates[value]


def acted_as(case: Case, name: str) -> ActedAs:
    """The value that, in the scalar's place, reproduces the output; with the conversion that explains it, if any."""
    program = expected(case)
    if name not in case.scalars or program is None or not (outputs := _using(program, name)):
        raise InputError(
            tr(
                "{case}: the formula has no scalar {name!r}; the scalars are {names}",
                case=case.name,
                name=name,
                names=listed(case.scalars or [tr("none")]),
            )
        )
    recorded, output = case.scalars[name].value, outputs[0]
    with np.errstate(all="ignore"):
        solved = with_values(case, solve_unrecorded(case, program))
        value, limit, best = _best_value(solved, output, program[output], name)
        root, explanation = _root(solved, output, program[output]), None
        explanations = () if recorded is None else _EXPLANATIONS
        for text in explanations:
            node = expression(text, s=variable(name))
            acted = root.sample.evaluator.full(node).astype(np.longdouble).item()
            if np.isfinite(acted):
                acted = int(acted) if isinstance(value, int) and acted == int(acted) else float(acted)
                candidate = Candidate(root.sample, substitute(root.tree, {variable(name): constant(acted)}))
                if (
                    candidate.loss.sum() <= best.loss.sum()
                    or not candidate.bad.any()
                    and saved_bits(best, candidate) < MARGIN
                ):
                    value, explanation, best = acted, to_text(node), candidate
                    break
        matched, total = int((~best.bad).sum()), len(best.bad)
    return ActedAs(
        name, recorded, value if 2 * matched > total else None, explanation, limit, matched, total, case.emulated
    )


def within_limits(case: Case, values: dict[str, int | float]) -> dict[str, int | float]:
    """Each value, or the nearest one that the scalar's recorded range allows."""
    allowed = {}
    for name, value in values.items():
        low, high = case.scalars[name].limits or (value, value)
        nearest = min(max(value, low), high)
        allowed[name] = int(nearest) if isinstance(value, int) else float(nearest)
    return allowed


def solve_unrecorded(case: Case, program: Program) -> dict[str, int | float]:
    """A value for each unrecorded scalar that the formula uses."""
    unknown = [name for name, scalar in case.scalars.items() if scalar.value is None and _using(program, name)]
    values: dict[str, int | float] = {}
    for name in unknown:
        whole = all(kind_of(value.dtype) != "float" for value in (*case.tensors.values(), *case.outputs.values()))
        values[name] = 1 if whole or kind_of(case.scalars[name].dtype) != "float" else 1.0
    for output, tree in program.items():
        together = [name for name in unknown if output in _using(program, name) and isinstance(values[name], float)]
        if len(together) > 1:
            values |= _fitted_together(_root(with_values(case, values), output, tree), together)
    for name in unknown * min(len(unknown), 2):
        output = _using(program, name)[0]
        values[name] = _best_value(with_values(case, values), output, program[output], name)[0]
    return values


def _fitted_together(root: Candidate, names: list[str]) -> dict[str, int | float]:
    """Least squares, since several scalars in one formula cannot be solved one at a time."""
    from scipy.optimize import least_squares

    evaluator, positions = root.sample.evaluator, root.sample.positions[:: len(root.exact) // 512 + 1]
    sample = Sample(evaluator, root.sample.observed, positions)

    def residuals(values: np.ndarray) -> np.ndarray:
        tree = substitute(root.tree, {variable(name): constant(float(v)) for name, v in zip(names, values)})
        errors = sample.each(tree, lambda selection, _: evaluator.operand(tree, selection)) - sample.actual.astype(
            np.float64
        )
        return np.nan_to_num(errors.astype(np.float64), nan=0, posinf=0, neginf=0)

    fit = least_squares(residuals, np.ones(len(names)), max_nfev=_SWEEPS, xtol=1e-15, ftol=1e-15, gtol=1e-15)
    return dict(zip(names, fit.x.astype(working_dtype(evaluator)).tolist()))
