"""Trace a case's reference, once for each set of inputs, and check the trace against the function itself."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Case, Scalar, Tensor
from workbench.case.dtypes import kind_of, widen
from workbench.errors import InputError
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import call, walk
from workbench.messages import tr
from workbench.trace.agreement import Disagreement, agrees, gives, inspects_a_rounding
from workbench.trace.frames import variables
from workbench.trace.numpy.tracer import Tracer
from workbench.trace.numpy.watch import followed, watching
from workbench.trace.record import Trace, Untraceable
from workbench.trace.recorder import Recorder
from workbench.trace.reference import (
    Library,
    arrays_of,
    called,
    copy_for,
    fits_shape,
    named_results,
    returned_by,
    setting_for,
    spare_results,
)
from workbench.trace.saved import restored

_MOSTLY = 0.75


class Attempt(NamedTuple):
    trace: Trace | None
    reason: str = ""  # why there is none
    runs: bool = True  # the function itself gave a result
    spare_results: int = 0  # that no output of the case corresponds to


# Each is kept while the case's first tensor lives, and holds its reference so that the reference's id stays its own.
_attempts: weakref.WeakKeyDictionary[Any, dict[tuple, tuple[Attempt, Any]]] = weakref.WeakKeyDictionary()


def attempt_for(case: Case) -> Attempt:
    """For a case that has a reference function, or a saved trace of one."""
    if case.reference is None and isinstance(case.trace, Trace):
        return Attempt(case.trace)
    source = case.trace if case.reference is None else case.reference
    inputs = [(name, weakref.ref(x) if isinstance(x, Tensor) else repr(x)) for name, x in case.inputs.items()]
    outputs = [(name, output.inplace, output.shape) for name, output in case.outputs.items()]
    key = (id(source), *inputs, *outputs, "scalars" in case.lost)
    known = _attempts.setdefault(next(iter(case.tensors.values()), case), {})
    if key not in known:
        known[key] = (Attempt(restored(case)) if case.reference is None else _attempt(case), source)
    return known[key][0]


def _attempt(case: Case) -> Attempt:
    if "scalars" in case.lost and any(scalar.value is None for scalar in case.scalars.values()):
        return Attempt(None, tr("the dump did not record its scalars"), runs=False)
    try:
        values = {name: x.array if isinstance(x, Tensor) else x.value for name, x in case.inputs.items()}
        library, given, returned = returned_by(case, values)
        wanted = arrays_of(case, returned, given)
    except InputError as error:
        return Attempt(None, str(error), runs=False)
    return _traced(case, library, wanted)._replace(spare_results=spare_results(case, returned))


def _traced(case: Case, library: Library, wanted: dict[str, np.ndarray]) -> Attempt:
    try:
        return Attempt(_in_output_shapes(case, _checked_trace(case, library, wanted), wanted))
    except Untraceable as error:
        return Attempt(None, error.args[0])
    except Exception as error:  # the function ran before, so this is no fault of the user's
        return Attempt(None, tr("recording it raised {error!r}", error=error))


def _in_output_shapes(case: Case, trace: Trace, results: dict[str, np.ndarray]) -> Trace:
    """A function may give the right elements in another shape, such as a flat one."""
    for name, output in case.outputs.items():
        lengths = tuple(n for n in output.shape if n != 1)
        if fits_shape(results[name].shape, output.shape) and results[name].squeeze().shape != lengths:
            trace.listing.program[name] = call("reshape", trace.listing.program[name], shape=output.shape)
    return trace


def _checked_trace(case: Case, library: Library, wanted: dict[str, np.ndarray]) -> Trace:
    trace, results = _recorded(case, library, careful=False)
    if not all(agrees(Tensor.of(results[name]).array, values) for name, values in wanted.items()):
        raise Disagreement(tr("it gives other results each time that it runs"))
    if trace.looked and not any(node.get("name") in case.tensors for node in walk(*trace.listing.program.values())):
        raise Untraceable(tr("it works out its result in Python, from the values of the tensors"))
    if library == "numpy" and trace.took_floats and not _holds_for_other_floats(case, trace):
        raise Untraceable(tr("it takes values out of a tensor, and computes with them elsewhere"))
    recorded = case.replace(reference=None, trace=trace)
    with contextlib.suppress(InputError):
        if all(gives(recorded, tree, wanted[name]) for name, tree in trace.listing.program.items()):
            return trace
    # Rounding may have turned a tie the other way, which only a check of each step can tell from a mistake.
    trace = _recorded(case, library, careful=True)[0]
    recorded, trees = case.replace(reference=None, trace=trace), trace.listing.program
    if inspects_a_rounding(recorded, trace.listing):
        raise Untraceable(tr("its result comes from the rounding of its steps"))
    many_ties = trace.listing.rounded or any(node.op in ("argsort", "opaque") for node in walk(*trees.values()))
    if not many_ties and not all(gives(recorded, trees[name], wanted[name], _MOSTLY) for name in trees):
        raise Untraceable(tr("its result comes from the rounding of its steps"))  # as in x + 2**23 - 2**23
    return trace


def _holds_for_other_floats(case: Case, trace: Trace) -> bool:
    """A Python float can lose its tree unseen. It then shows as a constant that changes with the inputs."""
    scaled = {
        name: convert(widen(tensor.array) * 0.75, tensor.dtype)
        for name, tensor in case.tensors.items()
        if kind_of(tensor.dtype) == "float"
    }
    other = _recorded(case.with_inputs(**scaled), "numpy", careful=False)[0]
    return other.listing.program == trace.listing.program and all(
        agrees(other.held[name].array, tensor.array) for name, tensor in trace.held.items()
    )


def _recorded(case: Case, library: Library, careful: bool) -> tuple[Trace, dict[str, Any]]:
    recorder = Recorder([*case.inputs, *case.lists], outputs=case.outputs, outside=sys._getframe(), careful=careful)
    recorder.scopes.append({"self": case.reference})
    given = {name: _given(recorder, library, name, value) for name, value in case.inputs.items()}
    tracer = Tracer(recorder, case.tensors)
    with np.errstate(all="ignore"), setting_for(library, case), _recording_torch(recorder), tracer.active(), watching():
        arguments = {name: tracer.stand_in(x) if name in case.tensors else x for name, x in given.items()}
        returned = called(case.replace(reference=followed(case.reference)), arguments)
    results = dict(variables(named_results(case, returned, given)))
    return recorder.trace(results), results


def _given(recorder: Recorder, library: Library, name: str, value: Tensor | Scalar) -> Any:
    if isinstance(value, Scalar):
        return recorder.number(name, value)
    array = copy_for(library, value.array)
    recorder.input(name, array, value)
    return array


def _recording_torch(recorder: Recorder) -> contextlib.AbstractContextManager:
    """The function has run once, so it has imported torch if it needs it."""
    if "torch" not in sys.modules:
        return contextlib.nullcontext()
    from workbench.trace.pytorch.modes import recording

    return recording(recorder)
