"""From one passing example to a failure, with probes that are valid calls."""

import json

import numpy as np
import pytest

import workbench as wb
from workbench.cli import main

SOFTMAX = "softmax(x, axis=-1)"
ROPE = "x * cos + concatenate([-x[..., 8:], x[..., :8]], axis=-1) * sin"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def softmax(x, shift=True):
    e = np.exp(x - x.max(-1, keepdims=True) * np.float32(shift))
    return e / e.sum(-1, keepdims=True)


def padded_with_zeros(x):
    width = x.shape[1]
    return softmax(np.pad(x, [(0, 0), (0, (1 << (width - 1).bit_length()) - width)]))[:, :width]


def one_block_of_4096(x):
    return np.pad(softmax(x[:, :4096]), [(0, 0), (0, max(x.shape[1] - 4096, 0))])


def assumes_dense_rows(x):
    return softmax(np.lib.stride_tricks.as_strided(x, strides=(x.strides[0], 4)))


@pytest.mark.parametrize(
    "kernel, suspect",
    [(one_block_of_4096, "shape"), (lambda x: softmax(x, shift=False), "values"), (assumes_dense_rows, "layout")],
)
def test_a_failure_that_the_example_hides_is_found(kernel, suspect):
    found = wb.hunt(kernel, SOFTMAX, {"x": normal(4, 64)}, runs=160, max_elements=5000)
    assert found.outcome == "reproduced" and suspect in found.depends_on and found.runs <= 160
    assert not np.allclose(found.minimal.outputs["y"].array, softmax(found.minimal.inputs["x"].array))


def test_a_width_that_is_not_a_power_of_two():
    found = wb.hunt(padded_with_zeros, SOFTMAX, {"x": normal(4, 64)}, max_elements=10000)
    assert found.summary == "fails when x.shape[1] is not a power of two"
    assert found.minimal.inputs["x"].shape == (1, 3) and found.diagnosis.verdict == "defect"


def test_a_pass_says_what_was_covered_and_keeps_to_the_cap():
    sizes = []

    def kernel(x):
        sizes.append(x.size)
        assert x.shape[1] % 2 == 0, "an odd width"
        return softmax(x).astype(np.float16)

    found = wb.hunt(kernel, SOFTMAX, {"x": normal(4, 64)}, runs=150, max_elements=5000)
    assert found.outcome == "passes" and max(sizes) <= 5000 and len(sizes) == found.runs
    assert "x.shape[1] from 2 to 4,098" in found.link("shape").observation
    assert any("an odd width" in caveat for caveat in found.caveats)


def test_each_side_gets_its_own_kind_of_array_and_a_kernel_may_work_in_place():
    torch = pytest.importorskip("torch")
    found = wb.hunt(lambda x: x.relu_(), lambda x: np.maximum(x, 0), {"x": normal(40)}, runs=40)
    assert found.outcome == "passes"
    found = wb.hunt(lambda x: np.fmax(x, 0), lambda x: x.clamp(min=0), {"x": torch.from_numpy(normal(40))}, runs=90)
    assert found.outcome == "reproduced" and np.isnan(found.minimal.inputs["x"].array).any()


def rope(x, cos, sin):
    """It reads only the first half of each table."""
    a, b, c, s = (each.astype(np.float32) for each in (x[..., :8], x[..., 8:], cos[:, :8], sin[:, :8]))
    return np.concatenate([a * c - b * s, b * c + a * s], -1)


