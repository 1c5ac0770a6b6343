"""cuBLAS, cuDNN and each fused attention are correct on a real GPU, and their lossy settings are named."""

import pytest

import workbench as wb
from workbench.case import Tensor

torch = pytest.importorskip("torch")
functional = torch.nn.functional
FLOATS = ["float64", "float32", "float16", "bfloat16"]
ATTENTIONS = [
    *((kind, dtype) for kind in ("FLASH_ATTENTION", "CUDNN_ATTENTION") for dtype in FLOATS[2:]),
    *((kind, dtype) for kind in ("EFFICIENT_ATTENTION", "MATH") for dtype in FLOATS[1:]),
]


def randn(dtype, *shape):
    return torch.randn(shape, device="cuda", dtype=getattr(torch, dtype))


def attention(q, k, v, causal):
    scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
    if causal:
        keep = torch.ones(scores.shape[-2:], dtype=torch.bool, device="cuda").tril()
        scores = scores.masked_fill(~keep, -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def fused_attention(kind, q, k, v, causal):
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, kind)):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def assert_damage_fails(actual, reference, inputs):
    damaged = actual.clone()
    damaged.view(-1)[actual.float().abs().argmax()] *= 0.9
    with pytest.raises(AssertionError):
        wb.assert_correct(damaged, reference, inputs, budget=0.1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(256, 4096, 256), (4, 14336, 512), (333, 777, 555)])
def test_cublas(dtype, shape):
    inputs = {"a": randn(dtype, *shape[:2]), "b": randn(dtype, *shape[1:])}
    wb.assert_correct(inputs["a"] @ inputs["b"], "a @ b", inputs)
    assert_damage_fails(inputs["a"] @ inputs["b"], "a @ b", inputs)


def test_cublas_in_int8():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda") for shape in ((64, 4096), (128, 4096)))
    wb.assert_correct(torch._int_mm(a, b.T), "a @ b", {"a": a, "b": b.T})


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_cublas_in_float8(dtype):
    a, b = (randn("float32", *shape).to(torch.float8_e4m3fn) for shape in ((64, 4096), (128, 4096)))
    s, t = torch.tensor(0.37, device="cuda"), torch.tensor(1.9, device="cuda")
    actual = torch._scaled_mm(a, b.T, s, t, out_dtype=getattr(torch, dtype))
    wb.assert_correct(actual, "a @ b * s * t", {"a": a, "b": b.T, "s": s, "t": t})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_cudnn(dtype, layout):
    def reference(x, w):
        return functional.conv2d(x.double(), w.double(), padding=1)

    inputs = {
        "x": randn(dtype, 4, 64, 28, 28).to(memory_format=getattr(torch, layout)),
        "w": randn(dtype, 64, 64, 3, 3),
    }
    actual = functional.conv2d(inputs["x"], inputs["w"], padding=1)
    wb.assert_correct(actual, reference, inputs)
    assert_damage_fails(actual.contiguous(), reference, inputs)


@pytest.mark.parametrize(("kind", "dtype"), ATTENTIONS)
@pytest.mark.parametrize(("rows", "keys", "causal"), [(320, 320, True), (100, 777, False), (1, 8192, False)])
def test_attention(kind, dtype, rows, keys, causal):
    inputs = {name: randn(dtype, 1, 2, n, 64) for name, n in zip("qkv", (rows, keys, keys))} | {"causal": causal}
    actual = fused_attention(kind, **inputs)
    assert "traced" in str(wb.assert_correct(actual, attention, inputs))
    assert_damage_fails(actual.contiguous(), attention, inputs)


@pytest.mark.parametrize(("kind", "dtype"), ATTENTIONS)
def test_the_gradients_of_attention(kind, dtype):
    def gradients(forward, q, k, v, dy):
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        return torch.autograd.grad(forward(*leaves, True), leaves, dy)

    inputs = {name: randn(dtype, 1, 2, 192, 64) for name in ("q", "k", "v", "dy")}
    actual = gradients(lambda *operands: fused_attention(kind, *operands), **inputs)
    wb.assert_correct(actual, lambda q, k, v, dy: gradients(attention, q, k, v, dy), inputs)


def test_tf32_is_found_and_its_switch_is_named():
    inputs = {"a": randn("float32", 128, 512), "b": randn("float32", 512, 128)}
    case = wb.Case(None, inputs, wb.Output.blank("float32", (128, 128)), op="torch.mm")
    with wb.backend("torch:cuda") as device:
        assert wb.diagnose(device.run(case).case).verdict == "correct"
        lossy = device.run(case, tf32=True).case
        assert "tf32" in wb.diagnose(lossy).finding.formula
        assert wb.diagnose(lossy, allow="tf32").verdict == "correct"
        assert "tf32" in wb.investigate(lossy, device, switches={"tf32": True}, runs=80).summary


def test_a_module_on_the_device_is_a_reference():
    module, x = torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.GELU()).cuda(), randn("float32", 32, 64)
    with torch.no_grad():
        assert "traced" in str(wb.assert_correct(module(x), module, {"input": x}))
        with pytest.raises(AssertionError, match="defect"):
            wb.assert_correct(functional.gelu(module[0](x), approximate="tanh"), module, {"input": x})


def test_a_hunt_runs_where_its_example_is():
    def kernel(x):
        return (x[:, :4096] if x.is_cuda else x).sum(-1)

    found = wb.hunt(kernel, "sum(x, axis=-1)", {"x": randn("float32", 16, 300)})
    assert found.outcome == "reproduced" and "4096" in found.summary.replace(",", "")


def test_views_keep_their_strides_on_the_device():
    x = randn("float32", 8, 50)[1:, 3::2]
    case = wb.Case("x * 2", {"x": x}, wb.Output.blank("float32", x.shape))
    with wb.backend("torch:cuda") as device:
        run = device.run(case)
    assert (run.case.outputs["y"].array == Tensor.of(x * 2).array).all() and run.seconds > 0
