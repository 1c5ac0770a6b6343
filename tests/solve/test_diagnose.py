import pickle

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

f16, f32, i32 = np.float16, np.float32, np.int32
S = 1605116159


def normal(*shape, seed=0, dtype=f32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def full_range(*shape):
    return np.random.default_rng(1).integers(-(2**31), 2**31, shape).astype(i32)


def chopped(x):
    return (x.view(np.uint32) >> 13 << 13).view(f32)


def mechanisms(diagnosis):
    return {cause.mechanism for cause in diagnosis.finding.causes if not cause.sound}


def test_four_measured_values_give_the_effective_scalar():
    x = i32([-1273774738, -2147483648, 2147483647, 1])
    case = wb.Case("x * s", {"x": x, "s": S}, i32([-1554829824, 0, -1605116160, 1605116160]))
    answer, diagnosis = wb.acted_as(case, "s"), wb.diagnose(case)
    assert (answer.value, answer.explanation) == (1605116160, "float32(s)")
    assert diagnosis.finding.formula == "y = x * int32(float32(s))"
    assert diagnosis.finding.causes[0].detail == "s = 1605116159 acts as 1605116160"
    assert "y = x * int32(float32(s), saturate=True)" in [other.formula for other in diagnosis.alternatives]


def rounded_power(a, b):
    return wb.diagnose(wb.Case("a ** b", {"a": np.array([a]), "b": np.array([b])}, np.array([int(float(a**b))])))


def test_one_element_can_be_enough():
    assert rounded_power(7, 22).finding.formula == "y = int64(float64(a ** b))"


def test_an_error_of_a_few_bits_in_one_element_gives_a_lead_and_no_finding():
    diagnosis = rounded_power(3, 39)  # 11 too small
    assert diagnosis.verdict == "unexplained" and any("float64" in clue for clue in diagnosis.clues)


def test_even_inputs_show_only_the_low_bits_of_a_scalar():
    x = full_range(500) << 4 | 16
    answer = wb.acted_as(wb.Case("x * s", {"x": x, "s": None}, x * i32(12345)), "s")
    assert answer.value == 12345 and "low 28 bits" in answer.limit


def test_kernel_and_golden_are_diagnosed_separately():
    x = full_range(64, 4084)[:, ::4]
    golden = (x.astype(float) * S).astype(np.int64).astype(i32)
    diagnosis = wb.diagnose(wb.Case("x * s", {"x": x, "s": S}, x * i32(f32(S)), golden=golden))
    assert (diagnosis.finding.fit, diagnosis.finding.matched) == ("exact", 65344)
    assert mechanisms(diagnosis) == {"narrowed scalar"}
    assert mechanisms(diagnosis.golden) == {"integer through float"}
    assert pickle.loads(pickle.dumps(diagnosis)).summary == diagnosis.summary


def sentinel_probe(change):
    before = f32([1, -777, 2, -777, 4, -777, 8, -777, -777, -777])
    after = before.copy()
    with np.errstate(invalid="ignore"):
        change(after)
    return wb.diagnose(wb.Case("log(x)", {"x": before[:8:2]}, after[:8:2], inplace="x"))


def test_a_lost_write_is_told_from_an_overrun_and_from_ignored_strides():
    def ignores_strides(storage):
        storage[:4] = np.log(storage[:4])

    def overruns(storage):
        storage[::2] = np.log(storage[::2])

    lost = sentinel_probe(lambda storage: None)
    assert "never written; gaps intact" in lost.summary and lost.finding.formula == "y = unwritten"
    assert mechanisms(sentinel_probe(ignores_strides)) == {"view ignored"}
    assert mechanisms(sentinel_probe(overruns)) == {"overrun"}


def test_a_stray_write_with_no_rule_is_unexplained():
    x, before = normal(100), normal(300, seed=1)
    after = before.copy()
    after[100:200], after[[3, 250]] = -x, 0.5
    diagnosis = wb.diagnose(wb.Case("-x", {"x": x}, after[100:200], before=before))
    assert diagnosis.verdict == "unexplained" and "2 elements outside the view changed." in diagnosis.clues


@pytest.mark.parametrize(
    ("formula", "kernel", "values"),
    [
        ("x * s", lambda x, z: x * f32(0.3712), {"s": 0.3712}),
        ("x / s", lambda x, z: x / f32(-7.25), {"s": -7.25}),
        ("x * s + z * t", lambda x, z: x * f32(1.7) + z * f32(-0.3), {"s": 1.7, "t": -0.3}),
    ],
)
def test_unrecorded_scalars_are_solved(formula, kernel, values):
    x, z = normal(2000), normal(2000, seed=1)
    unknown = {name: wb.Scalar.of(None, "float32") for name in values}
    diagnosis = wb.diagnose(wb.Case(formula, {"x": x, "z": z} | unknown, kernel(x, z)))
    assert diagnosis.verdict == "correct" and diagnosis.scalars == pytest.approx(values, rel=1e-6)


def test_an_unrecorded_scalar_is_taken_from_the_golden_where_the_two_disagree():
    x = full_range(500)
    diagnosis = wb.diagnose(wb.Case("x * s", {"x": x, "s": None}, x * i32(f32(S)), golden=x * i32(S)))
    assert diagnosis.scalars == {"s": S} and mechanisms(diagnosis) == {"narrowed scalar"}


def test_a_defect_is_found_beside_an_unrecorded_scalar():
    x = full_range(1021)
    y = np.where(np.arange(1021) < 1016, x * i32(S), 1).astype(i32)
    case = wb.Case("x * s", {"x": x, "s": wb.Scalar.of(None, "int64")}, y, before=np.ones_like(y))
    diagnosis = wb.diagnose(case)
    assert diagnosis.scalars == {"s": S} and mechanisms(diagnosis) == {"unwritten"}
    assert np.array_equal(wb.emulate(case, diagnosis.finding.formula)["y"], y)


def test_regions_are_said_in_the_authors_units():
    x = normal(9, 1021)
    y = np.where(np.arange(1021) < 1016, -x, 1).astype(f32)
    summary = wb.diagnose(wb.Case("-x", {"x": x}, y, before=np.ones_like(y))).summary
    assert "the last 5 of each 1021-element row: less than one 32-byte block" in summary


@pytest.mark.parametrize("length", [8, 2048, 40000])
def test_tf32_is_found_at_any_length_and_can_be_allowed(length):
    a, b = normal(12, length), normal(length, 10, seed=1)
    assert wb.diagnose(wb.Case("a @ b", {"a": a, "b": b}, a @ b), budget=120).verdict == "correct"
    case = wb.Case("a @ b", {"a": a, "b": b}, chopped(a) @ chopped(b))
    assert mechanisms(wb.diagnose(case, budget=120)) == {"reduced mantissa"}
    assert wb.diagnose(case, allow="TF32", budget=120).verdict == "correct"
    assert wb.diagnose(case, allow="ftz", budget=120).verdict == "defect"


def test_an_unknown_allowance_is_refused():
    with pytest.raises(wb.InputError, match="cannot allow 'luck'"):
        wb.diagnose(wb.Case("x", {"x": normal(3)}, normal(3)), allow=["luck"])


def test_a_reference_function_has_its_inputs_edited():
    def reference(x, scale):
        return np.vectorize(np.sinc)(x.astype(float) * scale)  # which hides the steps

    x = normal(3000)
    y = reference(x, float(f16(1.2345))).astype(f32)
    diagnosis = wb.diagnose(wb.Case(None, {"x": x, "scale": 1.2345}, y, reference=reference))
    assert diagnosis.evidence == "reference function" and mechanisms(diagnosis) == {"narrowed scalar"}
    assert np.array_equal(wb.emulate(diagnosis.case, diagnosis.finding.formula)["y"], y)


@pytest.mark.parametrize(
    ("damage", "mechanism"),
    [
        (lambda g: g * f32(0.5), "wrong constant"),
        (lambda g: g.astype(ml_dtypes.bfloat16).astype(f32), "intermediate precision"),
        (lambda g: g.T.reshape(g.shape), "wrong address"),
        (lambda g: np.where(np.arange(70) < 64, g, 0), "zeroed"),
    ],
)
def test_a_golden_alone_gives_scale_rounding_maps_and_regions(damage, mechanism):
    golden = normal(30, 70)
    diagnosis = wb.diagnose(wb.Case(None, {}, np.ascontiguousarray(damage(golden)), golden=golden, op="Mystery"))
    assert diagnosis.evidence == "golden" and mechanisms(diagnosis) == {mechanism}


def test_what_cannot_be_judged_is_undecided():
    x = normal(500)
    assert wb.diagnose(wb.Case(None, {"x": x}, x, op="Mystery")).verdict == "undecided"
    assert wb.diagnose(wb.Case("x", {"x": x}, wb.Output.blank("float32", (500,)))).verdict == "undecided"
    noisy = x * (1 + normal(500, seed=3) * f32(1e-4))
    assert wb.diagnose(wb.Case(None, {}, noisy, golden=x)).verdict == "undecided"


def test_a_spent_budget_returns_what_is_known():
    x = normal(4000)
    diagnosis = wb.diagnose(wb.Case("x * x", {"x": x}, x * f16(x)), budget=0)
    assert (diagnosis.verdict, diagnosis.timed_out) == ("unexplained", True) and diagnosis.clues


def test_the_members_of_a_list_share_one_formula():
    xs = [full_range(300), full_range(7, 50)]
    diagnosis = wb.diagnose(wb.Case("x * s", {"x": xs, "s": S}, [x * i32(f32(S)) for x in xs]))
    assert diagnosis.finding.formula == "y = x * int32(float32(s))" and diagnosis.finding.total == 650


def test_only_the_faulty_output_of_several_is_blamed():
    x = (normal(200, 40) * 2).round()
    outputs = {"best": x.max(1), "where": 39 - x[:, ::-1].argmax(1)}
    diagnosis = wb.diagnose(wb.Case("best = max(x, 1); where = argmax(x, 1)", {"x": x}, outputs))
    assert diagnosis.summary.startswith("where: ") and mechanisms(diagnosis) == {"tie-breaking"}


@pytest.mark.parametrize("shape", [(0,), (3, 0), ()])
def test_empty_and_rank_zero_tensors(shape):
    x = np.ones(shape, f32)
    assert wb.diagnose(wb.Case("x + 1", {"x": x}, np.asarray(x + 1))).verdict == "correct"


def test_a_formula_that_does_not_fit_names_the_case():
    with pytest.raises(wb.InputError, match=r"^probe: the formula gives shape \(\)"):
        wb.diagnose(wb.Case("sum(x)", {"x": normal(5)}, normal(5), name="probe"))


@pytest.mark.parametrize(
    ("wrong", "verdict"), [(slice(1_234_567, 1_234_568), "unexplained"), (slice(1 << 20, (1 << 20) + 512), "defect")]
)
def test_verification_finds_what_the_survey_of_a_large_output_missed(wrong, verdict):
    x = normal(3_000_000)
    y = x * x
    y[wrong] = 0
    assert wb.diagnose(wb.Case("x * x", {"x": x}, y), budget=120).verdict == verdict
