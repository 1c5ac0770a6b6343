"""Each function is traced on some data. Its formula must then give what NumPy gives on other data."""

import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import workbench as wb
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.parse import expression
from workbench.formula.tree import walk
from workbench.trace.run import attempt_for

TABLE = np.array([0.5, -1.25, 3.0, 7.5, 0.0, 2.0], np.float32)
f16, f32 = np.float16, np.float32


@cache
def inputs(seed):
    random = np.random.default_rng(seed)
    x, y, w, v = (random.normal(size=shape).astype(f32) for shape in ((4, 6), (4, 6), (6, 3), (6,)))
    odd = random.permutation(np.resize(f32([np.nan, np.inf, -np.inf, 0, 0.1, -2]), 24)).reshape(4, 6)
    i, j, k = (random.integers(-4, 4, shape).astype(np.int32) for shape in (3, 3, (4, 6)))
    t = random.normal(size=(2, 3, 4, 5)).astype(f32)
    return dict(x=x, y=y, w=w, v=v, t=t, odd=odd, i=i, j=j, k=k, p=abs(y) / 4 + f32(0.01), s=0.3)


def case_of(function, seed=0):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    given = {name: inputs(seed)[name] for name in names}
    with np.errstate(all="ignore"):
        return wb.Case(None, given, np.array(function(**copy.deepcopy(given))), reference=function)


def traced(function):
    attempt = attempt_for(case_of(function))
    assert attempt.trace, attempt.reason
    return attempt.trace


def compiled(text):
    """Statements, then the result. The parameters are the inputs that the text names."""
    *steps, result = text.split("; ")
    names = [name for name in inputs(0) if name in compile(text, "", "exec").co_names]
    scope = globals() | {"special": scipy.special, "ml_dtypes": ml_dtypes, "asarray": np.asarray, "zeros": np.zeros}
    exec(f"def reference({', '.join(names)}): {'; '.join([*steps, f'return {result}'])}", scope)
    return scope["reference"]


def check(text, opaque=False):
    trace, other = traced(function := compiled(text)), case_of(function, 1)
    tree, wanted = trace.listing.program["y"], other.outputs["y"].array
    assert any(node.op == "opaque" for node in walk(tree)) == opaque
    with np.errstate(all="ignore"):
        found = Evaluator(other.replace(reference=None, trace=trace), "y").full(tree)
    tolerance = 2e-2 if wanted.itemsize == 2 else 2e-5
    np.testing.assert_allclose(found.astype(float), wanted.astype(float), tolerance, tolerance, strict=True)


UNARY = """abs fabs negative positive sign sqrt cbrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin
    cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh floor ceil trunc rint round around deg2rad rad2deg
    sinc signbit logical_not sort argsort cumsum cumprod diff tril triu trace ravel copy flip flipud rot90
    transpose diagonal ascontiguousarray asfortranarray real zeros_like ones_like atleast_3d linalg.norm"""
BINARY = """add subtract multiply divide floor_divide mod fmod maximum minimum fmax fmin hypot arctan2 copysign
    logaddexp less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor heaviside
    isclose inner vdot vecdot outer append"""
