"""Each call is traced on one set of inputs. Its formula's text then has to give PyTorch's result on another set."""

import numpy as np
import pytest

import workbench as wb
from workbench.formula.evaluation.leaves import attempt_for
from workbench.formula.program import bind, expected, format_program

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor isinf isnan log log10 log1p log2
logical_not neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc clone lgamma frac"""
BINARY = """add sub mul div atan2 eq ne lt le gt ge fmod remainder maximum minimum logical_and logical_or logical_xor
floor_divide copysign xlogy"""
ACTIVATIONS = "elu gelu hardtanh leaky_relu silu mish softplus hardswish logsigmoid glu"
REDUCTIONS = "sum mean amax amin argmax argmin any all prod var std logsumexp max min cumsum cummax sort softmax"

TRACED = [
    *(f"torch.{name}(x)" for name in UNARY.split()),
    *(f"torch.{name}(x, y), torch.{name}(i, v)" for name in BINARY.split()),
    *(f"F.{name}(x), gradient(F.{name}, x)" for name in ACTIVATIONS.split()),
    *(f"torch.{name}(x, 0), torch.{name}(image, -2)" for name in REDUCTIONS.split()),
    *"""
x.sum(), x.max(), x.any(), x.mean((0, 1), keepdim=True), x.var(unbiased=False), i.sum(1, dtype=torch.int8)
x.log_softmax(1), x.topk(2), x.topk(2, 0, largest=False), x.norm(), x.norm(3, 1), x.hypot(y), x.logaddexp(y)
x.clamp(-0.5, 0.5), x.clamp(max=y), x.abs() ** y, 2**x, 1 - x, x.add(y, alpha=3), x.div(y, rounding_mode="trunc")
i & 5, i | i.flip(0), i ^ 3, ~i, i << 2, i >> 1, i.gcd(i + 2), torch.where(x > 0, x, 2), x.masked_fill(y < 0, 7)
(i.to(torch.int8) * 100) // 3, (i.to(torch.uint8) - 9) >> 1, (i.int() << 30) // 7, (i * 6364136223846793005 + 1) >> 33
(x * 9).to(torch.int8), x.bool(), x.to(torch.float8_e4m3fn).float(), x.view(torch.int32) >> 23, x.view(torch.uint8)
x @ y.T, image @ image.mT, x @ v, torch.addmm(v, x.T, y, beta=2)
torch.bmm(image[0], image[1].mT), F.linear(x, y, v[:4])
torch.einsum("ab,cb->ac", x, y), torch.einsum("...j,kj", x, y), torch.cdist(x, y), torch.outer(v, v)
F.conv2d(image, w, v[:4], 2, 1, groups=2)
F.conv_transpose2d(image, w, None, 2, 1, 1, 2), F.conv1d(image[0, :, :2], w[..., 0])
gradient(lambda a, b, c: F.conv2d(a, b, c, 2, 1, groups=2), image, w, v[:4]), gradient(F.conv_transpose2d, image, w)
F.avg_pool1d(x, 2), F.avg_pool2d(image, 3, 2, 1), F.avg_pool3d(image, 2), F.max_pool2d(image, 2), F.max_pool3d(image, 2)
F.adaptive_avg_pool1d(x, 4), F.adaptive_avg_pool2d(image, (2, 3)), F.adaptive_avg_pool3d(image, (3, 2, 4))
gradient(lambda a: F.avg_pool2d(a, 3, 2, 1, True, False), image), gradient(lambda a: F.adaptive_avg_pool2d(a, 4), image)
F.layer_norm(x, (6,), v, v), F.group_norm(image, 2, v[:4]), F.rms_norm(x, (6,), v), F.instance_norm(image)
gradient(lambda a, b: F.layer_norm(a, (6,), b), x, v), gradient(lambda a, b: F.group_norm(a, 2, b), image, v[:4])
F.batch_norm(x, v, v.abs()), F.batch_norm(x, mean := v.clone(), v.abs(), training=True), mean
aten._native_batch_norm_legit(x, v, v, True, 0.1, 1e-5)
aten._native_batch_norm_legit_no_training(x, v, v, v, v * v, 0.1, 1e-5)[0]
F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], is_causal=True, enable_gqa=True)
gradient(F.scaled_dot_product_attention, image, image.flip(0), image.flip(1))
gradient(lambda a: (a @ a.mT).softmax(-1), image)
F.cross_entropy(x, i[:, 0]), F.embedding(i, x)
gradient(lambda a: F.embedding(i, a), x), aten.native_dropout(x, 0.5, False)
F.interpolate(image, (7, 4), mode="bilinear")
F.interpolate(image, scale_factor=2), F.grid_sample(image, image[..., :2])
F.pad(x, (1, -2), value=3), F.pad(x, (2, 1), "reflect")
F.pad(image, (1,) * 4, "reflect"), F.pad(image, (1,) * 6, "reflect")
F.pad(image, (2,) * 4, "replicate"), F.pad(image, (1,) * 6, "replicate")
F.fold(F.unfold(image, 2, padding=1), (5, 6), 2, padding=1)
x.T.reshape(3, 8), x[1:, None, ::2], x[2].expand(3, 6), x.diagonal(1), x.as_strided((2, 3), (5, 2), 1), x.split([1, 3])
image.permute(3, 0, 2, 1).flatten(1), x[None].squeeze(0), x.unfold(1, 3, 2), aten.alias(x), x.clone().resize_(2, 5)
torch.cat([x, y], 1), torch.stack([x, y]), x.repeat(2, 1, 2)
x.repeat_interleave(2, 0), x.roll(2, 1), x.tril(), x.triu(1)
x.gather(1, i[:3]), x.index_select(1, i[0]), x[i], x[i[0], i[1] - 3], image[:, i[0], :, i[1]], x.take(i)
x.scatter(1, y.argsort(1)[:, :2], y), x.scatter(0, i[:1], 2.0), x.scatter_add(0, i, y), x.scatter_reduce(0, i, y, "sum")
x.index_add(0, i[:, 0], y), x.index_put((i[0], i[1]), v, accumulate=True), x.masked_scatter(y > 0, y)
x.select_scatter(v, 0, 1), x.slice_scatter(y[:, :2], 1, 1, 6, 3), aten.copy(x, v), torch.fill(x, 2), x.clone().zero_()
x + torch.arange(1, 13, 2), x * torch.full((6,), 2.5)
x + torch.full_like(x, 3), x * torch.scalar_tensor(2), x + torch.eye(4, 6)
torch.empty(4, 6).copy_(x), torch.empty_strided((4, 6), (1, 4)).copy_(x), torch.add(x, y, out=torch.empty(0))
torch._foreach_addcdiv([x, v], [y, v], [y, v], 2), torch._foreach_norm([x, v]), x / x.abs().max().item()
torch.view_as_real(torch.view_as_complex(x.view(4, 3, 2)) * torch.polar(y[:, :3], y[:, 3:]))
torch.addmm(v, x.T, y)[None], torch.addmm(v, image.view(-1, 4), y).view(1, 2, 30, 6)
torch.lstm(image[0], [v.new_zeros(1, 5, 1)] * 2, [x, y[:, :1]], False, 1, 0.0, False, False, False)
""".strip().splitlines(),
]
PARTLY_TRACED = [
    "x[i[:, 0] >= 0] * 2, (i >= 0).nonzero()",
    "x.scatter_reduce(0, i, y, 'amax') + 1",
    "torch.fft.irfft(torch.fft.rfft(x + y))",
    "F.pdist(x), aten._embedding_bag(x, i[0], torch.tensor([0, 2]))[0]",
    "gradient(lambda a: F.max_pool2d(a, 2), image)",
]


def gradient(function, *operands):
    operands = [operand.detach().requires_grad_() for operand in operands]
    result = function(*operands)
    return torch.autograd.grad(result, operands, result.detach().cos())


def reference_of(call):
    names = {"torch": torch, "F": torch.nn.functional, "aten": torch.ops.aten, "gradient": gradient}
    return eval(f"lambda x, y, v, i, image, w: ({call}, torch.neg(v))", names)


def inputs_of(seed):
    random = np.random.default_rng(seed)
    shapes = {"x": (4, 6), "y": (4, 6), "v": (6,), "image": (2, 4, 5, 6), "w": (4, 2, 3, 3)}
    inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return {name: torch.tensor(x) for name, x in (inputs | {"i": random.integers(0, 4, (4, 6))}).items()}


def case_of(reference, seed):
    results = tree_leaves(reference(**inputs_of(seed)))
    outputs = {f"out{number}": y.detach().contiguous().clone() for number, y in enumerate(results)}
    return wb.Case(None, inputs_of(seed), outputs, reference=reference)


@pytest.mark.parametrize("call", TRACED + PARTLY_TRACED)
def test_the_formula_gives_what_pytorch_gives(call):
    reference = reference_of(call)
    case, other = case_of(reference, 0), case_of(reference, 1)
    trace, reason, *_ = attempt_for(case)
    assert trace is not None, reason
    assert bool(trace.steps) == (call in PARTLY_TRACED), list(trace.steps)
    text = format_program(case, expected(case))
    assert bind(case, text) == expected(case)
    for name, values in wb.emulate(other, text).items():
        wanted = other.outputs[name]
        np.testing.assert_allclose(wanted.over(values.data), wanted.array, rtol=1e-4, atol=2e-5, err_msg=name)


def test_the_calls_reach_every_core_operation():
    seen = set()

    class Listing(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op._schema.name.rstrip("_"))
            return op(*args, **kwargs or {})

    for call in TRACED + PARTLY_TRACED:
        inputs = inputs_of(0)
        with Listing():
            reference_of(call)(**inputs)
    core = set()
    for full_name in torch._C._dispatch_get_all_op_names():
        name, _, overload = full_name.partition(".")
        built_from_others = torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CompositeImplicitAutograd")
        if name.startswith("aten::") and not built_from_others:
            tags = getattr(getattr(torch.ops.aten, name[6:]), overload or "default").tags
            if torch.Tag.core in tags and torch.Tag.nondeterministic_seeded not in tags:
                core.add(name.rstrip("_"))
    assert core - seen == set()
