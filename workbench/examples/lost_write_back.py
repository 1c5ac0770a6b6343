"""Eight in-place foreach operators drop their results when the in-place argument is not contiguous. Emulated."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench import demo
from workbench.backends import Emulator, Fault
from workbench.case import Case, Output
from workbench.case.dtypes import DTYPES
from workbench.experiments import layout_matrix
from workbench.experiments.chain import Link
from workbench.messages import clauses, tr

if TYPE_CHECKING:
    import pandas as pd

_FLOATS = ("float32", "float16", "bfloat16")
_SCALARS = {"alpha": 2, "scalar": 3}
# Each operator's formula, and whether it takes int32.
OPERATORS = {
    "ForeachACosInplace": ("arccos(x)", False),
    "ForeachLogInplace": ("log(x)", False),
    "ForeachAddListInplace": ("x + alpha * other", True),
    "ForeachSubListInplace": ("x - alpha * other", True),
    "ForeachMulListInplace": ("x * other", True),
    "ForeachDivListInplace": ("x / other", False),
    "ForeachMulScalarInplace": ("x * scalar", True),
    "ForeachSubScalarInplace": ("x - scalar", True),
}


def case() -> Case:
    """Log on every other element of `[1, S, 2, S, 4, S, 8, S]`, where S is a sentinel."""
    return demo.lost_write_back().replace(op="ForeachLogInplace")


def device() -> Emulator:
    """The argument is copied to a temporary, which is never copied back."""
    lost = Fault("unwritten", when=lambda case, switches: not all(out.contiguous for out in case.outputs.values()))
    return Emulator(lost, name="aclnn")


def fixed_device() -> Emulator:
    return Emulator(name=tr("aclnn with the fix"))


def routes() -> dict[str, Emulator]:
    """PyTorch sends a list that is not contiguous down a fallback, so it never meets the fault."""
    return {"PyTorch": Emulator(name="PyTorch")}


def siblings() -> dict[str, Case]:
    """The other operators, each on one float32 tensor."""
    x, other = np.random.default_rng(0).uniform(0.1, 0.6, (2, 4)).astype(np.float32)
    found = {}
    for op, (formula, _) in OPERATORS.items():
        inputs = {name: value for name, value in {"x": x, "other": other, **_SCALARS}.items() if name in formula}
        found[op] = Case(formula, inputs, Output.blank("float32", x.shape), inplace="x", op=op, name=op)
    del found[str(case().op)]
    return found


def cases() -> Iterator[Case]:
    """Every operator in every dtype, on lists of two tensors whose values lie in its domain."""
    random = np.random.default_rng(0)
    for op, (formula, takes_integers) in OPERATORS.items():
        dtypes = (*_FLOATS, "int32") if takes_integers else _FLOATS
        for dtype in dtypes:
            low, high = (2, 50) if dtype == "int32" else (0.1, 0.6)
            lists = {name: list(random.uniform(low, high, (2, 3, 4)).astype(DTYPES[dtype])) for name in ("x", "other")}
            used = {name: value for name, value in (lists | _SCALARS).items() if name in formula}
            outputs = {"y": [Output.blank(dtype, (3, 4))] * 2}
            own: dict[str, Any] = {n: [t.copy() for t in v] if isinstance(v, list) else v for n, v in used.items()}
            yield Case(formula, own, outputs, inplace="x", op=op, name=op, emulated=True)


def matrix(backend: Any) -> pd.DataFrame:
    """The outcome for each operator and dtype (rows) in each layout scenario (columns)."""
    import pandas as pd

    rows = {
        (case.op, case.outputs["y_0"].dtype.name): layout_matrix(case, backend).set_index("change").outcome
        for case in cases()
    }
    return pd.DataFrame(rows).T.rename_axis(index=["operator", "dtype"], columns=None).fillna("")


def matrix_link(outcomes: pd.DataFrame) -> Link:
    """The table of `matrix`, as one line of the attribution chain."""
    counts = [
        tr("{name}: {failed} of {runs} fail", name=name, failed=sum(column == "fails"), runs=sum(column != ""))
        for name, column in outcomes.items()
    ]
    experiment = tr("each operator in each dtype")
    failed = (outcomes == "fails").any(axis=None)
    return Link("layout matrix", experiment, clauses(*counts), "implicated" if failed else "ruled out")
