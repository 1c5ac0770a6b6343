import numpy as np
import pytest
from fixtures.dump_files import play_board, write_table

import workbench as wb
from workbench.backends.ttk_replay import TtkReplay
from workbench.case import Output

X = np.arange(1, 41, dtype=np.int32)


def through_float32(views, scalars, out):
    narrowed = int(np.clip(float(np.float32(scalars[0])), -(2**31), 2**31 - 1))
    out[...] = (views[0].astype(np.int64) * narrowed).astype(out.dtype)


def muls(s, **output):
    return wb.Case("x * s", {"x": X[::2], "s": s}, Output(X.dtype, (20,), (2,), 0, **output), op="aclnnMuls")


def test_runs_are_queued_and_then_answered_by_content_and_repeat(tmp_path):
    first, case = TtkReplay(tmp_path), muls(3, before=np.full(40, -7, np.int32))
    assert all(first.run(each).message.startswith("pending") for each in (case, case, muls(4)))
    assert first.pending == play_board(tmp_path, through_float32) == 3
    second = wb.backend(f"ttk:{tmp_path}")
    assert second.run(muls(4)).case.outputs["y"].storage[:4].tolist() == [4, 1, 12, 1]
    assert [second.run(case).case.outputs["y"].storage[:4].tolist() for _ in range(2)] == [[3, -7, 9, -7]] * 2
    assert second.run(case).status == "refused" and play_board(tmp_path, through_float32) == 1


def test_a_refusal_by_ttk_is_remembered(tmp_path):
    TtkReplay(tmp_path).run(muls(3))
    (row,) = TtkReplay(tmp_path).rows.values()
    write_table(tmp_path / "result.csv", row | {"precision_status": "OP_API_NOT_FOUND"})
    assert TtkReplay(tmp_path).pending == 0
    (tmp_path / "result.csv").unlink()
    assert TtkReplay(tmp_path).run(muls(3)).message == "TTK reported OP_API_NOT_FOUND"


def test_an_overrun_that_ttk_reports_fails_a_run_with_right_values(tmp_path):
    TtkReplay(tmp_path).run(muls(3))
    (row,) = TtkReplay(tmp_path).rows.values()
    play_board(tmp_path, through_float32)
    assert not TtkReplay(tmp_path).run(muls(3)).overruns
    write_table(tmp_path / "result.csv", row | {"precision_status": "PASS", "memory_oob_status": "FAIL"})
    assert TtkReplay(tmp_path).run(muls(3)).overruns == ("TTK reported memory_oob_status=FAIL",)


def test_someone_elses_table_is_left_alone(tmp_path):
    text = write_table(tmp_path / "cases.csv", {"testcase_name": "mine"}).read_text()
    with pytest.raises(wb.InputError, match="new folder"):
        TtkReplay(tmp_path)
    assert (tmp_path / "cases.csv").read_text() == text


def test_an_investigation_resumes_after_a_trip(tmp_path):
    case = wb.run_emulated(muls(1605116159, before=np.ones(40, np.int32)), "x * int32(float32(s))")
    first = wb.investigate(case, backend=TtkReplay(tmp_path))
    assert first.outcome == "pending" and 0 < play_board(tmp_path, through_float32) <= first.pending
    second = wb.investigate(case, backend=TtkReplay(tmp_path))
    assert not first.depends_on and "scalars" in second.depends_on and "layout" not in second.depends_on
