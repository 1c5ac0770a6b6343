"""Triton kernels in the interpreter: a device's arithmetic, and the line that bears on the wrong elements."""

import pytest

import workbench as wb
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.kernel_lines import LineFinder

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
from triton.language.extra.libdevice import tanh  # noqa: E402


@triton.jit
def softmax_rows(x_ptr, y_ptr, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < n
    if FAULT == "padding":
        x = tl.load(x_ptr + row * n + lanes, mask=inside, other=0.0)  # padding
    elif FAULT == "stray read":
        x = tl.load(x_ptr + row * n + lanes + 1, mask=inside, other=-float("inf"))  # stray read
    elif FAULT == "unread":
        x = tl.load(x_ptr + lanes, mask=inside, other=-float("inf"))  # unread
    elif FAULT == "wild":
        x = tl.load(x_ptr + (row + 1) * 2**28 + lanes)
    else:
        x = tl.load(x_ptr + row * n + lanes, mask=inside, other=-float("inf"))
    if FAULT != "":
        harmless = tl.load(x_ptr - 1 + lanes * 0) / 0.0  # it reaches no result
        x = tl.where(lanes < BLOCK, x, harmless)
    e = tl.exp(x * 60) if FAULT == "not finite" else tl.exp(x - tl.max(x, 0))  # not finite
    if FAULT == "rounding":
        e = e.to(tl.bfloat16)  # rounding
    y = e.to(tl.float32) / tl.sum(e.to(tl.float32), 0)
    if FAULT == "stray write":
        tl.store(y_ptr + row * n + lanes, y)  # stray write
    elif FAULT == "unwritten":
        tl.store(y_ptr + row * n + lanes, y, mask=lanes < n - 2)  # unwritten
    elif FAULT == "two writers":
        tl.store(y_ptr + row // 2 * 2 * n + lanes, y, mask=inside)  # two writers
    else:
        tl.store(y_ptr + row * n + lanes, y, mask=inside)


def softmax_with(fault):
    def kernel(x):
        x = x.contiguous()
        y = torch.empty_like(x)
        softmax_rows[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]), fault)
        return y

    return kernel


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "fault", ["padding", "stray read", "unread", "not finite", "rounding", "stray write", "unwritten", "two writers"]
)
def test_the_first_line_is_the_faulty_one(fault):
    x = randn(2, 24)
    formula = "softmax(60 * x, axis=-1)" if fault == "not finite" else "softmax(x, axis=-1)"
    case = wb.Case(formula, {"x": x}, wb.Output.blank("float32", x.shape))
    device = wb.backend(softmax_with(fault))
    lines = list(LineFinder(Runner.start(case, device), device.run(case).case).lines())
    assert lines[0].kind == fault and lines[0].source.endswith(f"# {fault}")
    assert not any("harmless" in line.source for line in lines)


def test_the_line_ends_the_chain_of_a_hunt(tmp_path):
    found = wb.hunt(softmax_with("padding"), "softmax(x, axis=-1)", {"x": randn(2, 16)}, runs=30)
    assert found.chain[-1].status == "implicated" and "other=0.0" in found.chain[-1].observation
    assert wb.load_investigation(found.save(tmp_path / "saved")).kernel_lines == found.kernel_lines


def test_a_right_kernel_passes_in_bfloat16():
    inputs = {"x": randn(2, 16).bfloat16()}
    found = wb.hunt(softmax_with(""), lambda x: x.float().softmax(-1), inputs, runs=60, max_elements=100)
    assert found.outcome == "passes" and "Triton's interpreter" in found.backend


