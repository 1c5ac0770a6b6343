"""Wrong values that ordinary kernels give on unusual probes, before a fix and after it.

They are named in the result, but they do not count against a fix for a defect of another kind.
"""

from __future__ import annotations

from workbench.case import Case
from workbench.case.dtypes import kind_of
from workbench.check.cases import reproduces
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected, format_program
from workbench.formula.tree import Node, rebuild
from workbench.messages import tr
from workbench.rules.features.outline import arguments_of
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Finding

_EARLY_ROUNDING = {"narrowed scalar", "narrow accumulator", "intermediate precision"}


def other_defect(run: Case, investigated: Case, finding: Finding | None) -> str:
    """What is wrong with this run, if that is all and it is such a defect. Otherwise empty."""
    own = arguments_of(investigated)
    dtypes = {each.dtype for name, each in arguments_of(run).items() if each.dtype != own[name].dtype}
    allowed = _EARLY_ROUNDING - {cause.mechanism for cause in finding.causes} if finding else _EARLY_ROUNDING
    for dtype in dtypes:
        if kind_of(dtype) == "float" and _only_rounds_early(run, dtype.name, allowed):
            return tr("in {dtype} it rounds too early", dtype=dtype.name)
    return ""


def _only_rounds_early(run: Case, dtype: str, allowed: set[str]) -> bool:
    def accumulating_in_dtype(_: Node, node: Node) -> Node:
        accumulates = node.op in FUNCTIONS and "accumulate" in FUNCTIONS[node.op].options
        return node.with_options(accumulate=dtype) if accumulates else node

    # This is tried directly, since a sum often has too few results for a diagnosis to prove anything.
    program = expected(run) or {}
    narrow = {name: rebuild(tree, accumulating_in_dtype) for name, tree in program.items()}
    if "narrow accumulator" in allowed and narrow != program and reproduces(run, format_program(run, narrow)):
        return True
    diagnosis = diagnose(run, allow=sorted(allowed))
    causes = diagnosis.finding.causes if diagnosis.finding else ()
    return diagnosis.verdict == "correct" and any(cause.mechanism in allowed for cause in causes)
