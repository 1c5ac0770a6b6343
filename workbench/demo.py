"""Two defects published in the CANN operator libraries' trackers, as cases. The original dumps were not published."""

from __future__ import annotations

import numpy as np

from workbench.case import Case, Output
from workbench.formula.evaluation.emulate import emulate, run_emulated

SCALAR = 1605116159
SENTINEL = -777
NARROWED_KERNEL = "x * int32(float32(s), saturate=True)"
FLOAT64_GOLDEN = "int32(float64(x * s))"
# Each input, with what an Ascend 950 gave for it.
_MEASURED = {-1273774738: -1554829824, -2147483648: 0, 2147483647: -1605116160, 1: 1605116160}


def narrowed_scalar(seed: int = 0) -> Case:
    """ForeachMulScalarList on a stepped slice, emulated. The kernel and the test's golden are wrong, differently."""
    storage = np.full((64, 4084), SENTINEL, np.int32)
    x = storage[:, ::4]
    x[...] = np.random.default_rng(seed).integers(-(2**31), 2**31, x.shape)
    x[0, : len(_MEASURED)] = list(_MEASURED)
    inputs = {"x": x, "s": SCALAR}
    output = Output.blank("int32", x.shape)
    golden = np.ma.getdata(emulate(Case(FLOAT64_GOLDEN, inputs, output))["y"]).reshape(x.shape)
    provenance = {"modelled on": "aclnnForeachMulScalarList on Ascend 950", "seed": str(seed)}
    case = Case("x * s", inputs, output, golden=golden, name="foreach_mul_scalar_list", provenance=provenance)
    return run_emulated(case.replace(standard={"name": "binary_equal"}), NARROWED_KERNEL)


def narrowed_scalar_measured() -> Case:
    """The four values of the same defect that were measured on the device."""
    x, y = np.array(list(_MEASURED), np.int32), np.array(list(_MEASURED.values()), np.int32)
    provenance = {  # not a message: it is saved with the case
        "operator": "aclnnForeachMulScalarList",
        "device": "Ascend 950",
        "source": "values published in a CANN operator library's tracker",
    }
    return Case("x * s", {"x": x, "s": SCALAR}, y, name="foreach_mul_scalar_list_measured", provenance=provenance)


def lost_write_back() -> Case:
    """ForeachLogInplace on every other element, with sentinels between, emulated. The result is never copied back."""
    x = np.array([1, SENTINEL, 2, SENTINEL, 4, SENTINEL, 8, SENTINEL], np.float32)[::2]
    provenance = {"modelled on": "aclnnForeachLogInplace on Ascend 950"}
    case = Case("log(x)", {"x": x}, x, inplace="x", name="foreach_log_inplace", provenance=provenance)
    return run_emulated(case, "unwritten")


def cases() -> list[Case]:
    return [narrowed_scalar(), narrowed_scalar_measured(), lost_write_back()]
