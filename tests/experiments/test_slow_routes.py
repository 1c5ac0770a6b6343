import json
import time

import numpy as np
import pytest

import workbench as wb
from workbench.backends import Emulator
from workbench.cli import main
from workbench.examples.strided_mul import RULES, ModelledMul, controls, slow_cases
from workbench.experiments.slow_routes import Route, RoutingRule
from workbench.experiments.slow_routes.layouts import Operand, describe_operands, laid_out, layouts_across
from workbench.experiments.slow_routes.rules import fit
from workbench.experiments.slow_routes.timing import Speedup, Timing

SMALL = controls((8, 38, 64))[0]


@pytest.fixture(scope="module")
def study():
    return wb.study_routes(slow_cases(), backend=ModelledMul(), controls=controls(), rules=RULES)


def test_the_fitted_rule_reroutes_the_slow_cases_and_no_control(study):
    assert study.verdict == "slow route" and "cost model" in study.summary
    assert [round(timing.speedup.ratio, 1) for timing in study.having("case")] == pytest.approx([4.4, 1.7], abs=0.11)
    assert [study.rule.reroutes(timing) for timing in study.having("case", "control")] == [True] * 2 + [False] * 5
    assert {timing.values for timing in study.timings} == {"identical"}
    assert [link.status for link in study.links] == ["implicated"] * 2


def test_the_proposed_rule_slows_calls_that_the_merged_rule_leaves(study):
    proposed, merged = study.scores["proposed"], study.scores["merged"]
    assert len(proposed.harmed) > len(merged.harmed) and len(proposed.missed) < len(merged.missed)
    assert not proposed.controls_rerouted and not merged.controls_rerouted
    assert [timing.name for timing in study.score("run < 32").controls_rerouted] == ["table of 32"]


def test_the_logs_show_the_build_and_that_the_control_was_not_rerouted():
    builds = {"built-in": ModelledMul(), "rebuilt": ModelledMul(RULES["merged"], seed=1)}
    slow, control = wb.study_routes(slow_cases()[1], builds, controls=SMALL, sweep=0).timings
    assert slow.evidence == (("inputAllContiguous:0", "OPS_MATH"), ("inputAllContiguous:1", "OPS_MATH_CUSTOM"))
    assert (control.evidence[1][0], control.outcome) == ("inputAllContiguous:0", "no difference")


@pytest.mark.parametrize(
    ("shape", "strides", "numbers"),
    [
        ((1, 4800, 1), (312000, 65, 1), (381, 4800, 1, 65)),
        ((4800, 4), (9, 1), (381, 19200, 4, 9)),
        ((381, 4800, 4), (1, 381, 381 * 4800), (1, 381 * 19200, 381 * 19200, 0)),
        ((381, 4800, 1), (0, 2, 1), (4, 381 * 4800, 1, 2)),
    ],
)
def test_an_operand_is_described_by_four_numbers(shape, strides, numbers):
    result = (381, 4800, 1 if numbers[-1] == 65 else 4)
    assert Operand.of("x", shape, strides, result)[1:] == numbers


def test_a_swept_case_has_the_layout_that_was_asked_for():
    for layout in layouts_across(SMALL)[::97]:
        assert describe_operands(laid_out(SMALL, layout))[1] == layout


@pytest.mark.parametrize("rounds", [3, 12])
def test_intervals_cover_the_truth(rounds):
    random = np.random.default_rng(rounds)
    found = [Speedup.of(*random.lognormal(0, 0.1, (2, rounds)) * [[1.3], [1]]) for _ in range(400)]
    assert sum(each.low <= 1.3 <= each.high for each in found) >= 390


def test_a_route_against_itself_is_no_different_under_drift_and_spikes():
    random, calls = np.random.default_rng(0), iter(range(10**6))

    def cost(case, switches):
        spike = 8 if random.random() < 0.1 else 1
        return (2 + np.sin(next(calls) / 20)) * spike * random.lognormal(0, 0.1)

    device, case = Emulator(cost=cost), wb.Case("-x", {"x": np.ones(4)}, np.ones(4))
    verdicts = [wb.study_routes(case, {"a": device, "b": device}, sweep=0, seed=n).verdict for n in range(20)]
    assert verdicts.count("no difference") >= 19


