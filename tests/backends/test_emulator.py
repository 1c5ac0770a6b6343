import numpy as np

import workbench as wb
from workbench.backends import Emulator, Fault

X = np.arange(1, 21, dtype=np.float32)


def case(formula="-x", x=X, **details):
    out = np.full(x.shape, -777, x.dtype)
    return wb.Case(formula, {"x": x}, out, before=out, **details)


def values(run, name="y"):
    assert run.status == "ok", run.message
    return run.case.outputs[name].array


def test_a_formula_from_the_command_line():
    run = wb.backend("emulator:where(position(0) < 16, -x, unwritten)").run(case())
    assert np.array_equal(values(run), np.where(X <= 16, -X, -777)) and run.case.emulated and run.seconds is None
    assert np.array_equal(values(wb.backend("emulator").run(case())), -X)


def test_one_fault_fits_each_operator_that_has_it_and_each_member():
    device = Emulator(Fault(replace={"s": "float32(s)"}, op=("ForeachMulScalarList", "ForeachAddScalarList")))
    x = [np.ones(2, np.int32), np.full(2, 2, np.int32)]
    inputs = {"x": x, "s": [np.int64(3), np.int64(2**24 + 1)]}
    for op, right in {"Mul": (3, 2**25), "Add": (4, 2**24 + 2), "Sub": (-2, 1 - 2**24)}.items():
        run = device.run(wb.Case(None, inputs, {"y": x}, op=f"Foreach{op}ScalarList"))
        assert (values(run, "y_0")[0], values(run, "y_1")[0]) == right


def test_tiles_and_cores():
    run = Emulator("100 * core + 10 * tile + lane", tile=4, cores=3).run(case())
    assert values(run).tolist() == [100 * (i // 8) + 10 * (i // 4) + i % 4 for i in range(20)]


def test_faults_compose_and_follow_their_triggers():
    device = Emulator(
        Fault("right + 1", when=lambda case, _: case.inputs["x"].size > 8, log="long route"),
        Fault("right * 2", when=lambda _, switches: switches["fused"]),
        Fault(refuse="no dynamic fusion", when=lambda _, switches: switches["fused"] and switches["dynamic"]),
        switches={"fused": (False, True), "dynamic": (False, True)},
        cost=lambda case, _: case.inputs["x"].size * 1e-6,
    )
    assert np.array_equal(values(device.run(case(x=X[:8]))), -X[:8])
    run = device.run(case(), fused=True)
    assert np.array_equal(values(run), (1 - X) * 2) and run.log == "long route"
    assert run.seconds == 20 * 1e-6 and "model" in run.case.provenance["time"]
    run = device.run(case(), fused=True, dynamic=True)
    assert (run.status, run.message) == ("refused", "no dynamic fusion")


def test_stale_state_comes_from_the_previous_call():
    device = Emulator("right + last_x")
    assert np.array_equal(values(device.run(case(x=X[:5]))), -X[:5])
    assert np.array_equal(values(device.run(case())), np.tile(X[:5], 4) - X)


def test_races_vary_between_calls_and_repeat_with_the_seed():
    def spoiled(seed):
        device = Emulator(Fault("where(raced, garbage, right)", chance=0.5), tile=4, seed=seed)
        return [tuple(np.flatnonzero(values(device.run(case())) != -X)) for _ in range(30)]

    assert spoiled(1) == spoiled(1) != spoiled(2)
    assert {(), (0, 1, 2, 3)} < set(spoiled(1)) <= {(), *(tuple(range(i, i + 4)) for i in range(0, 20, 4))}


def test_an_unknown_operator_is_refused_unless_the_fault_is_a_whole_formula():
    unknown = case(None, op="Mystery")
    assert "not in the catalogue" in Emulator().run(unknown).message
    assert Emulator("right + 1").run(unknown).status == "refused"
    assert np.array_equal(values(Emulator("x + 1").run(unknown)), X + 1)
