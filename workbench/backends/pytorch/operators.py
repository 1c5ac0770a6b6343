"""A case's operator under its PyTorch name, by any of its routes: in place or not, foreach or tensor by tensor."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from workbench.backends.base import Refusal, Switches
from workbench.backends.forms import Form, forms, names_operator_of
from workbench.backends.pytorch.formula import torch_dtype
from workbench.case import Case
from workbench.formula import catalogue
from workbench.formula.catalogue.arguments import match_outputs
from workbench.messages import tr

# Booleans that are often dumped as 0 or 1.
_FLAGS = ("keepdim", "descending", "stable", "largest", "sorted", "ceil_mode", "count_include_pad")
# How many arguments these must be given, though the catalogue has defaults for some.
_NO_DEFAULTS = {"convolution": 9, "native_layer_norm": 5, "batch_norm": 3}


class NoOut(Exception):
    """The operator cannot write this result into a given tensor."""


def _function(name: str, first: Any = functional) -> Callable[..., Any] | None:
    homes: tuple = (torch.Tensor, torch) if name.endswith("_") else (first, functional, torch, torch.Tensor)
    if name.startswith("linalg_"):
        homes, name = (torch.linalg,), name.removeprefix("linalg_")
    found = (getattr(home, name, None) for home in (*homes, torch.ops.aten, torch.ops.npu))
    return next((function for function in found if callable(function) and not isinstance(function, type)), None)


def _home(entry: catalogue.Entry) -> Any:
    """Where a name has two argument orders, the catalogue's first parameter says whose this one is."""
    first = (entry.name, entry.parameters[0].name)
    return {("where", "input"): torch.Tensor, ("embedding", "weight"): torch}.get(first, functional)


