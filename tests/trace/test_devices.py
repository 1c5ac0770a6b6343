"""Code that was written for an accelerator runs, and is traced, on the CPU."""

import pytest

import workbench as wb

torch = pytest.importorskip("torch")


def test_a_reference_that_names_a_device_is_traced():
    def reference(x):
        steps = torch.arange(5, device="cuda")
        return x.cuda() * steps + torch.ones(5).to("cuda:0", torch.float32)

    x = torch.randn(30, 5, generator=torch.Generator().manual_seed(0))
    wb.assert_correct(x * torch.arange(5) + 1, reference, {"x": x})
    finding = wb.diagnose(wb.Case(None, {"x": x}, x * torch.arange(5) - 1, reference=reference)).finding
    assert finding.lines[0][0] == __file__


def test_a_large_product_in_16_bits_is_traced_as_it_is_written():
    a, b = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0)).half()
    diagnosis = wb.assert_correct((a.double() @ b.double()).half(), lambda a, b: a @ b, {"a": a, "b": b})
    assert diagnosis.expected == "y = a @ b"
