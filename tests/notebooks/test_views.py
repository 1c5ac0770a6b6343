"""The views, worked through their controls, against kernels written in plain NumPy."""

import base64
import html
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from workbench import demo

HOSTILE = "<script>alert(1)</script>"


def said(view):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", view.panel.value, flags=re.S))


def press(view, label, number=0):
    def buttons(widget):
        found = [widget] if getattr(widget, "description", "") == label and hasattr(widget, "click") else []
        return found + [button for child in getattr(widget, "children", ()) for button in buttons(child)]

    buttons(view.widget)[number].click()


def wrong_pixels(view):
    picture = base64.b64decode(re.search(r"base64,([^\"]+)", view.panel.value)[1]).decode()
    image = Image.open(io.BytesIO(base64.b64decode(re.search(r"base64,([^\"]+)", picture)[1])))
    return int((np.array(image) == (0xD5, 0x5E, 0)).all(axis=-1).sum())


def doubled(shape, *wrong, name="doubled"):
    x = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    y = np.array(x * 2)
    for index in wrong:
        y[index] = -7.5
    return wb.Case("x * 2", {"x": x}, y, name=name)


def narrowing(x, s):
    return x * np.int64(np.float32(s)).astype(np.int32)


def scaled(size):
    x = np.random.default_rng(0).integers(1, 2**20, size, np.int32)
    return wb.Case("x * s", {"x": x, "s": 1605116159}, narrowing(x, 1605116159))


@pytest.mark.parametrize("shape", [(1_000_003,), (1001, 999), (333_333, 3), (7, 1, 11, 13), (1,), ()])
def test_explorer_shows_one_wrong_element_and_its_bits(shape):
    index = tuple(n - 1 for n in shape)
    view = wb.MismatchExplorer(doubled(shape, index))
    assert f"1 of {int(np.prod(shape)):,} element" in said(view) and f"y{list(index)}" in said(view)
    assert wrong_pixels(view) >= 16
    assert "1 10000001 11100000000000000000000" in said(view)  # -7.5


def test_explorer_slices_steps_and_zooms():
    view = wb.MismatchExplorer(doubled((64, 100), (3, 5), (40, 99), (41, 0)))
    visited = []
    for label in ("Next mismatch",) * 3 + ("Previous mismatch",):
        press(view, label)
        visited.append(view.element.value)
    assert visited == ["40, 99", "41, 0", "3, 5", "41, 0"]
    press(view, "Zoom in")
    assert "1 of 400 elements wrong in y[33:49, 0:25]" in said(view)
    view.axes[0].value = 0, 2
    assert "0 of 75 elements" in said(view) and not wrong_pixels(view)


def test_explorer_counts_agree_with_numpy_on_random_windows():
    random = np.random.default_rng(1)
    mask = random.random((9, 14, 33)) < 0.1
    view = wb.MismatchExplorer(doubled(mask.shape, mask))
    for _ in range(10):
        for axis, length in zip(view.axes, mask.shape):
            axis.value = sorted(random.integers(length, size=2).tolist())
        part = mask[tuple(slice(axis.lower, axis.upper + 1) for axis in view.axes)]
        assert f"doubled{part.sum():,} of {part.size:,} element" in said(view)


def test_explorer_tells_rounding_from_wrong_and_survives_a_bad_index():
    x = np.random.default_rng(0).standard_normal((50, 300), np.float32)
    view = wb.MismatchExplorer(wb.Case("sum(x, axis=1)", {"x": x}, x.sum(axis=1)))
    assert "0 of 50 elements wrong" in said(view) and "within rounding error" in said(view)
    for typed in ("50", "1, 2", "one", "", HOSTILE):
        view.element.value = typed
        assert "there is no element" in said(view) and "<script" not in view.panel.value
    view.element.value = " [-1] "
    assert "y[49]" in said(view)


def test_views_take_lists_empty_outputs_goldens_and_solved_scalars():
    x = [np.arange(1, 9, dtype=np.float32), np.empty(0, np.float32)]
    listed = wb.Case("x + 1", {"x": x}, [x[0] + 2, x[1]])
    view = wb.MismatchExplorer(listed)
    assert "8 of 8 elements wrong in y_0" in said(view)
    view.output.value = "y_1"
    assert "no elements" in said(view)
    assert "0 of 8 elements match" in said(wb.HypothesisBench(listed))
    golden = wb.Case(None, {}, x[0], golden=np.where(x[0] == 3, 9, x[0]))
    assert "1 of 8 elements wrong" in said(wb.MismatchExplorer(golden))
    assert "7 of 8 elements match" in said(wb.HypothesisBench(golden))
    solved = wb.diagnose(wb.Case("x * s", {"x": x[0], "s": None}, x[0] * 3))
    assert "0 of 8 elements wrong" in said(wb.MismatchExplorer(solved))


