import numpy as np
import pytest

import workbench as wb

X = np.random.default_rng(0).standard_normal((16, 300), np.float32)


def test_rounding_passes_and_a_lost_term_is_the_text_of_the_failure():
    assert wb.assert_correct(X.cumsum(-1)[:, -1], "sum(x, axis=-1)", {"x": X}).verdict == "correct"
    with pytest.raises(AssertionError, match="defect: .*drops the last") as failure:
        wb.assert_correct(X[:, :288].sum(-1), "sum(x, axis=-1)", {"x": X})
    assert failure.value.diagnosis.finding.causes


def test_every_result_of_a_tuple_is_checked():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X)

    def reference(x):
        return x.mean(dim=-1), x.var(dim=-1)

    wb.assert_correct(reference(x), reference, {"x": X})
    with pytest.raises(AssertionError, match="defect"):
        wb.assert_correct((x.mean(-1), x.var(-1, correction=0)), reference, {"x": x})


def test_undecided_is_not_a_pass():
    with pytest.raises(AssertionError, match="undecided"):
        wb.assert_correct(wb.Output.blank("float32", X.shape), "-x", {"x": X})


def test_inputs_need_names():
    with pytest.raises(wb.InputError, match="by name"):
        wb.assert_correct(-X, "-x", [X])
