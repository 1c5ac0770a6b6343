"""PyTorch's and ONNX Runtime's CPU kernels are sound, apart from defects that a NumPy model confirms."""

import numpy as np
import pytest
from stock import defects, sweep
from stock.draw import Draw

import workbench as wb
from workbench.check.cases import is_sound, reproduces, wrong_elements
from workbench.formula import catalogue

for package in ("torch", "onnx", "onnxruntime"):
    pytest.importorskip(package)
pytorch, onnx = pytest.importorskip("stock.pytorch"), pytest.importorskip("stock.onnx_runtime")

DRAW = Draw(0, 1031)
WIDE, IMAGE, CHANNELS = DRAW.wide(), DRAW.real(3, 8, 19, 21) + 30, DRAW.real(8)
PRACTICES = [
    *((onnx, onnx.node(name, WIDE), "float32", "absolute") for name in ("Elu", "Celu", "Selu", "HardSwish", "Sigmoid")),
    (onnx, onnx.node("Sin", WIDE), "float64", "absolute"),
    (onnx, onnx.node("BatchNormalization", IMAGE, CHANNELS, CHANNELS, CHANNELS + 30, CHANNELS**2), "float32", "folded"),
    (onnx, onnx.node("GroupNormalization", IMAGE + 70, CHANNELS, CHANNELS, num_groups=2), "float32", "squares"),
    (pytorch, pytorch.call("erf", WIDE), "bfloat16", "absolute"),
    (pytorch, pytorch.fn("binary_cross_entropy_with_logits", WIDE, 0 * WIDE, reduction="none"), "float32", "softplus"),
]
NAMES = [entry[0] for _, entry, _, _ in PRACTICES]


@pytest.mark.parametrize("library", [pytorch, onnx], ids=["pytorch", "onnx"])
def test_only_operators_with_a_known_defect_are_accused(library):
    accused = [
        (number, entry[0], dtype)
        for number, entry, dtype, case in sweep.cases(library, seed=0)
        if not is_sound(case) and not defects.known(entry, dtype)
    ]
    assert not accused


@pytest.mark.parametrize(("library", "entry", "dtype", "word"), PRACTICES, ids=NAMES)
def test_a_standard_practice_is_correct_and_is_named(library, entry, dtype, word):
    diagnosis = wb.diagnose(library.case_of(entry, dtype))
    assert diagnosis.verdict == "correct" and word in diagnosis.summary


@pytest.mark.parametrize(("library", "entry", "dtype", "word"), PRACTICES, ids=NAMES)
def test_a_practice_does_not_hide_fifty_times_its_error(library, entry, dtype, word):
    case = library.case_of(entry, dtype)
    ((name, output),) = case.outputs.items()
    real = wb.emulate(case.replace(outputs={name: wb.Output.blank("float64", output.shape)}))[name].data
    actual = output.array.ravel().copy()
    errors = abs(actual.astype(np.float64) - real)
    # The allowances matter where the results are small.
    place = np.argmax(errors * (abs(real) < np.quantile(abs(real[real != 0]), 0.2)))
    actual[place] = real[place] + 50 * errors[place]
    damaged = case.replace(outputs={name: output.holding(actual)})
    assert np.flatnonzero(wrong_elements(damaged)[name]).tolist() == [place]


def test_a_written_expm1_still_means_it():
    case = onnx.case_of(onnx.node("Elu", WIDE))
    assert is_sound(case) and not is_sound(case.replace(formula=catalogue.formula_for(case)))


def test_a_small_sine_may_not_err_absolutely():
    x = DRAW.unit().astype(np.float32) / 1000
    assert is_sound(wb.Case("sin(x)", {"x": x}, np.sin(x)))
    assert not is_sound(wb.Case("sin(x)", {"x": x}, np.sin(x) + 1 - 1))


@pytest.mark.parametrize(
    ("entry_of", "mechanism"),
    [
        (lambda draw: pytorch.fn("softsign", draw.real()), "intermediate precision"),
        (lambda draw: pytorch.call("pow", draw.unit(), 1.7), "narrowed scalar"),
        (lambda draw: pytorch.call("prod", draw.real(99, 4, 5), 1), "narrow accumulator"),
    ],
)
def test_a_real_defect_is_found_and_predicts_fresh_data(entry_of, mechanism):
    entry, fresh = entry_of(Draw(0, 131)), entry_of(Draw(1, 131))
    case = pytorch.case_of(entry, "bfloat16")
    finding = wb.diagnose(case).finding
    assert {cause.mechanism for cause in finding.causes if not cause.sound} == {mechanism}
    assert reproduces(pytorch.case_of(fresh, "bfloat16"), finding.formula)
    assert defects.is_modelled(entry, "bfloat16", case) and not defects.is_modelled(fresh, "bfloat16", case)


def test_a_few_last_bits_of_a_layer_norm_are_not_fitted_with_a_region():
    cases = [case for _, _, _, case in sweep.cases(pytorch, 92) if case.op == "torch.nn.functional.layer_norm"]
    wide = [case for case in cases if any(y.shape == (37, 1031) for y in case.outputs.values())]
    assert {wb.diagnose(case).verdict for case in wide} == {"correct"}
