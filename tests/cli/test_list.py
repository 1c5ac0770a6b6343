import json

import numpy as np
import pytest
from fixtures.dump_files import write_raw, write_table

from workbench.cli import main

ROW = {"input_shapes": "((8,),)", "input_dtypes": "('fp32',)", "output_shapes": "((8,),)", "output_dtypes": "('fp32',)"}
PLUGIN = """
import pathlib, torch
pathlib.Path(__file__).with_name("ran").touch()
__golden__ = {"e2e": {"own.plain": "plain", "own.hidden": "hidden"}}
def plain(x0): return torch.exp(x0) + 1
def hidden(x): return torch.tensor([float(repr(value)) for value in x.tolist()])
"""


def listed(capsys, *words):
    status = main(["list", *map(str, words), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_each_row_says_how_it_will_be_judged(tmp_path, capsys):
    rows = [ROW | {"testcase_name": op, "op_name": op} for op in ("gelu", "dumped", "unknown")]
    for role in ("dyn_input", "dyn_output", "golden"):
        write_raw(tmp_path / f"dumped_{role}_0.bin", np.ones(8, np.float32))
    status, found = listed(capsys, table := write_table(tmp_path / "t.csv", *rows))
    assert status == 0 and [row["evidence"] for row in found] == ["formula", "golden", "none"]
    assert "not in the catalogue" in found[2]["obstacle"]
    assert listed(capsys, table, "--formula", "x0")[1][2]["evidence"] == "formula"
    assert main(["list", str(table)]) == 0 and "its golden" in capsys.readouterr().out


def test_a_dump_that_cannot_be_read_changes_the_exit_status(tmp_path, capsys):
    for role in ("dyn_input", "dyn_output"):
        write_raw(tmp_path / f"short_{role}_0.bin", np.ones(3, np.float32))
    status, (row,) = listed(capsys, write_table(tmp_path / "t.csv", ROW | {"testcase_name": "short", "op_name": "abs"}))
    assert status == 3 and "holds 3" in row["error"]


def test_only_a_plugin_that_is_named_is_run(tmp_path, capsys):
    pytest.importorskip("torch")
    (tmp_path / "golden.py").write_text(PLUGIN)
    row = {"tensor_view_shapes": "((8,),(8,))", "tensor_dtypes": "('fp32',)", "output_tensor_indexes": "(1,)"}
    table = write_table(tmp_path / "t.csv", *(row | {"api_name": op} for op in ("own.plain", "own.hidden")))
    assert [row["evidence"] for row in listed(capsys, table)[1]] == ["none", "none"]
    assert not (tmp_path / "ran").exists()
    found = listed(capsys, table, "--plugin", tmp_path / "golden.py")[1]
    assert [row["evidence"] for row in found] == ["trace", "reference function"]