def rope_without_its_tail(x, cos, sin):
    return rope(x, cos, sin) * (np.arange(len(x)) < len(x) // 8 * 8)[:, None]


def rope_inputs(rows):
    angles = np.tile(normal(rows, 8), 2)
    return {"x": normal(rows, 16), "cos": np.cos(angles), "sin": np.sin(angles)}


def test_tables_keep_their_equal_halves():
    found = wb.hunt(rope, ROPE, rope_inputs(16), runs=90, max_elements=5000)
    assert found.outcome == "passes" and "cos has equal halves" in found.caveats[-1]
    assert wb.hunt(rope, ROPE, rope_inputs(16), runs=20, control=wb.Emulator()).outcome == "reproduced"


def test_the_trigger_of_a_dump_is_not_that_of_invalid_probes(tmp_path):
    inputs = rope_inputs(21)
    case = wb.Case(ROPE, inputs, rope_without_its_tail(**inputs))
    found = wb.investigate(case, rope_without_its_tail, runs=300, max_elements=5000)
    assert found.summary == "fails when x.shape[0] % 8 != 0"
    assert wb.load_investigation(found.save(tmp_path / "saved")).verify_fix(rope).fixed


def test_offsets_stay_sorted_and_end_at_the_last_row():
    def reference(x, offsets):
        return np.stack([x[a:b].max(0) for a, b in zip(offsets.tolist(), offsets[1:].tolist())])

    seen = set()

    def kernel(x, offsets):
        seen.add(x.shape)
        assert offsets[0] == 0 and offsets[-1] == len(x) and (np.diff(offsets) > 0).all()
        return np.maximum.reduceat(x, offsets[:-1])

    inputs = {"x": normal(40, 6), "offsets": np.array([0, 7, 8, 25, 40])}
    found = wb.hunt(kernel, reference, inputs, runs=90, max_elements=2000)
    assert found.outcome == "passes" and "refused" not in set(found.probes().outcome)
    assert len({rows for rows, _ in seen}) > 4


def test_widths_that_are_equal_in_the_example_stay_equal():
    def kernel(q, k, v):
        return (q @ k.T @ v)[:, : q.shape[1]]

    found = wb.hunt(kernel, "q @ k.T @ v", {"q": normal(3, 8), "k": normal(5, 8), "v": normal(5, 8)}, runs=20)
    assert found.outcome == "passes" and "refused" not in set(found.probes().outcome)
    assert "q.shape[1] and v.shape[1]" in found.caveats[-1]


def centre(x, mean):
    """It trusts a saved mean, which the reference works out again."""
    return x - mean


CENTRED = "x - sum(x, axis=-1, keepdims=True) / 32 + 0 * mean"


def with_its_mean(x, mean=None):
    return {"x": x, "mean": x.sum(-1, keepdims=True) / np.float32(32)}


def test_inputs_that_depend_on_each_other_are_only_cut():
    found = wb.hunt(centre, CENTRED, with_its_mean(normal(12, 32)), runs=60, max_elements=5000)
    assert found.outcome == "passes" and "x.shape[0] from 1" in found.link("shape").observation
    assert "x.shape[1]" in found.caveats[-2] and "cut from the case's own" in found.caveats[-1]


def test_a_generator_opens_the_other_dimension():
    def kernel(x, mean):
        return centre(x, mean) * (x.shape[1] < 64)

    inputs = with_its_mean(normal(12, 32))
    found = wb.hunt(kernel, CENTRED, inputs, runs=150, generate=with_its_mean, max_elements=5000)
    assert found.outcome == "reproduced" and found.minimal.inputs["x"].shape == (1, 64)


def test_a_rule_with_no_passing_side_needs_a_finding_or_a_control():
    def kernel(x):
        return np.sin(x * np.float32(1e4)) * x

    case = wb.Case("-x", {"x": (x := normal(50))}, kernel(x))
    assert not wb.investigate(case, kernel, runs=150, max_elements=500).rule.confirmed
    assert wb.investigate(case, kernel, runs=150, max_elements=500, control=lambda x: -x).rule.confirmed
    assert wb.investigate(wb.Case("-x", {"x": x}, -2 * x), lambda x: -2 * x, runs=150).rule.confirmed


def softmax_without_nan(x):
    e = np.exp(x - np.fmax.reduce(x, -1, keepdims=True))
    return e / np.nansum(e, -1, keepdims=True)


@pytest.mark.parametrize(
    "kernel, reference",
    [
        (lambda x: (np.fmin.reduce(x, -1), x.max(-1)), lambda x: (x.min(-1), x.max(-1))),
        (softmax_without_nan, SOFTMAX),
        (lambda x: np.fmax.accumulate(x, -1), "cummax(x, axis=-1)"),
    ],
)
def test_a_dropped_nan_is_a_failure(kernel, reference):
    found = wb.hunt(kernel, reference, {"x": normal(4, 16)}, runs=90, max_elements=200)
    assert found.outcome == "reproduced" and np.isnan(found.minimal.inputs["x"].array).any()


def test_attention_may_skip_masked_keys_and_values_that_are_nan():
    skipped = set()

    def window(q, k):
        return abs(np.arange(len(q))[:, None] % len(k) - np.arange(len(k))) < 2

    def reference(q, k, v):
        return softmax(q @ k.T + np.where(window(q, k), 0, -np.inf).astype(q.dtype)) @ v

    def kernel(q, k, v):
        y = np.stack([softmax(k[seen] @ row) @ v[seen] for row, seen in zip(q.astype(np.float64), window(q, k))])
        if (np.isnan(reference(q, k, v)) & np.isfinite(y)).any():
            skipped.update(name for name, each in (("k", k), ("v", v)) if np.isnan(each).any())
        return y.astype(np.float32)

    inputs = dict(zip("qkv", normal(3, 6, 4)))
    assert wb.hunt(kernel, reference, inputs, runs=180, max_elements=100).outcome == "passes"
    assert skipped == {"k", "v"}


@pytest.mark.parametrize("kernel", [lambda x: -x[: len(x) // 8 * 8], lambda x: -np.pad(x, (0, -len(x) % 8))])
def test_a_result_that_is_too_short_or_too_long_is_a_failure(kernel):
    found = wb.hunt(kernel, "-x", {"x": normal(16)}, runs=20)
    assert (found.outcome, found.symptom) == ("reproduced", "fails")


@pytest.mark.parametrize("with_values", [False, True])
def test_an_index_that_wraps_does_not_pass(with_values):
    def reference(x):
        return (x.max(-1), x.argmax(-1))[not with_values :]

    def kernel(x):
        return (x.max(-1), x.argmax(-1).astype(np.uint8))[not with_values :]

    found = wb.hunt(kernel, reference, {"x": normal(4, 16)}, runs=45, max_elements=5000)
    assert found.outcome == "not reproduced" and any("cannot hold" in caveat for caveat in found.caveats)


def test_two_dimensions_are_long_together():
    found = wb.hunt(lambda x: -x * (min(x.shape) < 300), "-x", {"x": normal(4, 16)}, runs=130)
    assert found.outcome == "reproduced"


def test_a_kernel_that_does_not_take_the_example_is_an_input_error():
    with pytest.raises(wb.InputError, match="does not run the example"):
        wb.hunt(lambda a: a, "-x", {"x": normal(4)})


def test_the_command(tmp_path, capsys):
    (tmp_path / "k.py").write_text("def good(x, s): return x * s\ndef bad(x, s): return x * s * (x.size % 8 == 0)")
    np.save(tmp_path / "x.npy", normal(64))
    rest = ["x * s", f"x={tmp_path}/x.npy", "s=3", "--runs", "90", "--json"]
    assert main(["hunt", f"{tmp_path}/k.py:good", *rest]) == 0
    assert json.loads(capsys.readouterr().out)["outcome"] == "passes"
    assert main(["hunt", f"{tmp_path}/k.py:bad", *rest, "--save", f"{tmp_path}/saved"]) == 1
    assert wb.load_investigation(tmp_path / "saved").depends_on == ("shape",)