def test_noise_that_could_hide_a_difference_is_not_called_no_difference():
    assert Speedup.of([1, 3, 9], [8, 1, 2]).outcome == "inconclusive"
    assert Speedup.of([1.02] * 12, [1] * 12).outcome == "no difference"


def test_plain_functions_are_timed_and_their_values_compared():
    def slow(a, b):
        time.sleep(0.003)
        return a * b

    case = wb.Case("a * b", {"a": np.full(8, 0.3, np.float32), "b": np.full(8, 3, np.float32)}, np.ones(8, np.float32))
    assert wb.study_routes(case, {"old": slow, "new": lambda a, b: a * b}, sweep=0).verdict == "slow route"
    assert wb.study_routes(case, {"old": slow, "new": lambda a, b: a + b}, sweep=0).verdict == "values differ"
    with pytest.raises(wb.InputError, match="'new' refused"):
        wb.study_routes(case, {"old": slow, "new": lambda a, b: 1 / 0})


def test_pytorch_is_really_timed():
    pytest.importorskip("torch")
    study = wb.study_routes(SMALL, backend=wb.backend("torch", isolate=False), sweep=0)
    assert (study.source, study.timings[0].values) == ("measured", "identical")
    assert len(set(study.timings[0].times[0])) > 1


@pytest.mark.parametrize(
    ("routes", "cause"),
    [
        ({"a": Emulator(), "b": Emulator()}, "cost model"),
        ({"a": ModelledMul(), "b": lambda a, b: a * b}, "modelled time"),
        ({"a": ModelledMul()}, "two routes"),
        ({"a": ModelledMul(), "b": Route(ModelledMul(), {"fast": True})}, "no switch"),
        (None, "no two routes"),
    ],
)
def test_routes_that_cannot_be_compared_are_refused(routes, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.study_routes(SMALL, routes)


@pytest.mark.parametrize(
    "text",
    ["Factor ≥ 8, count ≥ 256, and run < 32", "factor>=8 && numel=>256 & !(run>=32)", "8 <= factor < 1e9 AND run = 1"],
)
def test_a_rule_is_read_as_people_type_it(text):
    operands = [Operand("x", 8, 256, 1, 2), Operand("x", 7, 256, 1, 2), Operand("x", 8, 256, 32, 40)]
    assert RoutingRule(text).fires(operands).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "text", ["", "numel >= 1,500", "stride > 2", "factor", "factor >= 'a'", "sum(run) > 1", "open('f') == 1", "run <"]
)
def test_anything_else_is_refused_as_a_rule(text):
    with pytest.raises(wb.InputError, match="the rule"):
        RoutingRule(text)


LONG = """case,route,time_us,shape,strides,other_shape,control,log
big,strided,79.0,"[1, 4800, 1]","[312000, 65, 1]","[381, 4800, 1]",no,x inputAllContiguous:0.
big,strided,79.5,,,,,
big,strided,78.5,,,,,
big,contiguous,18.0,,,,,OPS_MATH_CUSTOM inputAllContiguous:1
big,contiguous,18.1,,,,,
big,contiguous,17.9,,,,,
"""
SAVED = [
    LONG,
    LONG + "Total,,291.0,,,,,\n",
    LONG.replace("time_us", "time").replace("log\n", "log\n,,(µs),,,,,\n"),
    "case,factor,numel,run,gather,strided,copy\n,,,,,ms,us\nbig,381,4800,1,65,0.079,18\nTotal:,,,,,0.079,18\n",
    LONG.replace("big,strided,79.5", "BIG ,Strided,７９．５"),
    "\ufeffMul timings\n\n" + LONG.replace("case,route,time_us", "Case,Route,Time (µs)").replace("\n", "\r\n\r\n"),
    "\n".join([LONG.splitlines()[0], *sorted(LONG.splitlines()[1:])]),
    "name;factor;numel;run;gather;Contiguous [ms];Strided [ms]\nbig;381;4.800;1;65;0,018;0,079\n",
    "case\troute\ttime\tshape\tstrides\tb_shape\n"
    "big\tStrided\t79 us\t1x4800x1\t0 65 1\t381x1x1\nbig\tcopy\t18,000.0 ns\n",
]


