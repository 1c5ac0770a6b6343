"""ONNX Runtime, on a graph made from the case's operator or formula. It takes dense tensors only."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnx import AttributeProto, defs, helper

from workbench.backends.base import Backend, Refusal, Run, Switches
from workbench.backends.forms import Form, forms
from workbench.backends.memory import Memory, check_shape, holds, number
from workbench.backends.onnx.graph import Graph, element_type
from workbench.case import Case, Scalar
from workbench.case.dtypes import bits_of
from workbench.errors import InputError
from workbench.formula.catalogue.arguments import match_outputs
from workbench.formula.primitives.convert import convert
from workbench.messages import listed, tr

OPSET = 21
_LEVELS = {"all": "ENABLE_ALL", "extended": "ENABLE_EXTENDED", "basic": "ENABLE_BASIC", "none": "DISABLE_ALL"}
# Both providers lose precision by default. The first value of each option keeps it.
_PROVIDER_OPTIONS: dict[str, Switches] = {
    "cann": {"precision_mode": ("must_keep_origin_dtype", "allow_fp32_to_fp16", "force_fp16")},
    "cuda": {"use_tf32": (0, 1)},
}
_ATTRIBUTES: dict[int, Any] = {
    AttributeProto.FLOAT: float,
    AttributeProto.FLOATS: lambda value: [float(n) for n in np.atleast_1d(value)],
    AttributeProto.INTS: lambda value: np.atleast_1d(value).tolist(),
}


class OnnxRuntime(Backend):
    """`provider` is an execution provider, in full or as "cpu", "cuda" or "cann"."""

    keeps_layout = False

    def __init__(self, provider: str = "cpu") -> None:
        available = {
            name.lower().removesuffix("executionprovider"): name for name in onnxruntime.get_available_providers()
        }
        short = provider.lower().removesuffix("executionprovider")
        if short not in available:
            message = tr(
                "ONNX Runtime has no provider {provider!r} here; use one of {names}",
                provider=provider,
                names=listed(available),
            )
            raise InputError(message)
        self.name = f"onnx:{short}"
        self.provider = available[short]
        self.switches = {"optimization": tuple(_LEVELS), **_PROVIDER_OPTIONS.get(short, {})}

    def run(self, case: Case, **switches: Any) -> Run:
        settings = self.settings(switches)
        try:
            form = next(forms(case, "onnx"), None)
            if form is not None:
                try:
                    return self._run(case, form, settings)
                except Exception:
                    if form.named:  # an equivalent operator may lack a dtype that the formula can be widened from
                        raise
            return self._run(case, None, settings)
        except Exception as error:
            return Refusal.of(case, error)

    def _run(self, case: Case, form: Form | None, settings: Mapping[str, Any]) -> Run:
        graph = Graph()
        memory = Memory(case)
        opset = int(case.provenance.get("opset", OPSET)) if form and form.named else OPSET
        results = _operator(graph, form, opset) if form else graph.results(case)
        results = {name: graph.node("Identity", value) for name, value in results.items()}
        session = _session(_model(graph, case, list(results.values()), opset), self.provider, **settings)
        dense = {own: np.array(case.tensors[name].array, order="C") for name, own in graph.inputs.items()}
        feeds = {name: _value(array) for name, array in dense.items()}
        start = time.perf_counter()
        values = session.run_with_ort_values(list(results.values()), feeds)
        seconds = time.perf_counter() - start
        for name, value in zip(results, values):
            array = _array(value)
            shape = case.outputs[name].shape
            values = array if form else np.broadcast_to(array, shape)
            check_shape(name, values.shape, shape)  # another shape means that the graph is not the case's
            memory.store(name, values)
        called = ", ".join(node.op_type for node in graph.nodes[: -len(results)])
        origin = {"library": f"ONNX Runtime {onnxruntime.__version__}", "device": session.get_providers()[0]}
        log = tr("ran {operators} on contiguous copies", operators=called) + "\n"
        return memory.finished(self, seconds, log, call=called, **origin)


def _operator(graph: Graph, form: Form, opset: int) -> dict[str, str]:
    """One node. The operator's schema says which of its parameters are attributes in this opset."""
    entry = form.entry
    case = form.case
    schema = defs.get_schema(entry.name, opset)
    first = next(iter(case.tensors.values())).dtype
    inputs: list[str] = []
    attributes = {}
    for parameter in entry.parameters:
        name = form.arguments.get(parameter.name, "")
        value = case.inputs.get(name)
        if parameter.name in schema.attributes:
            plain = number(value) if isinstance(value, Scalar) else value and value.array.tolist()
            if plain is not None:
                typed = _ATTRIBUTES.get(schema.attributes[parameter.name].type.value)
                attributes[parameter.name] = typed(plain) if typed else plain
        elif isinstance(value, Scalar) and value.value is not None:
            inputs.append(graph.constant(_operand(name, value, first, schema, len(inputs))))
        else:
            inputs += [
                graph.input(member) if member in case.tensors else "" for member in case.lists.get(name, (name,))
            ]
    while inputs and not inputs[-1]:
        inputs.pop()
    if entry.name == "Cast":
        attributes["to"] = element_type(next(iter(case.outputs.values())).dtype)
    if case.grouped(case.outputs).keys() & case.lists.keys():
        places = {name: place for place, name in enumerate(case.outputs)}
    else:
        places = {name: entry.results.index(result) for name, result in match_outputs(entry, case).items()}
    values = graph.several(entry.name, inputs, max(max(places.values()) + 1, schema.min_output), attributes)
    return {name: values[place] for name, place in places.items()}


def _operand(name: str, scalar: Scalar, dtype: np.dtype, schema: Any, place: int) -> np.ndarray:
    """A number as a constant input: in the data's dtype where the schema ties the two together."""
    value = number(scalar)
    formal = schema.inputs[min(place, len(schema.inputs) - 1)]
    if formal.type_str != schema.inputs[0].type_str:
        return np.array(value, scalar.dtype, ndmin=int(formal.type_str == "tensor(int64)" and formal.name != "k"))
    if dtype != np.float32 and not holds(dtype, value):
        message = tr(
            "the operator takes {name} as {dtype}, which cannot hold {value}", name=name, dtype=dtype.name, value=value
        )
        raise Refusal(message)
    return convert(value, dtype)


def _model(graph: Graph, case: Case, results: list[str], opset: int) -> bytes:
    inputs = [
        helper.make_tensor_value_info(own, element_type(case.tensors[name].dtype), case.tensors[name].shape)
        for name, own in graph.inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    body = helper.make_graph(graph.nodes, "case", inputs, outputs, graph.constants)
    model = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", opset)])
    return bytes(model.SerializeToString())


@functools.lru_cache(maxsize=8)
def _session(model: bytes, provider: str, optimization: str, **own: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{_LEVELS[optimization]}")
    if provider != "CPUExecutionProvider":  # a node that ran on the CPU would clear a kernel that never ran
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return onnxruntime.InferenceSession(model, options, providers=[(provider, own)], enable_fallback=False)


def _value(array: np.ndarray) -> Any:
    """As raw bits with a stated type, since the bindings do not know bfloat16 or the 8-bit floats."""
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits_of(array), element_type(array.dtype))


def _array(value: Any) -> np.ndarray:
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    shape = value.shape()
    size = value.tensor_size_in_bytes()
    return np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", dtype).reshape(shape)