REDUCING = "sum prod mean max min amax amin any all argmax argmin var std ptp average count_nonzero"
CALLS = [
    *(f"np.{name}(p)" for name in UNARY.split()),
    *(f"np.{name}(x, y)" for name in BINARY.split()),
    *(f"np.{name}(x{more})" for name in REDUCING.split() for more in ("", ", 1, keepdims=True")),
    *(f"x.{name}(axis=0)" for name in ("sum", "mean", "max", "argmin", "var", "cumsum", "argsort")),
    *(f"np.{name}(odd)" for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "nan_to_num")),
    *(f"np.{name}(np.clip(odd, -9, 9), 1)" for name in ("nansum", "nanmax", "nanmin", "nanmean")),
    *(f"np.{name}(k, k[::-1] % 3 + 1)" for name in ("bitwise_and", "bitwise_xor", "left_shift", "right_shift", "lcm")),
    *(f"np.{name}([x, y])" for name in ("array", "stack", "concatenate", "hstack", "vstack", "dstack", "column_stack")),
    *(f"np.{name}.{way}(x)" for name in ("add", "multiply", "maximum") for way in ("reduce", "accumulate")),
    *(f"special.{name}(p)" for name in ("erf", "erfc", "expit", "logit", "gammaln", "digamma", "ndtr", "log_expit")),
    *(f"special.{name}(x, axis=1)" for name in ("softmax", "log_softmax", "logsumexp")),
    *(f"np.pad(x, ((1, 0), (2, 3)), {mode!r})" for mode in ("constant", "edge", "reflect", "wrap")),
    *(f"np.linalg.norm(x, {order}, axis=1)" for order in ("1", "3", "np.inf")),
    *(f"np.{name}(x)[{number}]" for name in ("frexp", "modf") for number in (0, 1)),
    *"""
    -x @ w + 2 ** p[:, :3] - 1 / p[:, 3:] // 2
    (~(x > 0) | (y < s)) ^ (k != 1)
    odd > 0.1
    odd <= f32(0.1)
    divmod(k, 3)[1]
    np.dot(x, v) + x.dot(w)[:, 0]
    np.einsum('...ij,...kj', t, t)
    np.einsum('ij,jk->ki', x, w)
    np.einsum('ij->ji', x)
    np.tensordot(t, x, (2, 0))
    np.where(np.tri(4, 6, 1, dtype=bool), x, -np.inf)
    np.eye(4, 6) * x + np.arange(1, 13, 2) + np.arange(0.5, 6) + np.linspace(0, 1, 6) + np.full(6, s)
    np.select([x > 1, x > 0], [y, 2 * y], s)
    np.clip(x, None, s) + x.clip(min=y) + np.round(x, 1)
    np.max(x, axis=1, initial=1.0)
    np.sum(x * 3, dtype=np.int32)
    np.average(x, 1, p)
    np.tile(v, (2, 2)) + np.repeat(v, 2) + np.roll(v, 1).repeat(2)
    a, b = np.split(x, 2, axis=-1); a * b
    np.moveaxis(t, 0, 2).reshape(4, -1).T.flatten()
    np.lib.stride_tricks.sliding_window_view(x, 3, 1).max(-1)
    np.take(x, i, 1) + np.take_along_axis(x, np.argsort(y)[:, :3], 1)
    np.put_along_axis(x, np.argsort(y)[:, :2], s, 1); x
    np.bincount(k[0] + 4, v, minlength=8)
    x[i] + x[[0, 2, 1]]
    x[i, j] + x[np.arange(3), j] + x[1, j]
    t[:, 1:, i, j]
    t[1, :, i]
    t[i % 2, ..., j[:, None]]
    t[None, ..., i, 1:]
    x[np.argmax(v) % 4] * x[0, 1] + x.flat[3]
    TABLE[k]
    x[i] = y[:3]; x
    x[i, j] += 1; x
    t[:, 0, i] = s; t
    np.add.at(x, (i, j), v[:3]); x
    x[y > 0] = s; x
    places = np.where(y > 0); x[places] = y[places] + 1; x
    np.unpackbits(k.astype(np.uint8), -1) + np.unpackbits(k.astype(np.uint8), 1, bitorder='little')
    np.pad(np.diag(v), 1, constant_values=(2, 2)) * x.max().squeeze()
    big = y > 0; x[big] = np.exp(y[big]) * x[big]; x[~big] *= 2; x
    rare = y > y.max() * (y[0, 0] / abs(y[0, 0])); x[rare] = y[rare]; x
    out = np.empty((4, 8), f32); out[:, :6] = x; out[:, 6:] = s; out[1] += out[0]; out
    out = zeros(6, np.int8); out[::2] = x[0, :3] * 9; out[1] = k[0, 0]; out
    alias = asarray(x); alias *= 2; np.exp(y, out=y, where=x > 0); np.sum(y, 0, out=v); x + v
    total = x[0, 0]; first = total; total += 1; x * total + first
    x.sort(); y.fill(s); np.copyto(y[0], v); x + y
    (x.astype(f16) * y.astype(f16)).astype(f16)
    x.astype(ml_dtypes.float8_e4m3fn).astype(f32) + (x * 99).astype(np.int16).astype(np.int8)
    (x.view(np.uint32) & 0xFFFF0000).view(f32)
    k.astype(np.int8) * 100
    x * (1 - float(v[0])) / math.sqrt(p.max().item()) + f32(v[1]) + np.array([v[2].item(), s]).sum()
    x * np.sqrt(s) if isinstance(x, np.ndarray) and isinstance(x[0, 0], np.float32) else y
    copy.deepcopy(x) + sum(row for row in y)
    """.strip().split("\n    "),
]


@pytest.mark.parametrize("text", CALLS)
def test_a_call_has_a_formula_that_holds_on_other_data(text):
    check(text)


@pytest.mark.parametrize(
    "text",
    [
        "np.median(x * 2, axis=1) + 1",
        "np.linalg.svd(x).S",
        "np.fill_diagonal(x, s); x + y",
        "special.i0(x.astype(np.float64))",
        "x.reshape(6, 4, order='F')",
        "np.apply_along_axis(lambda row: row - row[0], 1, x)",
    ],
)
def test_an_unknown_function_is_one_opaque_step(text):
    check(text, opaque=True)