@pytest.mark.parametrize("text", SAVED)
def test_a_table_gives_the_same_study_however_it_was_saved(text, tmp_path):
    (path := tmp_path / "times.csv").write_text(text, encoding="utf-8", newline="")
    study = wb.study_routes(path, rules=RULES)
    (timing,) = study.timings
    assert (study.routes[0], study.verdict) == ("strided", "slow route")
    assert (np.median(timing.times[0]), timing.speedup.ratio) == pytest.approx((79e-6, 79 / 18), rel=1e-3)
    assert timing.operands[0][1:] == (381, 4800, 1, 65) and study.scores["merged"].gained == [timing]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LONG.replace("79.5", "fast"), "row 3: 'fast' is not a time"),
        (LONG.replace("79.5", "-1"), "not a time"),
        (LONG.replace("log\n", "log\n,,ms,,,,,\n"), "keep one of the two units"),
        (LONG.replace('"', ""), "more cells than the header"),
        (LONG + "big,third,1,,,,,\n", "3 routes"),
        (LONG.replace("65, 1]", "65]"), "3 axes and 2 strides"),
        ("case;a_us;b_us\nbig;1,234;2,468\n", "decimal mark"),
        ("case,route,time_us\n", "has no timings"),
        ("case,route,time_us\nx,a,1\ny,b,1\n", "both routes"),
        ("case,shape\nx,3\n", "needs the columns"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_the_cause(text, cause, tmp_path):
    (path := tmp_path / "times.csv").write_text(text)
    with pytest.raises(wb.InputError, match=f"times.csv: .*{cause}"):
        wb.study_routes(path)


def test_a_rule_is_fitted_to_a_table(tmp_path):
    rows = [f"{f},{n},1,9,{30 if f >= 64 and n >= 1024 else 7},10" for f in (2, 16, 64, 256) for n in (16, 512, 1024)]
    (path := tmp_path / "times.csv").write_text("\n".join(["factor,numel,run,gather,strided_us,copy_us", *rows]))
    assert wb.study_routes(path).rule.text in ("factor >= 32 and numel >= 1024", "factor >= 64 and numel >= 1024")


def test_a_dense_operand_does_not_stand_in_for_the_size_of_the_call():
    timings = []
    for layout in layouts_across(SMALL)[:2000:41]:
        case = laid_out(SMALL, layout)
        times = (case.outputs["y"].size,), (20_000,)
        timings.append(Timing("", "sweep", describe_operands(case), times, Speedup.of(*times)))
    rule = fit(timings)
    assert rule.reroutes(slow_cases()[1]) and not rule.reroutes(controls((80, 38, 64))[1])


def test_the_command_reads_a_table_and_keeps_its_text_as_text(tmp_path, capsys):
    (path := tmp_path / "times.csv").write_text(LONG.replace("big", "<script>$x^$"))
    page = tmp_path / "routes.html"
    assert main(["routes", str(path), "--rule", "mine: factor > 400", "--json", "--report", str(page)]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["scores"]["mine"]["missed"] == ["<script>$x^$"]
    assert result["timings"][0]["evidence"]["strided"] == ["inputAllContiguous:0"]
    assert "<script>$" not in page.read_text()
    assert main(["routes", str(path), "--route", "contiguous", "--route", "strided"]) == 0
    assert main(["routes"]) == 2


def test_the_report_says_that_its_times_are_modelled(study, tmp_path):
    assert "emulated cost model" in study.report(tmp_path / "routes.html").read_text()


def test_routes_that_agree_on_wrong_values_or_overrun_are_not_called_alike():
    def overrunning(out, a):
        out[...] = -a
        np.lib.stride_tricks.as_strided(out, (9,))[8] = 0

    calls = iter(range(10**6))
    case = wb.Case("-a", {"a": np.ones(8, np.float32)}, np.ones(8, np.float32))

    def verdict(old, new):
        return wb.study_routes(case, {"old": old, "new": new}, sweep=0).verdict

    assert verdict(lambda a: a, lambda a: a) == "wrong values"
    assert verdict(lambda a: -a, overrunning) == "wrong values"
    assert verdict(lambda a: -a, lambda a: a if next(calls) == 7 else -a) == "values differ"


def test_a_case_without_both_times_leaves_a_table_inconclusive(tmp_path):
    (path := tmp_path / "times.csv").write_text("case,old_us,new_us\nfirst,10,20\nsecond,900,\n")
    assert wb.study_routes(path).verdict == "inconclusive"