@dataclass
class TorchOperator:
    """`name` is the plain operator's, such as "mul" for `_foreach_mul_`."""

    case: Case
    name: str
    positional: list[str]  # the case's names for the arguments
    keywords: dict[str, str]
    foreach: bool
    in_place: bool
    form: Form | None = None
    called: str = ""  # the function that the last run used

    @staticmethod
    def of(case: Case) -> TorchOperator | None:
        """None where the case is better run from its formula."""
        in_place = any(output.inplace for output in case.outputs.values())
        if form := next((form for form in forms(case, "torch") if _function(_plain(form.entry.name))), None):
            entry = form.entry
            given = form.arguments
            parameters = [p for p in entry.parameters if p.name in given and p.name not in ("inplace", "dtype")]
            positional = [given[p.name] for p in parameters if p.required]
            keywords = {p.name: given[p.name] for p in parameters if not p.required}
            if form.named or positional[0] not in case.scalars:
                in_place = entry.inplace or in_place and _function(_plain(entry.name) + "_") is not None
                return TorchOperator(form.case, _plain(entry.name), positional, keywords, entry.foreach, in_place, form)
        name = (case.op or "").rpartition("::")[2].removeprefix("torch.").removeprefix("aten.")
        foreign = catalogue.entries(name) and not names_operator_of(case, "torch")
        # A case file must not reach torch.load or aten::from_file: only registered operators, and no strings.
        registered = any(hasattr(getattr(home, name, None), "overloads") for home in (torch.ops.aten, torch.ops.npu))
        if foreign or not registered or any(isinstance(scalar.value, str) for scalar in case.scalars.values()):
            return None
        schemas = getattr(torch.ops.aten if hasattr(torch.ops.aten, name) else torch.ops.npu, name)._schemas.values()
        known = {argument.name for schema in schemas for argument in schema.arguments}
        keywords = {key: key for key in case.scalars if key in known}
        positional = [key for key in case.grouped(case.inputs) if key not in keywords]
        return TorchOperator(case, _plain(name), positional, keywords, name.startswith("_foreach_"), name.endswith("_"))

    def spelled(self, foreach: bool, in_place: bool) -> str:
        name = f"_foreach_{self.name}" if foreach else self.name
        return f"{name}_" if in_place and not self.name.startswith("__") else name

    def switches(self) -> Switches:
        """The routes that exist for this call, its own first."""
        members = self.case.lists.get(self.positional[0], self.positional[:1]) if self.positional else ()
        firsts = [self.case.tensors.get(name) for name in members]
        outputs = self.case.outputs.values()
        if len(firsts) != len(outputs) or not all(firsts) or self.name.startswith("__"):
            return {}
        alike = all(x and (x.shape, x.dtype) == (y.shape, y.dtype) for x, y in zip(firsts, outputs))
        found = {}
        if alike and _function(self.spelled(self.foreach, not self.in_place)):
            found["in_place"] = (self.in_place, not self.in_place)
        if self.foreach and _function(self.spelled(False, self.in_place)):
            found["foreach"] = (True, False)
        return found

    def run(self, inputs: dict[str, Any], outputs: dict[str, Any], settings: Mapping[str, Any], out: bool) -> Any:
        """The results, in the order of the outputs. With `out`, the operator is asked to write the output itself."""
        offered = self.switches()
        route = {"foreach": self.foreach, "in_place": self.in_place}
        for key, own in route.items():
            route[key] = own if settings[key] is None else settings[key]
            if route[key] != own and key not in offered:
                message = tr(
                    "{function} has no route with {key}={value} here",
                    function=self.spelled(self.foreach, self.in_place),
                    key=key,
                    value=route[key],
                )
                raise Refusal(message)
        self.called = self.spelled(route["foreach"], route["in_place"])
        function = _function(self.called, _home(self.form.entry) if self.form else functional)
        if function is None:
            raise Refusal(tr("PyTorch {version} has no {function}", version=torch.__version__, function=self.called))
        given = self.case.grouped(inputs)
        targets = list(outputs.values())
        positional = [given[name] for name in self.positional]
        keywords = {key: given[name] for key, name in self.keywords.items() if given[name] is not None}
        keywords |= self._implied() | {key: bool(keywords[key]) for key in keywords if key in _FLAGS}
        if self.form and self.name in _NO_DEFAULTS:
            rest = self.form.entry.parameters[len(positional) : _NO_DEFAULTS[self.name]]
            positional += [keywords.pop(parameter.name, parameter.default) for parameter in rest]
        if route["in_place"]:
            # The first argument is overwritten, so where the case keeps it, the output stands in for it.
            firsts = positional[0] if isinstance(positional[0], list) else [positional[0]]
            if not any(output.inplace for output in self.case.outputs.values()):
                firsts = [target.copy_(first) for target, first in zip(targets, firsts, strict=True)]
            positional[0] = firsts if self.foreach else firsts[0]
        if self.foreach:
            results = self._on_lists(function, positional, keywords, route["foreach"])
        elif out and not route["in_place"] and not any(output.inplace for output in self.case.outputs.values()):
            results = _into(function, positional, keywords, targets)
        else:
            results = function(*positional, **keywords)
        return firsts if route["in_place"] else self._chosen(results)

    def _implied(self) -> dict[str, Any]:
        """Arguments that a case states only through its output."""
        names = {p.name for p in self.form.entry.parameters} - set(self.keywords) if self.form else set()
        output = next(iter(self.case.outputs.values()))
        first = next(iter(self.case.tensors.values()), None)
        if "dtype" in names and first and (first.dtype != output.dtype or self.name in ("to", "type")):
            return {"dtype": torch_dtype(output.dtype)}
        return {}

    def _on_lists(self, function: Callable[..., Any], positional: list, keywords: dict, together: bool) -> Any:
        positional = [[value] if torch.is_tensor(value) and value.ndim else value for value in positional]
        if together:
            alpha = {key: value for key, value in keywords.items() if key == "alpha"}  # the one keyword that they share
            return function(*positional, *(keywords[key] for key in keywords if key not in alpha), **alpha)

        def member(value: Any, k: int) -> Any:
            return value[k] if isinstance(value, list | tuple) else value

        return [
            function(*(member(value, k) for value in positional), **{n: member(v, k) for n, v in keywords.items()})
            for k in range(len(positional[0]))
        ]

    def _chosen(self, results: Any) -> list:
        """A case may hold only some of an operator's results, or hold them in another order."""
        results = list(results) if isinstance(results, list | tuple) else [results]
        if self.form is None or len(results) == 1 or self.case.lists.keys() & self.case.grouped(self.case.outputs):
            return results
        wanted = match_outputs(self.form.entry, self.case)
        return [results[self.form.entry.results.index(wanted[name])] for name in self.case.outputs]


def _plain(name: str) -> str:
    return name if name.startswith("__") else name.removeprefix("_foreach_").removesuffix("_")


def _into(function: Callable[..., Any], positional: list, keywords: dict, targets: list) -> Any:
    """With `out=`, the operator's own kernel meets the output's strides, rather than a copy after it."""
    if len(targets) > 1:
        return function(*positional, **keywords)
    shape = targets[0].shape
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*positional, **keywords, out=targets[0])
    except (TypeError, RuntimeError) as error:
        raise NoOut from error
    if result is NotImplemented or targets[0].shape != shape:
        raise NoOut
    return result