@pytest.mark.filterwarnings("ignore:__array_wrap__")  # torch's, in np.exp(tensor)
@pytest.mark.parametrize(
    "text",
    [
        "u = torch.from_numpy(x); u.mul_(2); x + torch.tensor(y, dtype=torch.float64).exp().numpy()",
        "u = torch.as_tensor(x) * v[0]; np.tanh(u.numpy()) + np.asarray(u) + np.exp(u).sum().item()",
        "u = torch.from_numpy(x.astype(ml_dtypes.bfloat16).view('i2')).view(torch.bfloat16); u.half().numpy()",
        "u = torch.tensor(x, requires_grad=True); (u * u).sum().backward(); u.grad.numpy()",
    ],
)
def test_values_pass_between_numpy_and_torch(text):
    pytest.importorskip("torch")
    check(f"import torch; {text}")


@pytest.mark.parametrize(
    "text, formula",
    [
        ("h = x.astype(np.float64); (h / np.sqrt((h**2).mean(-1, keepdims=True) + s)).astype(f32)",
         "x / sqrt(mean(x ** 2, -1, keepdims=True) + s)"),
        ("out = np.zeros_like(x); m = x > 0; out[m] = np.log(x[m]); out", "where(x > 0, log(x), 0.0)"),
        ("np.asarray(x, order='C')[i] @ w * f32(0.1)", "x[i] @ w * 0.1"),
        ("np.rint(x / s).clip(-128, 127).astype(np.int8)", "int8(clip(rint(x / s), -128, 127))"),
    ],
)  # fmt: skip
def test_a_tree_reads_as_it_was_written(text, formula):
    assert traced(compiled(text)).listing.program["y"] is expression(formula)


def test_names_lines_and_roundings_are_kept():
    def reference(x, y):
        product = (x * y).astype(f16)
        return product.astype(f32) + 1

    listing, product = traced(reference).listing, expression("x * y")
    assert listing.program["y"] is expression("x * y + 1") and listing.rounded == {product: "float16"}
    assert listing.names[product] == "product" and "product = " in listing.lines[product][0].text


@pytest.mark.parametrize(
    "text",
    [
        "x * np.vectorize(math.tanh)(y)",
        "x + np.frombuffer(y.tobytes(), f32).reshape(4, 6)",
        "x * x.dtype.type(y[0, 0])",
        "x * x.dtype.type(y.max().item())",
        "x + sum(map(y[0, 0].__mul__, range(2000)))",
        "x + int(y.max() * 100)",
        "x * [1 if value > 0 else 2 for value in y.ravel()][0]",
        "plain = np.random.default_rng(0).random((4, 6)); plain[:] = y; x * plain",
        "plain = np.random.default_rng(0).random((4, 6)); np.exp(y, out=plain); x * plain",
        "x * np.random.default_rng(0).random(6)[np.argsort(v)]",
        "np.apply_along_axis(lambda row: row * v.max(), 1, x) + v",
        "x + ThreadPoolExecutor(1).submit(np.exp, y).result()",
    ],
)
def test_what_cannot_be_followed_is_refused_and_never_becomes_a_constant(text):
    assert attempt_for(case := case_of(compiled(text))).trace is None
    assert wb.diagnose(case).verdict == "correct"


def test_results_may_have_another_shape_and_be_named_by_list_members():
    x = inputs(0)["x"]
    outputs = {"y": [2 * x, 3 * x], "z": -x}
    case = wb.Case(None, {"x": x}, outputs, reference=lambda x: {"y_0": 2 * x.ravel(), "y_1": 3 * x, "z": -x})
    assert wb.diagnose(case).verdict == "correct" and wb.emulate(case)["y_0"].tolist() == (2 * x).ravel().tolist()


def test_a_module_that_is_imported_during_a_trace_keeps_no_stand_in(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("from numpy import zeros")
    monkeypatch.syspath_prepend(tmp_path)
    traced(lambda x: x if type(x) is np.ndarray else x + __import__("imported_late").zeros(1, f32))
    assert __import__("imported_late").zeros is np.zeros


def test_other_threads_and_later_calls_get_numpy_itself():
    seen = []

    def reference(x):
        thread = threading.Thread(target=lambda: seen.append((type(np.zeros(2)), np.float32)))
        thread.start()
        thread.join()
        if type(x) is not np.ndarray:
            raise RuntimeError("only while it is traced")
        return x

    assert "only while" in attempt_for(case_of(reference)).reason
    assert all(kind is np.ndarray and scalar is f32 for kind, scalar in seen) and len(seen) == 3
    assert type(np) is type(math) is type(copy) and ThreadPoolExecutor


def test_a_wrong_output_is_searched_beside_a_table_that_the_reference_holds():
    case = wb.Case(None, {"x": inputs(0)["x"]}, inputs(1)["x"], reference=lambda x: x * TABLE)
    assert wb.diagnose(case, budget=0.5).verdict == "unexplained"