@pytest.mark.parametrize("view", ["MismatchExplorer", "HypothesisBench"])
def test_a_case_that_cannot_be_judged_is_refused(view):
    for subject, cause in [("path", "needs a Case"), (doubled((4,)).with_inputs(), "has not run")]:
        with pytest.raises(wb.InputError, match=cause):
            getattr(wb, view)(subject)


def test_bench_follows_edits_and_typed_formulas():
    view = wb.HypothesisBench(scaled(500))
    assert "does not fit 0 of 500" in said(view)
    view.edits["s passes through float32"].value = True
    assert "reproduces the dump 500 of 500" in said(view)
    view.formula.value = "where(position() < 123, x * 1605116160, 0)"
    assert "does not fit 123 of 500" in said(view)
    for typed in ("x +", "nothing * 2", "__import__('os').getpid()", "x @ x @ x", ""):
        view.formula.value = typed
        assert "cannot be used" in said(view) and "500" not in said(view).replace("(500,)", "")
    view.formula.value = "garbage"
    assert "does not fit 0 of 500" in said(view)


def test_bench_edits_compose():
    a, b, c = np.random.default_rng(0).standard_normal((3, 400)).astype(np.float16)
    view = wb.HypothesisBench(wb.Case("a * b + c", {"a": a, "b": b, "c": c}, (a * b + c).astype(np.float32)))
    view.edits["each multiply is rounded to float16"].value = True
    assert view.match.exact < 400
    view.edits["each add is rounded to float16"].value = True
    assert view.match.exact == 400


@pytest.mark.parametrize("case", demo.cases(), ids=lambda case: case.name)
def test_every_edit_can_be_on_together_with_those_before_it(case):
    view = wb.HypothesisBench(case)
    for box in view.edits.values():
        box.value = True
        assert not view.problem, box.description


def test_bench_counts_the_gaps():
    x, storage = np.arange(1, 5, dtype=np.float32), np.zeros(8, np.float32)
    storage[::2], storage[1] = -x, 9
    view = wb.HypothesisBench(wb.Case("-x", {"x": x}, storage[::2], before=np.zeros(8, np.float32)))
    assert "does not fit 4 of 4" in said(view) and "1 element not as predicted" in said(view)


def test_bench_says_when_it_samples_and_the_sample_holds_a_lone_mismatch():
    view = wb.HypothesisBench(doubled((600_000,), 345_678))
    view.formula.value = "x + x"
    assert "sampled elements" in said(view) and view.match.exact == view.match.checked - 1
    view.formula.value = "where(position() == 345678, -7.5, x * 2)"
    assert "fits the sample" in said(view) and "reproduces the dump" not in said(view)
    press(view, "Check every element")
    assert "reproduces the dump 600,000 of 600,000 elements" in said(view)


def test_sweep_runs_the_backend_and_finds_the_boundary():
    calls = []
    view = wb.SweepSlider(scaled(64), lambda x, s: calls.append(s) or narrowing(x, s))
    assert "fails s = 1,605,116,159" in said(view)
    view.slider.value = 1000
    assert calls[-1] == 1000 and "passes s = 1,000" in said(view)
    view.setting.value = "16,777,219"
    assert calls[-1] == 2**24 + 3 and "fails" in said(view)
    view.setting.value = "1.5"
    assert "not a whole number" in said(view)
    view.setting.value = str(2**70)
    assert "not run" in said(view)
    assert view.find_boundary().boundary == (2**24, 2**24 + 1)


def test_sweep_runs_once_for_each_action_and_remembers_a_rare_failure():
    calls = []
    view = wb.SweepSlider(doubled((8,)), lambda x: calls.append(x) or x * (2 + (len(calls) == 2)))
    for _ in range(3):
        press(view, "Run again")
    assert len(calls) == 4 and "failed 1 of 4 runs" in said(view) and "✗ 8" in said(view)


def test_sweep_moves_a_list_of_scalars_together():
    case, s = scaled(16), wb.Scalar.of(1605116159)
    x, y = case.inputs["x"], case.outputs["y"]
    view = wb.SweepSlider(wb.Case("x * s", {"x": [x, x], "s": [s, s]}, [y, y]), wb.Emulator("x * int32(float32(s))"))
    assert view.find_boundary().boundary == (2**24, 2**24 + 1)


