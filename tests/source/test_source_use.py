"""The command, the leads, and folders as users really have them."""

import json

import numpy as np
import pytest
from fixtures.source_trees import (
    ATTRIBUTES,
    BY_SCALAR_TYPE,
    NO_OUTPUT,
    SCALED,
    header,
    kernel,
    operator,
    proto,
    tiling,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.cli import main
from workbench.edits.mechanisms import MECHANISMS
from workbench.present.report import render
from workbench.solve.diagnosis import Cause
from workbench.source import leads
from workbench.source.checks import CHECKS
from workbench.source.cpp import SourceFile, bracketed

LIBRARY = (
    operator("HalveInplace", NO_OUTPUT)
    | operator("NegateInplace", NO_OUTPUT)
    | operator("ScaleList", SCALED, more=kernel(BY_SCALAR_TYPE))
    | operator("ShiftList", SCALED, more=kernel(BY_SCALAR_TYPE))
    | operator("Blur", attributes=ATTRIBUTES, more={"op_host/op_tiling.cpp": tiling("use(*attrs->GetFloat(0));")})
    | operator("Glow")
)


@pytest.fixture
def library(tmp_path):
    return write(tmp_path / "library", LIBRARY)


def test_json_and_exit_statuses(library, capsys):
    assert main(["check-source", str(library), "--json"]) == 1
    hits = json.loads(capsys.readouterr().out)
    assert {hit["operator"] for hit in hits} == {"HalveInplace", "NegateInplace", "ScaleList", "ShiftList", "Blur"}
    for hit in hits:
        assert hit["severity"] == "error" and hit["check"] and hit["remedy"]
        assert (library / hit["file"]).read_text().split("\n")[hit["line"] - 1].strip() == hit["code"]
    assert main(["check-source", str(library / "glow"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == []


@pytest.mark.parametrize(
    "path, cause", [("absent", "no such folder"), ("empty/a.h", "is a file"), ("empty", "no OpDef")]
)
def test_unusable_input(tmp_path, capsys, path, cause):
    write(tmp_path, {"empty/a.h": "int a;"})
    assert main(["check-source", str(tmp_path / path)]) == 2
    assert cause in capsys.readouterr().err


def test_many_notes_are_counted_in_the_terminal_and_listed_in_a_report(tmp_path, capsys):
    for number in range(20):
        write(tmp_path, operator(f"Op{number}", more={"op_host/op_infershape.cpp": ""}))
    assert main(["check-source", str(tmp_path), "--report", str(tmp_path / "report.md")]) == 0
    shown = capsys.readouterr().out
    assert "20 notes" in shown and "Op19" not in shown and "Op19" in (tmp_path / "report.md").read_text()
    main(["check-source", str(tmp_path), "--notes"])
    assert "Op19" in capsys.readouterr().out


def test_source_text_stays_text_in_a_page(tmp_path):
    write(tmp_path, operator("Halve", 'this->Input("<b>x</b>").AutoContiguous();'))
    page = wb.check_source(tmp_path).report(tmp_path / "report.html").read_text()
    assert "&lt;b&gt;x" in page and "<b>x" not in page


def test_one_folder_gives_what_the_tree_gives_for_it(library):
    whole = [(hit.file, hit.line, hit.message) for hit in wb.check_source(library) if hit.operator == "ScaleList"]
    alone = [(f"scalelist/{hit.file}", hit.line, hit.message) for hit in wb.check_source(library / "scalelist")]
    assert alone == whole != []


def test_tests_and_builds_are_skipped_and_links_are_followed_once(tmp_path):
    write(
        tmp_path, operator("Trial", NO_OUTPUT, folder="tree/tests") | operator("Copy", NO_OUTPUT, folder="tree/build")
    )
    write(tmp_path, {"real/aclnn_halve.h": header("HalveInplace", "const aclTensorList *x")})
    for name, target in (("include", "real"), ("include2", "real"), ("loop", "tree")):
        (tmp_path / "tree" / name).symlink_to(tmp_path / target)
    assert [hit.file for hit in wb.check_source(tmp_path / "tree")] == ["include/aclnn_halve.h"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_windows_files_give_the_same_hits(library, encoding):
    for name, text in LIBRARY.items():
        (library / name).write_text(f"// 算子定义\n{text}", encoding="utf-8")
    clean = wb.check_source(library).hits
    for name, text in LIBRARY.items():
        (library / name).write_text(f"// 算子定义\n{text}", encoding=encoding, newline="\r\n")
    assert wb.check_source(library).hits == clean != []


@given(st.data())
def test_half_written_files_never_crash_a_check(tmp_path_factory, data):
    files = LIBRARY | {
        "aclnn_a.h": header("A", "const aclTensor *x"),
        "blur/op_graph/op_proto.h": proto("Blur", ATTRIBUTES),
    }
    for name, text in files.items():
        cut, lost = data.draw(st.tuples(st.integers(0, len(text)), st.sampled_from((1, 9, 999))))
        files[name] = text[:cut] + text[cut + lost :]
    tree = write(tmp_path_factory.mktemp("tree"), files | operator("Whole", NO_OUTPUT))
    assert "Whole" in {hit.operator for hit in wb.check_source(tree).errors}


def listed(items):
    return st.lists(items, min_size=1, max_size=4)


ITEMS = st.recursive(
    st.sampled_from(["a", "p->q", '"),("', "','", "1 < 2", r'"\""']),
    lambda inner: st.builds(str.format, st.sampled_from(["({})", "[{}]", "{{{}}}"]), listed(inner).map(", ".join)),
    max_leaves=10,
)


@given(listed(ITEMS))
def test_brackets_split_only_at_their_own_commas(items):
    call = f"f({', '.join(items)})"
    assert bracketed(call + ".g(1);", 1) == (items, len(call))


def test_comments_go_and_strings_and_lines_stay(tmp_path):
    file = SourceFile(tmp_path, 'a("//kept"); /* one\ntwo */ b(\'"\'); // "\nc(1\'000);')
    assert file.code.split() == ['a("//kept");', "b('\"');", "c(1'000);"]
    assert file.line(file.code.index("c(")) == 3


def diagnosis(op, *mechanisms):
    case = wb.Case("x * 2", {"x": np.ones(2)}, np.ones(2), op=op)
    finding = wb.Finding("y = x", "exact", 2, 2, tuple(Cause(mechanism, mechanism) for mechanism in mechanisms))
    return wb.Diagnosis(case, "defect" if mechanisms else "unexplained", "", finding=finding if mechanisms else None)


@pytest.mark.parametrize(
    "op, mechanisms, hits, others, siblings",
    [
        ("aclnnScaleList", ["narrowed scalar"], ["ScaleList"], [], ["ShiftList"]),
        ("halve_inplace", ["unwritten"], ["HalveInplace"], [], ["NegateInplace"]),
        ("Blur", ["wrong formula"], ["Blur"], [], []),
        ("Blur", ["overrun"], [], ["Blur"], []),
        ("Blur", [], [], ["Blur"], []),
        ("Glow", ["unwritten"], [], [], []),
        (None, ["narrowed scalar"], [], [], ["ScaleList", "ShiftList"]),
        (None, ["wrong constant"], [], [], []),
    ],
)
def test_leads(library, op, mechanisms, hits, others, siblings):
    found = leads(diagnosis(op, *mechanisms), library)
    operators = [[hit.operator for hit in group] for group in (found.hits, found.others, found.siblings)]
    assert operators == [hits, others, siblings]
    assert ("Hints, not proof" in render(found)) == any(operators)


def test_diagnose_lists_leads(library, tmp_path, capsys):
    x = np.arange(1, 400, 3, dtype=np.int32)
    y = x * np.int32(np.float32(1_605_116_159))
    wb.save(wb.Case("x * s", {"x": x, "s": 1_605_116_159}, y, name="scale_list"), tmp_path / "dump")
    assert main(["diagnose", str(tmp_path / "dump"), "--source", str(library), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)["source"]
    assert [hit["operator"] for hit in found["hits"] + found["siblings"]] == ["ScaleList", "ShiftList"]
    assert found["proof"] is False


def test_checks_name_only_mechanisms_that_a_diagnosis_can_give():
    assert {mechanism for check in CHECKS for mechanism in check.mechanisms} <= set(MECHANISMS)
