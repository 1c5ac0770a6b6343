"""Compiled Triton kernels with planted faults: the diagnosis, the trigger and the kernel's line."""

import pytest

import workbench as wb

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
from kernels import on_a_gpu  # noqa: E402


def softmax(x):
    return torch.softmax(x.float(), -1).to(x.dtype)


def test_a_sound_softmax_passes_a_hunt():
    x = torch.randn(8, 256, device="cuda")
    assert wb.hunt(on_a_gpu.softmax, softmax, {"x": x}, runs=90, max_elements=50_000).outcome == "passes"


def test_a_hunt_finds_the_padding_and_its_line():
    found = wb.hunt(lambda x: on_a_gpu.softmax(x, padding=0.0), softmax, {"x": torch.randn(8, 256, device="cuda")})
    assert found.outcome == "reproduced" and found.diagnosis.verdict == "defect"
    assert "interpreter" not in found.backend
    assert [line.kind for line in found.kernel_lines] == ["padding"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("fault", ["", "rescale", "mask"])
def test_flash_attention(dtype, fault):
    def case():
        inputs = {name: torch.randn(2, 256, 64, device="cuda", dtype=getattr(torch, dtype)) for name in "qkv"}
        return wb.Case(None, inputs, on_a_gpu.attention(**inputs, fault=fault), reference=on_a_gpu.attention_reference)

    diagnosis = wb.diagnose(case())
    assert diagnosis.verdict == ("defect" if fault else "correct"), diagnosis
    if fault:
        fresh = case()
        predicted = torch.from_numpy(wb.emulate(fresh, diagnosis.finding.formula)["y"].data.astype("float32"))
        actual = torch.from_numpy(fresh.outputs["y"].storage.astype("float32"))
        torch.testing.assert_close(predicted, actual, atol=0.03, rtol=0.03)


def test_an_overrun_is_seen_in_the_guard_band():
    case = wb.Case("x * 2", {"x": torch.randn(100, device="cuda")}, wb.Output.blank("float32", (100,)))
    assert wb.backend(on_a_gpu.doubled_without_a_mask).run(case).overruns == (
        "wrote up to 112 bytes past the end of y",
    )


def test_a_worker_survives_an_illegal_access():
    case = wb.Case("x * 2", {"x": torch.randn(128), "gap": 2**40}, wb.Output.blank("float32", (128,)))
    with wb.backend(f"torch:cuda:{on_a_gpu.__file__}:doubled_without_a_mask") as device:
        assert device.run(case).status == "crashed"
        assert wb.diagnose(device.run(case.with_inputs(gap=0)).case).verdict == "correct"
