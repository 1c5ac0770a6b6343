"""Whether a kernel that returns an in-place output was also meant to write it.

`return x * s` leaves the writing to its caller. `return x.contiguous().mul_(s)` does not, and on a view its result is
lost. Only a call on dense tensors tells the two apart.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench.backends.base import Run
from workbench.backends.memory import RETURNED
from workbench.case import Case, Output, Tensor
from workbench.compare.distance import same_bits
from workbench.messages import later, tr

_NOT_WRITTEN = later("the kernel returned its result without writing it into {name}, so no write-back was tested")


def with_its_own_writes(run: Run, rerun: Callable[[Case], Run]) -> Run:
    """For a kernel that works in place on dense tensors, the outputs as it left them, whatever it returned."""
    if not run.before_storing:
        return run
    dense = dense_twin(run.case)
    own = _written_in_place(rerun(dense)) if dense else set()
    outputs = dict(run.case.outputs)
    caveats = list(run.caveats)
    for name, storage in run.before_storing.items():
        if name in own:
            outputs[name] = replace(outputs[name], storage=storage)
        else:
            caveats.append(tr(_NOT_WRITTEN, name=outputs[name].inplace))
    return replace(run, case=run.case.replace(outputs=outputs), caveats=tuple(caveats))


def dense_twin(case: Case) -> Case | None:
    """The same call on dense tensors. None if it would show nothing new, or if only returned results count."""
    in_place = any(output.inplace for output in case.outputs.values())
    dense = all(tensor.contiguous and not tensor.offset for tensor in case.tensors.values())
    if dense or not in_place or RETURNED in case.provenance:
        return None
    tensors = {name: Tensor.of(tensor.array.copy()) for name, tensor in case.tensors.items()}
    outputs = {name: replace(Output.blank(y.dtype, y.shape), inplace=y.inplace) for name, y in case.outputs.items()}
    return case.replace(inputs=case.inputs | tensors, outputs=outputs)


def _written_in_place(run: Run) -> set[str]:
    if run.status != "ok":
        return set()
    changed = {
        name for name, y in run.case.outputs.items() if not same_bits(np.asarray(y.storage), np.asarray(y.before)).all()
    }
    return changed - run.before_storing.keys()
