"""PyTorch's two hooks: one sees each ATen operation, and one sees the Python call that leads to it."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from workbench.case import Tensor
from workbench.case.dtypes import dtype_named
from workbench.errors import InputError
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node
from workbench.messages import tr
from workbench.trace.agreement import Disagreement
from workbench.trace.numbers import Number, plain
from workbench.trace.numpy.array import for_torch, mapped, this_thread
from workbench.trace.pytorch.formulas import FORMULAS, WHOLE
from workbench.trace.pytorch.rewrites import COMPLEX_REWRITES, REWRITES, Written
from workbench.trace.record import Untraceable
from workbench.trace.recorder import Recorder
from workbench.trace.reference import copy_for

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_OWN = ("workbench.trace.places", "workbench.trace.recorder", "workbench.case")  # they inspect tensors while recording
_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Record every PyTorch operation in the block. What cannot be recorded still runs, and sets `recorder.refusal`."""
    operations = _Operations(recorder)
    with _Calls(operations), operations:
        yield


def _is_composite(op: Any) -> bool:
    """Whether PyTorch itself builds the operation from others."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)


def _tensors(values: Any) -> list[torch.Tensor]:
    return [_real(value) for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _real(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor is recorded as pairs of real numbers."""
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor) if tensor.is_complex() else tensor