def wraps_at_16_bits(x):
    return 2 * x.ravel()[np.arange(x.size) % 65536].reshape(x.shape)


def raises_above_300(x):
    assert len(x) <= 300
    return x * 2


@pytest.mark.parametrize(
    ("shape", "kernel", "boundaries"),
    [
        ((64, 100), wraps_at_16_bits, [(1024, 1025)]),
        ((120_000,), lambda x: np.where(np.arange(len(x)) < 100_000, x * 2, 0), [(100_000, 100_001)]),
        ((100,), lambda x: x * (2 + (len(x) < 20)), [(20, 19)]),
        ((100,), raises_above_300, [(300, 301)]),
        ((100,), lambda x: raises_above_300(x) + (len(x) < 20), [(20, 19), (300, 301)]),
    ],
)
def test_sweep_of_a_length_finds_each_boundary_at_the_cases_own_size(shape, kernel, boundaries):
    view = wb.SweepSlider(doubled(shape), kernel, f"x.shape[{len(shape) - 1}]")
    assert view.slider.value == shape[-1]
    assert view.find_boundary().boundaries == boundaries
    assert all(f"boundarypasses at {good:,}, " in said(view) for good, _ in boundaries)


def test_sweep_takes_a_diagnosis_and_a_negative_scalar():
    def kernel(x, s):
        return x * max(s, -128)

    x = np.arange(1, 9, dtype=np.int64)
    view = wb.SweepSlider(wb.diagnose(wb.Case("x * s", {"x": x, "s": -500}, kernel(x, -500))), kernel)
    assert "fails s = -500" in said(view) and view.find_boundary().boundary == (-128, -129)


def test_explorer_shows_an_overrun_and_every_input():
    inputs = {name: np.full((4, 8), number, np.float32) for number, name in enumerate("abcdef")}
    storage = np.zeros((4, 10), np.float32)
    storage[:, :9] = 15
    view = wb.MismatchExplorer(wb.Case("a + b + c + d + e + f", inputs, storage[:, :8], before=storage * 0))
    assert "4 outside the view changed" in said(view) and '<header class="wb-bad"' in view.panel.value
    assert all(f"{name}float32{number}.0" in said(view) for number, name in enumerate("abcdef"))


def test_explorer_keeps_its_map_after_a_bad_index_and_takes_an_index_as_it_prints_it():
    view = wb.MismatchExplorer(doubled((2, 3, 4, 5), (1, 2, 3, 4), (0, 0, 0, 1)))
    view.element.value = "9, 9"
    assert "there is no element" in said(view) and wrong_pixels(view)
    press(view, "Next mismatch")
    assert not view.problem and view.element.value == "1, 2, 3, 4"
    view.element.value = "y[1, 2, 3, 0]"
    assert "y[1, 2, 3, 0]equal" in said(view)


def test_bench_keeps_a_tick_and_forgets_an_old_result():
    view = wb.HypothesisBench(scaled(500))
    box = view.edits["s passes through float32"]
    view.formula.value = "s * x"  # a click on the box first takes the focus from the formula, which submits it
    box.value = True
    assert view.match.exact == 500
    view.formula.value = "x * s + 0"
    assert view.match.exact == 500
    view.formula.value = "x *"
    assert (view.match.exact, view.hypothesis) == (0, "")


def test_sweep_of_a_magnitude_finds_the_overflow():
    def kernel(x):
        return np.log1p(np.exp(x))

    x = np.ones(2000, np.float32)
    passing, failing = (
        wb.SweepSlider(wb.Case("logaddexp(x, 0)", {"x": x}, x), kernel, "max(abs(x))").find_boundary().boundary
    )
    assert 88 < passing < failing < 90


@pytest.fixture
def campaign(tmp_path):
    for number in range(10):
        case = scaled(32).replace(name=HOSTILE) if number == 7 else doubled((4,), name=f"fine_{number}")
        wb.save(case, tmp_path / "cases" / (f"fine_{number}" if number != 7 else "odd <b>"))
    return tmp_path / "cases"


