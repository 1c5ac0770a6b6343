import math

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.errors import InputError
from workbench.readers.files import table
from workbench.readers.literal import literal

KNOWN = ("name", "input_shapes")
CLEAN = 'name,input_shapes\nfirst,"((2,3),)"\nsecond,"((4,),)"\n'
ROWS = [{"name": "first", "input_shapes": "((2,3),)"}, {"name": "second", "input_shapes": "((4,),)"}]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nname;input_shapes\nfirst;((2,3),)\nsecond;((4,),)\n",
        "name\tinput_shapes\t\nfirst\t((2,3),)\t\nsecond\t((4,),)",
        'Nightly cases, by name\n\n Name , Input Shapes\n first , "((2,3),)"\n,\n# retired\nsecond,"((4,),)"\n\n',
        'name,input_shapes\nfirst,"((2,3),)"\nname,input_shapes\nsecond\xa0,"((4,),)"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "t.csv").write_bytes(text.encode())
    assert [row.cells for row in table.read_table(path, KNOWN).rows] == ROWS


def test_the_first_sheet_with_a_header_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("cases")
    for row in (["Title"], [], [None, *KNOWN], *([None, *row.values()] for row in ROWS)):
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert [(row.number, row.cells) for row in table.read_table(path, KNOWN).rows] == list(zip((4, 5), ROWS))
    with pytest.raises(InputError, match="choose one of Sheet, cases"):
        table.read_table(path, KNOWN, sheet="other")


def test_other_encodings_and_oversized_tables_are_refused_with_the_remedy(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(InputError, match="CSV UTF-8"):
        table.read_table(path, KNOWN)
    path.write_text(CLEAN)
    monkeypatch.setattr(table, "MAX_TABLE_ROWS", 1)
    with pytest.raises(InputError, match="split it"):
        table.read_table(path, KNOWN)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[[1, 2], None]", ((1, 2), None)),
        ("('float32')", "float32"),
        ("(-inf, float('inf'), -0, -0.0)", (-math.inf, math.inf, -0.0, -0.0)),
        ("(-2**63, 2**63 - 1)", (-9223372036854775808, 9223372036854775807)),
        ("{'axes': [1], 'keep': TRUE}", {"axes": (1,), "keep": True}),
        ("（（2，3），‘ND’）", ((2, 3), "ND")),
        ("ND, NCHW", ("ND", "NCHW")),
    ],
)
def test_cells(text, value):
    assert repr(literal(text)) == repr(value)


WORDS = st.text(st.characters(codec="ascii"), max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_what_python_writes_is_read_back(value):
    assert repr(literal(repr(value))) == repr(value)


@pytest.mark.parametrize(
    "text",
    [
        "open('ran', 'w')",
        "__import__('os')",
        "[x for x in 'a']",
        "9**9**9",
        "#REF!",
        "(1,) * 10**9",
        "(" * 500,
        "-" * 9999 + "1",
    ],
)
def test_a_cell_is_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        literal(text)
    assert not list(tmp_path.iterdir())
