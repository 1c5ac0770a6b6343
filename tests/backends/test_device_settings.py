"""What is asked of devices that the tests do not have. The libraries are mocked, and nothing runs on a device."""

from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb

X = np.float32([1, 2])


@pytest.mark.parametrize(
    ("provider", "kept", "lossy"),
    [
        ("CANN", {"precision_mode": "must_keep_origin_dtype"}, {"precision_mode": "force_fp16"}),
        ("CUDA", {"use_tf32": 0}, {"use_tf32": 1}),
    ],
)
def test_onnx_runtime_keeps_precision_and_does_not_fall_back_to_the_cpu(monkeypatch, provider, kept, lossy):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    from workbench.backends.onnx.runtime import OnnxRuntime

    asked = []

    def session(model, options, providers, enable_fallback):
        asked.append((providers[0][1], options.get_session_config_entry("session.disable_cpu_ep_fallback")))
        raise RuntimeError("no such device")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [f"{provider}ExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    case, backend = wb.Case(None, {"x": X}, X, op="onnx.Relu"), OnnxRuntime(provider)
    assert backend.run(case).status == backend.run(case, **lossy).status == "refused"
    assert asked == [(kept, "1"), (lossy, "1")]


def test_a_tensor_in_a_private_npu_format_is_read_through_the_library(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.ops.npu, "get_npu_format", lambda tensor: 29, raising=False)
    device = SimpleNamespace(type="npu")
    tiled = SimpleNamespace(dtype=torch.float32, device=device, untyped_storage=None, cpu=lambda: torch.from_numpy(X))
    assert wb.Tensor.of(tiled).array.tolist() == [1, 2]
