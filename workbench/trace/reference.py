"""Call a user's function with the kind of array that it was written for, and name its results."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any, Literal

import numpy as np

from workbench.case import Case, Shape, Tensor
from workbench.case.dtypes import bits_of
from workbench.errors import InputError
from workbench.messages import listed, tr
from workbench.python_file import parameters_of
from workbench.trace.places import is_array

_LARGE = 1 << 16  # elements

Library = Literal["numpy", "torch", "moved torch"]  # the last is for code that names an accelerator


def copy_for(library: Library, values: np.ndarray) -> Any:
    """A dense copy, so that the function cannot change the case."""
    copy = np.array(values, order="C")
    if library == "numpy":
        return copy
    import torch

    return torch.from_numpy(bits_of(copy)).view(getattr(torch, copy.dtype.name)).detach()


def libraries_for(function: Callable[..., Any], case: Case) -> Iterator[Library]:
    """The kinds of array to try, the likeliest first. torch is never imported for a function that does not do so."""
    mentioned = _packages_in(function) & {"numpy", "torch"}
    from_torch = any(_is_from_torch(tensor.storage) for tensor in case.tensors.values())
    if "torch" in sys.modules and (mentioned == {"torch"} or not mentioned and from_torch):
        yield from ("torch", "numpy")
        return
    yield "numpy"
    if "torch" in sys.modules:
        yield "torch"


@contextlib.contextmanager
def setting_for(library: Library, case: Case) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if library != "numpy":
            from workbench.trace.pytorch.on_the_cpu import FastProducts, OnTheCpu

            if library == "moved torch":
                stack.enter_context(OnTheCpu(copies=True))
            if any(tensor.dtype.itemsize <= 2 and tensor.size > _LARGE for tensor in case.tensors.values()):
                stack.enter_context(FastProducts())
        yield


def _is_from_torch(array: Any) -> bool:
    return _is_from_torch(array.base) if isinstance(array, np.ndarray) else is_array(array)


def _packages_in(function: Any, depth: int = 3) -> set[str]:
    """The packages that a function's annotations and code name, with those of the functions that it calls."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _packages_in(function.func, depth)
    if hasattr(type(function), "named_buffers"):
        return {"torch"}
    code = getattr(function, "__code__", None)
    home = str(getattr(function, "__module__", None) or type(function).__module__).partition(".")[0]
    if not isinstance(code, CodeType) or not depth or home in ("numpy", "torch"):
        return {home}
    annotations = str(function.__annotations__)
    if "Tensor" in annotations:
        return {"torch"}
    closure = inspect.getclosurevars(function).nonlocals
    found = {"numpy"} if "ndarray" in annotations else set()
    for name in (*_names_in(code), *closure):
        value = closure.get(name, function.__globals__.get(name, sys.modules.get(name)))
        if isinstance(value, ModuleType):
            found.add(value.__name__.partition(".")[0])
        elif callable(value) or is_array(value):
            found |= _packages_in(value, depth - 1)
    return found


def _names_in(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names_in(part)]
    return [*code.co_names, *inner]


def results_of(case: Case, values: Mapping[str, Any]) -> tuple[Library, dict[str, np.ndarray]]:
    """Run the reference on NumPy arrays and plain values, by input name. Also gives the kind of array it took."""
    library, given, returned = returned_by(case, values)
    return library, arrays_of(case, returned, given)


def arrays_of(case: Case, returned: Any, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: Tensor.of(value).array for name, value in named_results(case, returned, given).items()}


def returned_by(case: Case, values: Mapping[str, Any]) -> tuple[Library, dict[str, Any], Any]:
    """The kind of array that the reference took, its arguments, and its result as it is."""
    assert case.reference is not None
    errors = []
    libraries = list(libraries_for(case.reference, case))
    if "torch" in libraries:
        libraries.append("moved torch")
    for library in libraries:
        try:
            given = {name: copy_for(library, x) if name in case.tensors else x for name, x in values.items()}
            with np.errstate(all="ignore"), setting_for(library, case):
                return library, given, called(case, given)
        except (Exception, SystemExit) as error:
            errors.append(error)
    message = tr("the reference function raised {error!r}; check it on this case's inputs", error=errors[0])
    raise InputError(message) from errors[0]


def called(case: Case, given: Mapping[str, Any]) -> Any:
    """Inputs go by name. Tensors whose names the function lacks fill its other parameters in order."""
    function: Any = case.reference
    parameters, named = parameters_of(getattr(function, "forward", function)), case.grouped(given)
    kinds = {parameter.kind for parameter in parameters.values()}
    keywords = {name for name, parameter in parameters.items() if parameter.kind != parameter.POSITIONAL_ONLY}
    spare = [name for name in named if name not in keywords and name not in case.scalars]
    if not spare or inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        return function(**named)
    positional = []
    for name, parameter in parameters.items():
        if spare and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            if name not in named and parameter.default is not parameter.empty:
                return function(**case.grouped(given))  # a misspelt name must not become an optional argument
            positional.append(named.pop(name if name in named else spare[0]))
            spare = [other for other in spare if other in named]
    return function(*positional, *[named.pop(name) for name in spare], **named)


def named_results(case: Case, returned: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """By output name. An input that the function changes in place need not be returned."""
    overwritten = {name: given[output.inplace] for name, output in case.outputs.items() if output.inplace}
    groups = case.grouped({name: name for name in case.outputs})
    if isinstance(returned, Mapping) and returned.keys() & {*groups, *case.outputs}:
        results = dict(returned) | {
            name: x for key in returned.keys() & groups for name, x in zip(_leaves(groups[key]), _leaves(returned[key]))
        }
    else:
        values = _leaves(returned)
        if len(case.outputs) == 1 < len(values) and not any(map(is_array, values)):
            values = [np.array(returned)]
        fresh = [name for name in case.outputs if name not in overwritten]
        results = dict(zip(fresh if len(values) < len(case.outputs) else case.outputs, values))
    results = overwritten | results
    if missing := [name for name in case.outputs if name not in results]:
        raise InputError(tr("the reference function gives no result for {names}; return one", names=listed(missing)))
    return {name: results[name] for name in case.outputs}


def spare_results(case: Case, returned: Any) -> int:
    """How many arrays the function returns beyond the case's outputs."""
    return max(sum(map(is_array, _leaves(returned))) - len(case.outputs), 0)


def fits_shape(shape: Shape, wanted: Shape) -> bool:
    """A function may join some axes of the output, or split them. It may not exchange their lengths."""
    own, other = ({1, *itertools.accumulate(lengths, operator.mul)} for lengths in (shape, wanted))
    return math.prod(shape) == math.prod(wanted) and (0 in own or own <= other or other <= own)


def _leaves(value: Any) -> list:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for member in value for leaf in _leaves(member)]
    return [] if value is None else [value]
