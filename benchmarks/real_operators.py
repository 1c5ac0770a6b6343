"""Today's operators, beside what users do now: run the reference in float64, and call `assert_close`."""

import functools
import shutil
import statistics
from collections.abc import Callable
from typing import NamedTuple

import workbench as wb
from benchmarks.measure import diagnosed_by_command, row, seconds


class Operator(NamedTuple):
    name: str
    formula: str
    reference: Callable
    inputs: dict  # for each name, the shape and the dtype's name
    target: float | None  # the most that our time may be, as a share of theirs


def _operators(torch):
    functional = torch.nn.functional

    def wide(x):
        """PyTorch's own 16-bit products take many seconds on most CPUs, so references widen their operands."""
        return x if x.dtype == torch.float64 else x.float()

    def rms_norm(x, w):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w

    def attention(x, k, v):
        return functional.scaled_dot_product_attention(wide(x)[None], wide(k)[None], wide(v)[None], is_causal=True)[0]

    def silu_backward(x, dy):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(functional.silu(x), x, dy)[0]

    rows, square, heads = (4096, 4096), (2048, 2048), (8, 1024, 64)
    causal = "s = x @ swapaxes(k, -1, -2) / 8; softmax(where(position(2, s) <= position(1, s), s, -inf)) @ v"
    yield Operator("softmax", "softmax(x)", lambda x: x.softmax(-1), {"x": ((64, 151_936), "float32")}, 0.5)
    formula = "x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6) * w"
    yield Operator("RMS norm", formula, rms_norm, {"x": (rows, "bfloat16"), "w": ((4096,), "bfloat16")}, 0.5)
    yield Operator("matmul", "x @ w", lambda x, w: wide(x) @ wide(w), dict.fromkeys("xw", (square, "float16")), 0.5)
    inputs = {"x": ((8, 64, 56, 56), "float16"), "w": ((64, 64, 3, 3), "float16")}
    yield Operator(
        "convolution", "conv2d(x, w, padding=1)", lambda x, w: functional.conv2d(wide(x), wide(w), padding=1), inputs, 1
    )
    yield Operator("causal attention", causal, attention, dict.fromkeys("xkv", (heads, "float16")), 4)
    formula = "logsumexp(x, axis=-1) - take_along_axis(x, t[:, None], axis=1)[:, 0]"
    inputs = {"x": ((1280, 32_000), "float32"), "t": ((1280,), "int64")}
    yield Operator(
        "cross entropy", formula, lambda x, t: functional.cross_entropy(x, t, reduction="none"), inputs, None
    )
    yield Operator("cumsum", "cumsum(x, axis=-1)", lambda x: x.cumsum(-1), {"x": ((1024, 4096), "float32")}, None)
    inputs = {"x": ((512, 2048), "float16"), "w": (square, "int8"), "s": ((2048,), "float16")}
    yield Operator("quantised matmul", "x @ w * s", lambda x, w, s: wide(x) @ w.to(wide(x).dtype) * s, inputs, None)
    formula = "g = sigmoid(x); dy * g * (1 + x * (1 - g))"
    yield Operator("SiLU backward", formula, silu_backward, dict.fromkeys(("x", "dy"), (square, "float32")), None)


def _drawn(torch, operator, seed, divisor):
    random = torch.Generator().manual_seed(seed)
    inputs = {}
    for name, (shape, dtype) in operator.inputs.items():
        shape = [n if n <= 64 else n // divisor for n in shape]
        is_whole = dtype.startswith("int")
        values = torch.randint(100, shape, generator=random) if is_whole else torch.randn(shape, generator=random)
        inputs[name] = values.to(getattr(torch, dtype))
    return inputs


def _widened(inputs, dtype):
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}


def _theirs(torch, operator, inputs, y):
    torch.testing.assert_close(
        y, operator.reference(**_widened(inputs, torch.float64)).to(y.dtype), rtol=0.02, atol=0.02
    )