def test_table_filters_pages_and_opens_a_case(campaign):
    view = wb.CampaignTable(wb.triage(campaign, jobs=1, progress=False))
    assert "passes through float32" in said(view) and "s" in view.case.inputs
    press(view, "Diagnose in full")
    assert "32 of 32 elements bit for bit" in said(view)
    assert "<script" not in view.picture() and "odd <b>" not in view.picture()
    press(view, "Next")
    press(view, "Open", 1)
    assert view.case.name == "fine_9" and "correct" in said(view)
    view.search.value = "FINE_3 float32"
    press(view, "Open")
    assert view.case.name == "fine_3" and "1 to 1 of 1 case" in view.picture()
    view.show.value = "defect"
    assert "No case matches" in view.picture()


def test_picker_opens_picks_investigates_and_reports(campaign, tmp_path, monkeypatch, blank_plots):
    monkeypatch.chdir(tmp_path)
    view = wb.DumpPicker()
    view.path_box.value = f' "{campaign}" '
    assert len(view.case_picker.options) == 10 and view.diagnosis.verdict == "correct"
    view.formula_box.value = "x * 3"
    assert view.diagnosis.verdict == "defect"
    view.formula_box.value = ""
    view.case_picker.index = 9
    assert "passes through float32" in said(view) and "<script" not in view.picture()
    press(view, "Investigate")
    assert "pick a backend" in said(view) and "passes through float32" in said(view)
    view.backend_picker.value, view.backend_box.value = "emulator", "x * int32(float32(s))"
    press(view, "Investigate")
    assert "scalars" in view.result().depends_on
    press(view, "Write the report")
    (report,) = (tmp_path / "reports").glob("*.html")
    assert "Attribution chain" in report.read_text() and str(report) in said(view)
    view.path_box.value = "no such dump"
    with pytest.raises(wb.InputError, match="no such dump"):
        view.result()


def test_table_gives_the_reason_for_each_failure_and_follows_its_filter(campaign):
    case = doubled((40,))
    wb.save(wb.Case("x * 2", case.inputs, case.outputs, golden=case.inputs["x"].array * 3), campaign / "gold")
    (wb.save(case, campaign / "unreadable") / "x.bin").unlink()
    view = wb.CampaignTable(wb.triage(campaign, jobs=1, progress=False))
    verdicts = re.findall(r'class="wb-marked wb-(\w+)">([^<]+)', view.picture())[:4]
    assert verdicts == [("bad", "defect"), ("bad", "wrong golden"), ("undecided", "error"), ("good", "correct")]
    press(view, "Open", 1)
    assert "the kernel is correct, but the golden is wrong" in said(view)
    view.search.value = "defect"
    assert "s" in view.case.inputs and "passes through float32" in said(view)
    view.search.value = "nothing like it"
    assert not said(view).strip()


def test_picker_never_shows_or_overwrites_the_result_of_another_dump(tmp_path, monkeypatch, blank_plots):
    monkeypatch.chdir(tmp_path)
    first, second = (wb.save(doubled((40,)), Path(parent, "dump")) for parent in "ab")
    view = wb.DumpPicker(first)
    view.formula_box.value = "x * 3"
    press(view, "Write the report")
    view.path_box.value = str(second)
    assert view.diagnosis.verdict == "correct"
    for values, verdict, submit in [(0, "defect", "Enter"), (2, "correct", "Write the report")]:
        (second / "y.bin").unlink()
        (view.case.inputs["x"].array * values).tofile(second / "y.bin")
        view.path_box._handle_custom_msg({"event": "submit"}, []) if submit == "Enter" else press(view, submit)
        assert said(view).count(verdict) and view.diagnosis.verdict == verdict
    assert ["**defect" in path.read_text() for path in sorted(Path("reports").glob("*.md"))] == [True, False]
    view.path_box.value = "nowhere"
    assert str(tmp_path / "nowhere") in said(view)


def test_picker_takes_a_reference_and_keeps_what_was_typed_when_its_cell_runs_again(tmp_path):
    case = doubled((40,))
    dump = wb.save(case.replace(formula=None, op="NotInTheCatalogue"), tmp_path / "dump")
    (tmp_path / "right.py").write_text("def twice(x):\n    return x * 2\n")
    view = wb.DumpPicker("")
    view.path_box.value = str(dump)
    view.reference_box.value = f"{tmp_path}/right.py:twice"
    assert wb.DumpPicker("", previous=view).diagnosis.verdict == "correct"
    assert wb.DumpPicker(dump, previous=view).diagnosis.verdict == "undecided"
    assert wb.DumpPicker(dump, reference=lambda x: x * 3).diagnosis.verdict == "defect"
