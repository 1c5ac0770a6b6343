"""A failing case as one Python file that needs only NumPy, and ml_dtypes for the types that NumPy lacks."""

from __future__ import annotations

import base64
import json
import pprint
import zlib

import numpy as np

from workbench.case import Case, Layout
from workbench.case.dtypes import widen
from workbench.compare.distance import same_bits
from workbench.formula.emulate import emulate
from workbench.formula.program import formula_of
from workbench.solve.soundness import wrong_elements

_SCRIPT = '''"""A failing case that stands alone.

    python THIS_FILE                    shows the recorded failure
    python THIS_FILE FILE.py:FUNCTION   runs a kernel on it; the exit status is 1 while it still fails

The kernel gets the inputs as keywords. It writes into a parameter `out`, or returns its results.
"""

import base64
import inspect
import json
import runpy
import sys
import zlib

import numpy as np
{imports}
CASE = json.loads(
{case}
)


def load(text, dtype):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).copy()


def view(storage, entry):
    strides = [step * storage.itemsize for step in entry["strides"]]
    return np.lib.stride_tricks.as_strided(storage[entry["offset"] :], entry["shape"], strides)


def grouped(values):
    members = {{member for names in CASE["lists"].values() for member in names}}
    lists = {{name: [values[m] for m in names] for name, names in CASE["lists"].items() if names[0] in values}}
    return {{name: value for name, value in values.items() if name not in members}} | lists


def run(kernel):
    held = {{name: load(entry["data"], entry["dtype"]) for name, entry in CASE["tensors"].items()}}
    inputs = grouped({{name: view(held[name], entry) for name, entry in CASE["tensors"].items()}} | CASE["scalars"])
    storages = {{
        name: held[entry["inplace"]] if entry["inplace"] else load(entry["before"], entry["dtype"])
        for name, entry in CASE["outputs"].items()
    }}
    views = {{name: view(storages[name], entry) for name, entry in CASE["outputs"].items()}}
    if "out" in inspect.signature(kernel).parameters:
        outs = tuple(grouped(views).values())
        kernel(out=outs if len(outs) > 1 else outs[0], **inputs, **CASE["switches"])
    elif (results := kernel(**inputs, **CASE["switches"])) is not None:
        for target, result in zip(views.values(), results if isinstance(results, list | tuple) else [results]):
            target[...] = result
    return storages


def main():
    print(*CASE["about"], sep="\\n")
    storages = None
    if len(sys.argv) > 1:
        file, _, function = sys.argv[1].rpartition(":")
        storages = run(runpy.run_path(file)[function])
    failed = storages is None
    for name, entry in CASE["outputs"].items():
        recorded, right = (load(entry[key], entry["dtype"]) for key in ("recorded", "expected"))
        actual = recorded if storages is None else storages[name]
        a, b, c = (values.astype(np.longdouble) for values in (actual, right, recorded))
        with np.errstate(all="ignore"):
            # Where it was wrong it must now be far nearer; elsewhere, about as near as it was.
            error = np.nan_to_num(abs(c - b), nan=0, posinf=0)
            noise = entry["tolerance"] * np.nan_to_num(abs(b), nan=0, posinf=0).max(initial=0)
            allowed = np.where(load(entry["wrong"], bool), np.where(error > 0, error / 4, noise), error + noise)
            wrong = ~((a == b) | (abs(a - b) <= allowed) | (a != a) & (b != b) | load(entry["unknown"], bool))
        for place in np.flatnonzero(wrong)[:8]:
            print(f"{{name}}: storage element {{place}} is {{actual[place]}}, expected {{right[place]}}")
        failed |= bool(wrong.any())
    print("fails" if failed else "passes")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
'''


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.ascontiguousarray(values).tobytes())).decode()


def _view(layout: Layout) -> dict:
    shape, strides = [int(n) for n in layout.shape], [int(n) for n in layout.strides]
    return {"dtype": layout.dtype.name, "shape": shape, "strides": strides, "offset": int(layout.offset)}


def reproducer(case: Case, about: list[str], switches: dict) -> str:
    """The script's text. Everything that came from the user is inside one string literal."""
    right, outputs = emulate(case), {}
    masks = wrong_elements(case) if case.has_run else {}
    for name, output in case.outputs.items():
        recorded = right[name].data if output.storage is None else output.storage
        wrong = ~same_bits(recorded, right[name].data)
        if name in masks and masks[name].any():
            output.over(wrong)[...] = masks[name]
        floating = widen(recorded).dtype.kind == "f"
        outputs[name] = _view(output) | {
            "inplace": output.inplace,
            "before": _packed(np.zeros_like(recorded) if output.before is None else output.before),
            "recorded": _packed(recorded),
            "expected": _packed(right[name].data),
            "wrong": _packed(wrong),
            "unknown": _packed(np.ma.getmaskarray(right[name])),
            "tolerance": (1e-5 if output.dtype.itemsize >= 4 else 1e-2) * floating,
        }
    entries = {
        "about": [f"{case.name}{' (emulated)' * case.emulated}: {formula_of(case) or case.op}", *about],
        "scalars": {name: scalar.value for name, scalar in case.scalars.items()},
        "switches": switches,
        "lists": case.lists,
        "tensors": {name: _view(tensor) | {"data": _packed(tensor.storage)} for name, tensor in case.tensors.items()},
        "outputs": outputs,
    }
    foreign = any(
        layout.dtype.type.__module__ != "numpy" for layout in (*case.tensors.values(), *case.outputs.values())
    )
    imports = "import ml_dtypes  # gives NumPy its narrow types\n" * foreign
    return _SCRIPT.format(imports=imports, case=pprint.pformat(json.dumps(entries), width=116))