def test_a_wild_address_is_a_crash_with_its_line():
    case = wb.Case("softmax(x, axis=-1)", {"x": randn(2, 16)}, wb.Output.blank("float32", (2, 16)))
    run = wb.backend(softmax_with("wild")).run(case)
    assert run.status == "crashed" and "test_triton.py:" in run.message


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def arithmetic(a_ptr, b_ptr, y_ptr, total_ptr, scale, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, b = tl.load(a_ptr + lanes), tl.load(b_ptr + lanes)
    tl.store(y_ptr + lanes, (a * b + a) * scale)
    tl.atomic_add(total_ptr, tanh(a.to(tl.float32)).sum())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_round_as_in_pytorch(dtype):
    a, b = randn(2, 256).to(dtype)
    y, total = torch.empty_like(a), torch.zeros(1)
    with wb.triton_interpreter():
        arithmetic[lambda meta: (256 // meta["BLOCK"],)](a, b, y, total, 0.1)
    assert torch.equal(y, ((a * b + a).float() * 0.1).to(dtype))
    torch.testing.assert_close(total[0], a.float().tanh().sum())


@triton.jit
def lanes_chosen(y_ptr, SKIP: tl.constexpr):
    lanes = tl.arange(0, 8)
    tl.store(y_ptr + lanes, 1, mask=(not SKIP and lanes > 1 and not lanes > 4) or lanes == 7)


def test_and_or_not_apply_to_each_lane():
    y = torch.zeros(8, dtype=torch.int32)
    with wb.triton_interpreter():
        lanes_chosen[(1,)](y, False)
    assert y.tolist() == [0, 0, 1, 1, 1, 0, 0, 1]


def test_a_failure_on_a_device_gets_its_line_from_the_interpreter():
    """`cpu:0` stands in for an accelerator."""
    x = randn(3, 20)
    case = wb.Case("softmax(x)", {"x": x}, wb.Output.blank("float32", x.shape), device="cpu:0")
    with wb.triton_interpreter():  # to the backend, this looks like a launch on the device
        found = wb.investigate(case, softmax_with("padding"), runs=20)
    assert "interpreter" not in found.backend
    assert [line.kind for line in found.kernel_lines] == ["padding"]


@triton.jit
def column_sums(x_ptr, y_ptr, lock_ptr, n, HOW: tl.constexpr):
    lanes = tl.arange(0, 64)
    inside = lanes < n
    x = tl.load(x_ptr + tl.program_id(0) * n + lanes, mask=inside | (HOW == "unmasked load"))
    if HOW == "lock":
        while tl.atomic_cas(lock_ptr, 0, 1) == 1:
            pass
    if HOW == "overwrites":
        tl.store(y_ptr + lanes, x, mask=inside)
    elif HOW == "lock" or HOW == "no lock":
        tl.store(y_ptr + lanes, tl.load(y_ptr + lanes, mask=inside) + x, mask=inside)
    else:
        tl.atomic_add(y_ptr + lanes, x, mask=inside | (HOW == "unmasked store"))
    if HOW == "lock":
        tl.atomic_xchg(lock_ptr, 0)


def summing(how):
    def kernel(x):
        assert len(x) < 20 and x.shape[1] <= 64
        y = torch.zeros(x.shape[1])
        column_sums[(len(x),)](x.contiguous(), y, torch.zeros(1, dtype=torch.int32), x.shape[1], how)
        return y

    return kernel


def test_a_bare_launch_raises_for_a_stray_write_and_warns_of_a_hazard():
    with wb.triton_interpreter():
        with pytest.raises(RuntimeError, match="wrote outside the storage of y_ptr"):
            summing("unmasked store")(randn(3, 20))
        with pytest.warns(RuntimeWarning, match="may race"):
            summing("no lock")(randn(3, 20))


@pytest.mark.parametrize(
    "how, outcome, caveat",
    [
        ("atomic", "passes", "one program at a time"),
        ("lock", "passes", "whether atomics order them"),
        ("no lock", "not reproduced", "may race"),
        ("unmasked load", "not reproduced", "reads outside the storage of x_ptr"),
    ],
)
def test_right_values_do_not_pass_a_kernel_that_a_device_may_run_otherwise(how, outcome, caveat):
    found = wb.hunt(summing(how), "sum(x, axis=0)", {"x": randn(3, 20)}, runs=12)
    assert found.outcome == outcome and any(caveat in each for each in found.caveats)
    assert wb.investigate(found.case, summing(how), runs=2).outcome == outcome


def test_a_race_is_no_verified_fix():
    case = wb.Case("sum(x, axis=0)", {"x": randn(3, 20)}, wb.Output.blank("float32", (20,)))
    checked = wb.investigate(case, summing("overwrites"), runs=2, max_elements=60, fix=summing("no lock"))
    assert checked.fixed is None and "may race" in checked.link("after the fix").observation


def test_the_configurations_that_did_not_run_are_a_caveat():
    def kernel(a, b):
        y = torch.empty_like(a)
        arithmetic[(4,)](a, b, y, torch.zeros(1), 1.0)  # the grid suits only the first
        return y

    case = wb.Case("a * b + a", dict(zip("ab", randn(2, 256))), wb.Output.blank("float32", (256,)))
    assert any("only one of its 2 configurations" in each for each in wb.investigate(case, kernel, runs=2).caveats)