class _Operations(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.in_parts: list[Any] = []  # the operations that are being taken apart
        self.numbers: list[Any] = []  # those in the Python call that is running, since ATen gets only their values

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes seconds

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A failure to record must not change what the user's code does."""
        try:
            yield
        except Untraceable as error:
            self.recorder.refuse(error.args[0])
        except Exception as error:
            self.recorder.refuse(tr("recording it raised {error!r}", error=error))

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, op._schema.name.partition("::")[2]
        if self.recorder.refusal or name in ("lift_fresh", "set_"):
            return op(*args, **kwargs)
        if op.namespace == "prims" or _is_composite(op) and name not in WHOLE:
            return self._in_parts(op, args, kwargs)
        if op.is_view or name in _UNMARKED_VIEWS or torch.Tag.inplace_view in op.tags and name != "resize_":
            result = op(*args, **kwargs)
            with self.guarded():
                for view in _tensors(result):
                    self.recorder.viewed(view)
            return result
        call = _Call(self, op, args, kwargs)
        with self.guarded():
            call.translate()
        result = op(*args, **kwargs)
        if self.recorder.careful and "empty" in name:
            result.zero_()  # as its formula says
        if not self.recorder.refusal:
            with self.guarded():
                call.bind(result)
        return result

    def _in_parts(self, op: Any, args: tuple, kwargs: dict) -> Any:
        with self:
            return op.impl_aten(*args, **kwargs) if op.namespace == "prims" else op._op_dk(_COMPOSITE, *args, **kwargs)


class _Call:
    """One operation. Its operands are read before it runs, since it may overwrite them."""

    def __init__(self, mode: _Operations, op: Any, args: tuple, kwargs: dict) -> None:
        self.mode, self.recorder, self.op, self.args, self.kwargs = mode, mode.recorder, op, args, kwargs
        self.name = re.sub(r"(?<!_)_$", "", op._schema.name.partition("::")[2])
        self.given = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
        self.written = [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
        if self.name == "native_batch_norm" and self.given["training"]:  # its schema does not say so
            self.written += ["running_mean", "running_var"]
        self._outs = _outs_of(op)
        # Whole numbers that are not operands, such as axes, stay plain.
        numeric = [x.name for x in op._schema.arguments if re.search("Tensor|number|float", str(x.type))]
        self.named = {key: tree_map(self._named, x) if key in numeric else x for key, x in self.given.items()}
        self.nodes: list[Node | None] = []
        self.operands: list[Node] = []
        self.random = torch.Tag.nondeterministic_seeded in op.tags and self.name not in FORMULAS

    def translate(self) -> None:
        operands = _tensors([value for key, value in self.given.items() if key not in self._outs])
        if self.random or torch.Tag.data_dependent_output in self.op.tags:
            for operand in operands if not self.written and not self.name.endswith("_like") else ():
                self.recorder.looked(operand)
            return
        real = not any(isinstance(x, complex) or torch.is_tensor(x) and x.is_complex() for x in tree_leaves(self.given))
        self.operands = [self.recorder.verified(operand) for operand in operands]
        self.nodes = (self._by_formula() if real else None) or self._by_parts(real) or []

    def _by_formula(self) -> list[Node | None] | None:
        if (entry := FORMULAS.get(self.name)) is None:
            return None
        values = {argument.name: argument.default_value for argument in self.op._schema.arguments} | self.named
        try:
            texts = entry(arguments := SimpleNamespace(**values)) if callable(entry) else entry
            if texts is None:
                return None
            values = vars(arguments) if callable(entry) else values
            texts = [texts] if isinstance(texts, str) else texts
            return [self._formula(text, values) if text else None for text in texts]
        except (
            InputError,
            IndexError,
            AttributeError,
            ZeroDivisionError,
        ):  # a rare form, such as an axis of a tensor that has none
            return None

    def _formula(self, text: str, values: dict[str, Any]) -> Node:
        used = {word: values[word] for word in re.findall(r"\w+", text) if word in values}
        if "self" in used and values.get("dtype") is not None:
            used["self"] = self.recorder.cast(used["self"], dtype_named(values["dtype"]))
        used |= {word: x[0] for word, x in used.items() if isinstance(x, list) and [int] == list(map(type, x))}
        node = self.recorder.formula(text, **used)
        self.recorder.type(node)
        return node

    def _named(self, value: Any) -> Any:
        """The traced number that a value came from, if no other in the call is equal to it."""
        alike = [x for x in self.mode.numbers if type(plain(x)) is type(value) and x == value]
        return alike[0] if len({getattr(x, "node", None) for x in alike}) == 1 else value

    def _by_parts(self, real: bool) -> list[Node | None] | None:
        """Record simpler operations that give the same results."""
        kwargs = {key: self.named[key] for key in self.kwargs if key not in self._outs}
        if self.op._schema.is_mutable and (self._outs or self.written == ["self"]):
            parts = getattr(torch.ops.aten, self.name, None)
        elif self.name.startswith("_foreach_"):
            parts = functools.partial(REWRITES["_foreach"], self.name.removeprefix("_foreach_"))
        elif _is_composite(self.op):
            parts = functools.partial(self.op._op_dk, _COMPOSITE)
        elif not real:
            parts = COMPLEX_REWRITES.get(self.name)
        else:
            parts = None if self.written else REWRITES.get(self.name, decomposition_table.get(self.op))
        if parts is None or self.op in self.mode.in_parts:  # some decompositions end in their own operation
            return None
        numbers = self.mode.numbers
        self.mode.in_parts.append(self.op)
        try:
            # Python's hook would send the call of a composite back to this operation.
            with contextlib.nullcontext() if _is_composite(self.op) else _Calls(self.mode), self.mode:
                results = parts(*list(self.named.values())[: len(self.args)], **kwargs)
        except Exception:  # a decomposition need not take every argument that its operation does
            return None
        finally:
            self.mode.numbers = numbers
            self.mode.in_parts.pop()
        if isinstance(results, Written):
            return [self.recorder.formula(results.formula, **results.operands)]
        return [x if x is None else self.recorder.node_of(x) for x in _results(results, {}, [])]

    def bind(self, returned: Any) -> None:
        results = _results(returned, self.given, self.written)
        if self.random:
            for result in _tensors(results):
                self.recorder.forget(result)
            return
        if torch.Tag.dynamic_output_shape in self.op.tags and not self.nodes:
            for operand in _tensors(self.given):
                self.recorder.looked(operand)
        for number, result in enumerate(results):
            if result is None:
                continue
            if number < len(self.nodes) and (node := self.nodes[number]) is not None:
                with contextlib.suppress(Disagreement, InputError):
                    self.recorder.bind(result, node)
                    continue
            outline = tree_map_only(torch.Tensor, lambda x: torch.empty_like(x, device="meta"), self.given)
            run = functools.partial(_rerun, self.op, tree_map(plain, outline), self.written, number)
            self.recorder.bind(result, self.recorder.opaque(self.name.strip("_"), run, self.operands, result))


def _outs_of(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments if argument.is_out]


def _results(returned: Any, given: dict[str, Any], written: list[str]) -> list[Any]:
    """The new tensors, then those that were overwritten. None keeps the place of anything else."""
    changed = tree_leaves([given.get(name) for name in written])
    fresh = [] if returned is None else [x for x in tree_leaves(returned) if all(x is not other for other in changed)]
    return [_real(x) if torch.is_tensor(x) else None for x in (*fresh, *changed)]


def _rerun(op: Any, outline: dict[str, Any], written: list[str], number: int, *operands: Any) -> Any:
    """One result of an operation on other values. It runs in 32 bits at least, as a formula's steps do."""
    left = iter(operands)

    def tensor(is_out: bool, like: torch.Tensor) -> torch.Tensor:
        dtype = torch.float32 if like.dtype in (torch.float16, torch.bfloat16) else like.dtype
        if is_out:
            return torch.empty(like.shape, dtype=dtype)
        values = copy_for("torch", convert(next(left), dtype_named(dtype.to_real())))
        return (torch.view_as_complex(values) if like.is_complex() else values).expand(like.shape)

    given = {
        key: tree_map_only(torch.Tensor, functools.partial(tensor, key in _outs_of(op)), value)
        for key, value in outline.items()
    }
    positional = [given.pop(x.name) for x in op._schema.arguments if x.name in given and not x.kwarg_only]
    returned = op(*positional, **given)
    return Tensor.of(_results(returned, dict(zip(outline, positional)) | given, written)[number]).array


def _setting_for(name: str, arguments: list) -> Any:
    """The setting in which a call shows its most readable steps."""
    if name == "lstm":  # the fused kernel would be one opaque step
        return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    needs_gradient = torch.is_grad_enabled() and any(torch.is_tensor(x) and x.requires_grad for x in arguments)
    if name in WHOLE and not needs_gradient:  # autograd would take it apart
        return torch._C._AutoDispatchBelowAutograd()
    return contextlib.nullcontext()


class _Calls(TorchFunctionMode):
    def __init__(self, operations: _Operations) -> None:
        super().__init__()
        self.operations, self.recorder = operations, operations.recorder

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "").strip("_")
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_OWN):
            return function(*args, **kwargs)
        args, kwargs = mapped(for_torch, (args, kwargs))
        leaves = tree_leaves((args, kwargs))
        self.operations.numbers = [x for x in leaves if isinstance(x, int | float)]
        with _setting_for(name, leaves):
            result = function(*args, **kwargs)
        self.operations.numbers = []
        if not self.recorder.refusal and args:
            with self.operations.guarded():
                return self._followed(name, args, result)
        return result

    def _followed(self, name: str, args: tuple, result: Any) -> Any:
        """Values that pass between tensors and Python without an ATen operation."""
        if name in ("item", "tolist"):
            return self.recorder.as_numbers(_real(args[0]), result)
        if name == "numpy" and this_thread.tracer and not args[0].is_complex():
            return this_thread.tracer.stand_in(result)
        if name in ("numpy", "array") and self.recorder.looked(_real(args[0])):
            raise Untraceable(tr("it takes values out of a tensor, and computes with them elsewhere"))
        data = args[-1] if name in ("tensor", "as_tensor", "new_tensor") else None
        if not torch.is_tensor(data) and any(isinstance(x, Number | torch.Tensor) for x in tree_leaves(data)):
            self.recorder.bind(result, self.recorder.formula("array(data)", data=data))
        return result