def _ours(run, operator, inputs, y, verdict, *, traced):
    def diagnosed():
        formula, reference = (None, operator.reference) if traced else (operator.formula, None)
        return wb.diagnose(wb.Case(formula, inputs, y, reference=reference), progress=False)

    timing = run.time(diagnosed)
    if timing.result.verdict != verdict:
        run.require(f"{operator.name} is diagnosed as {verdict}", timing.result.summary, False)
    return timing.wall


def real_operators(run):
    """verdicts on real operators, beside a float64 reference and assert_close; needs torch"""
    try:
        import torch
    except ImportError:
        return
    row("", "theirs", "by formula", "by trace", "fault, formula", "fault, trace")
    for operator in _operators(torch):
        for size, divisor in [("small", 16)] + [("large", 1)] * (not run.quick):
            inputs = _drawn(torch, operator, run.seed, divisor)
            wide, dtype = _widened(inputs, torch.float32), inputs["x"].dtype
            sound = operator.reference(**wide).to(dtype)
            # The fault: of each eight rows of x, only the first is read.
            first_rows = torch.arange(wide["x"].shape[-2]) // 8 * 8
            faulty = operator.reference(**wide | {"x": wide["x"][..., first_rows, :]}).to(dtype)
            theirs = run.time(functools.partial(_theirs, torch, operator, inputs, sound)).wall
            ours = [
                _ours(run, operator, inputs, y, verdict, traced=traced)
                for y, verdict in ((sound, "correct"), (faulty, "defect"))
                for traced in (False, True)
            ]
            row(f"{operator.name}, {size}", seconds(theirs), *(f"{seconds(t)} {t / theirs:.1f}x" for t in ours))
            if size == "large":
                ratio, allowed = ours[0] / theirs, 1 + 3 * ours[0]
                if operator.target:
                    claim = f"a correct {operator.name} takes at most {operator.target:g} of their time"
                    run.target(claim, f"{ratio:.2f}", ratio <= operator.target)
                claim = f"a faulty {operator.name} takes at most {allowed:.1f} s"
                run.target(claim, seconds(ours[2]), ours[2] <= allowed)
                _growth(run, operator, inputs, sound, ours[0])
                _memory(run, operator, inputs, faulty)


def _growth(run, operator, inputs, y, whole):
    """Against the first tenth of the rows. An operator with too few of them is left out."""
    if (count := len(y) // 10) and len(y) == len(inputs["x"]):
        tenth = {name: x[:count] if name in ("x", "t", "dy") else x for name, x in inputs.items()}
        growth = whole / _ours(run, operator, tenth, y[:count], "correct", traced=False)
        run.target(f"ten times the {operator.name} takes at most 12 times as long", f"{growth:.1f}x", growth <= 12)


def _memory(run, operator, inputs, y):
    folder = wb.save(wb.Case(operator.formula, inputs, y), run.folder / operator.name)
    _, megabytes = diagnosed_by_command(folder)
    shutil.rmtree(folder)
    run.target(f"a faulty {operator.name} needs under 500 MB beyond its data", f"{megabytes:.0f} MB", megabytes < 500)


def assertions(run):
    """a small assert_correct that passes, on fresh data each time; needs torch"""
    try:
        import torch
    except ImportError:
        return
    medians = {}
    for operator in _operators(torch):
        walls = []
        for seed in range(run.seed, run.seed + 7):
            inputs = _drawn(torch, operator, seed, 32)
            inputs["x"] = inputs["x"][:1, :, :8, :8] if inputs["x"].ndim == 4 else inputs["x"]
            y = operator.reference(**_widened(inputs, torch.float32)).to(inputs["x"].dtype)
            walls.append(run.time(functools.partial(wb.assert_correct, y, operator.reference, inputs), 1).wall)
        medians[operator.name] = statistics.median(walls)
        row(f"{operator.name}, {inputs['x'].numel():,} elements", seconds(medians[operator.name]))
    span = f"{seconds(min(medians.values()))} to {seconds(max(medians.values()))}"
    run.target("a small assert_correct takes under 20 ms, with its trace", span, max(medians.values()) < 0.02)
