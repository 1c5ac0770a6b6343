"""`assert_correct`: a comparison with no tolerances, whose failure is a diagnosis."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.case import Case
from workbench.errors import InputError
from workbench.messages import tr
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis


def assert_correct(
    actual: Any,
    reference: Callable[..., Any] | str,
    inputs: Mapping[str, Any],
    *,
    allow: str | Iterable[str] = (),
    budget: float = 10.0,
) -> Diagnosis:
    """Raise AssertionError, with the diagnosis as its text and its `diagnosis`, unless the verdict is "correct".

    `actual` is an array, or a tuple, list or dict of them. `reference` is a function or a formula.
    `inputs` are as they were before the kernel ran. The options are `diagnose`'s.
    """
    __tracebackhide__ = True
    if not isinstance(inputs, Mapping) or not (isinstance(reference, str) or callable(reference)):
        raise InputError(tr("give the reference as a function or a formula, and its inputs by name, as in `dict(x=x)`"))
    name = "result" if "y" in inputs else "y"
    if isinstance(actual, tuple | list) and not isinstance(reference, str):
        actual = {f"{name}{number}": each for number, each in enumerate(actual) if each is not None}
    outputs = actual if isinstance(actual, Mapping) else {name: actual}
    formula, function = (reference, None) if isinstance(reference, str) else (None, reference)
    diagnosis = diagnosed(Case(formula, inputs, outputs, reference=function), allow=allow, budget=budget)
    if diagnosis.verdict != "correct":
        error = AssertionError(str(diagnosis))
        vars(error)["diagnosis"] = diagnosis
        raise error
    return diagnosis


def diagnosed(case: Case, **options: Any) -> Diagnosis:
    """Triton's own interpreter spoils narrow floats, so what it gave for them says nothing against the kernel."""
    diagnosis = diagnose(case, progress=False, **options)
    dtypes = {each.dtype.name for each in (*case.tensors.values(), *case.outputs.values())}
    spoiled = any(name.startswith(("bfloat16", "float8")) for name in dtypes)
    interpreter = sys.modules.get("triton.runtime.interpreter")
    # Only its own launches fill this cache.
    if diagnosis.verdict == "correct" or not (spoiled and interpreter and interpreter.InterpretedFunction.rewritten_fn):
        return diagnosis
    why = tr("Triton's interpreter truncates bfloat16 and float8; run the kernel inside `wb.triton_interpreter()`")
    return Diagnosis(case, "undecided", why, diagnosis.expected, diagnosis.evidence, clues=[diagnosis.summary])
