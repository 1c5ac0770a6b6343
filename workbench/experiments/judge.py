"""Whether one probe failed, and whether a pass means anything."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from workbench.backends import Run
from workbench.case import Case, Output
from workbench.case.dtypes import kind_of, widen
from workbench.check.cases import is_sound, sums_may_overflow, wrong_elements
from workbench.compare.distance import same_bits, ulps
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import emulate, run_emulated
from workbench.formula.program import bind, expected
from workbench.formula.tree import walk
from workbench.messages import later, listed, tr
from workbench.solve.diagnosis import Diagnosis

FAILS, PASSES, CANNOT_FAIL, NOT_TESTED = later("fails"), later("passes"), later("cannot fail"), later("not tested")
_ABOUT_PLACES = {
    "view", "store", "remap", "pad", "position", "size", "subscript", "reshape", "transpose", "take", "roll", "flip",
    "unwritten", "before", "garbage",
}  # fmt: skip
Storages = dict[str, np.ma.MaskedArray]


class RunJudgement(NamedTuple):
    outcome: str  # one of the four above, or a run's status: "refused", "crashed" or "timed out"
    differing: int = 0  # output elements that are not the correctly rounded result
    note: str = ""
    weak: bool = False  # a pass whose results could hide many defects


class KnownDefect(NamedTuple):
    """The defect that was diagnosed in the dump. With it, a failure as small as rounding error can be recognised."""

    formula: str
    subtle: bool  # the dump itself is within rounding noise
    about_values: bool  # it means the same at every shape and layout
    overflows: bool = False  # the dump itself fails only where its sums overflow

    @staticmethod
    def of(diagnosis: Diagnosis | None) -> KnownDefect | None:
        if diagnosis is None or diagnosis.finding is None or diagnosis.verdict != "defect":
            return None
        case = diagnosis.case
        formula = diagnosis.finding.formula
        nodes = walk(*bind(case, formula).values())
        own = {node.op for node in walk(*(expected(case) or {}).values())}
        placed = any(node.op in _ABOUT_PLACES - own or node.get("times") or node.get("restart") for node in nodes)
        return KnownDefect(formula, is_sound(case), not placed, _only_sums_overflow(case))


def flat(case: Case, storages: Storages | None = None) -> np.ndarray:
    """The views of all the outputs in one row: the case's own results, or what these storages hold there."""
    views = (out.array if storages is None else out.over(storages[name].data) for name, out in case.outputs.items())
    return np.concatenate([widen(view).ravel() for view in views])


def flat_wrong(case: Case) -> np.ndarray:
    """The elements of that row whose errors are not rounding noise."""
    return np.concatenate([mask.ravel() for mask in wrong_elements(case).values()])


def damage(run: Run) -> list[str]:
    """The writes outside the outputs' storages, which only the backend sees."""
    return [*(tr("the input {name} was changed", name=name) for name in run.changed_inputs), *run.overruns]


def judge(run: Run, suspected: KnownDefect | None = None) -> RunJudgement:
    if run.status != "ok":
        return RunJudgement(NOT_TESTED if run.pending else run.status, note=run.message)
    case = run.case
    try:
        right = emulate(case, exactly=False)
        inside, beyond = differences(case, right)
        wrong = (inside or beyond) and (not is_sound(case) or _follows(case, right, suspected))
        counts_anyway = beyond or damage(run) or suspected and suspected.overflows
        if wrong and not counts_anyway and _only_sums_overflow(case):
            return RunJudgement(NOT_TESTED, note=tr("its terms are so large that a correct kernel's sums may overflow"))
    except InputError as error:
        return RunJudgement(NOT_TESTED, note=str(error))
    if wrong or damage(run):
        return RunJudgement(FAILS, inside, listed(damage(run) + _symptoms(case, inside, beyond), later("; ")))
    return _pass(case, right, inside)


def _only_sums_overflow(case: Case) -> bool:
    finite = np.isfinite(flat(case).astype(np.float64))
    return not finite.all() and sums_may_overflow(case) and not finite[flat_wrong(case)].any()


def differences(case: Case, right: Storages) -> tuple[int, int]:
    """How many known elements differ in their bits: inside the outputs' views, and outside them."""
    inside = every = 0
    for name, output in case.outputs.items():
        differs = ~same_bits(np.asarray(output.storage), right[name].data) & ~np.ma.getmaskarray(right[name])
        inside += int(output.over(differs).sum())
        every += int(differs.sum())
    return inside, every - inside


def _symptoms(case: Case, inside: int, beyond: int) -> list[str]:
    untouched = [
        output.before is not None and same_bits(np.asarray(output.storage), output.before).all()
        for output in case.outputs.values()
    ]
    notes: list[str] = [tr("nothing was written, inside the view or outside it")] if inside and all(untouched) else []
    if beyond > 0:
        notes.append(tr("elements outside the view were written ({beyond:,} changed)", beyond=beyond))
    return notes


def _pass(case: Case, right: Storages, differing: int) -> RunJudgement:
    results = [(output, output.over(right[name].data)) for name, output in case.outputs.items()]
    if all(out.before is not None and same_bits(values, out.over(out.before)).all() for out, values in results):
        return RunJudgement(CANNOT_FAIL, note=tr("the right result was already in the output"))
    values = flat(case, right)
    if not np.isfinite(values).any() and not any(np.isnan(widen(t.array)).any() for t in case.tensors.values()):
        note = tr("no result is finite: the inputs lie outside the operator's domain")
        return RunJudgement(CANNOT_FAIL, note=note, weak=True)
    uninformative = np.isfinite(values).mean() < 0.5 or values.size > 3 and (values == values[0]).all()
    return RunJudgement(PASSES, differing, weak=bool(uninformative))


@np.errstate(all="ignore")
def _distance(case: Case, storages: Storages) -> np.ndarray:
    return np.nan_to_num(np.abs(flat(case).astype(np.float64) - flat(case, storages)), posinf=0)


def _follows(case: Case, right: Storages, suspected: KnownDefect | None) -> bool:
    """Whether the results are far nearer to the defect's than to the right ones, on too many elements for luck."""
    # Where a gross defect is not triggered, its formula is merely one correct way to round.
    if suspected is None or not suspected.subtle or not (off := _distance(case, right)).any():
        return False
    if np.count_nonzero(off) <= 3 and not any(_past_rounding(o, right[name]) for name, o in case.outputs.items()):
        return False
    try:
        return bool(8 * _distance(case, emulate(case, suspected.formula, exactly=False)).sum() < off.sum())
    except InputError:
        return False


def _past_rounding(output: Output, right: np.ma.MaskedArray) -> bool:
    return kind_of(output.dtype) != "float" or ulps(output.array.ravel(), output.over(right.data).ravel()).max() > 1024


def shows(case: Case, suspected: KnownDefect) -> bool:
    """Whether a kernel with that defect would fail on this case."""
    try:
        return judge(Run("ok", run_emulated(case, suspected.formula, exactly=False)), suspected).outcome == FAILS
    except InputError:
        return True
