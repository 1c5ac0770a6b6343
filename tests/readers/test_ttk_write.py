import numpy as np
import pytest
from fixtures.dump_files import contents, play_board, write_table
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import workbench as wb
from workbench.case import Output, Scalar, Tensor, dense_strides
from workbench.case.dtypes import DTYPES, bit_width
from workbench.readers.formats.ttk.write import row_of, write_ttk

DTYPE_NAMES = ["float16", "bfloat16", "int64", "int4", "float8_e5m2", "float4_e2m1fn", "bool"]
NAMES = st.sampled_from(["case", "用例 &1"]) | st.text(max_size=8)


@st.composite
def any_case(draw, op):
    """Any bits in any dtype, through any view that the operator's mode can take."""
    dtype = DTYPES[draw(st.sampled_from(DTYPE_NAMES))]
    shape = draw(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
    has_run, in_place, views = draw(st.booleans()), draw(st.booleans()), op != "mul"
    spare = st.integers(0, 2 * views)

    def bits(count):
        elements = st.integers(0, 2 ** min(bit_width(dtype), 8) - 1)
        return arrays(np.uint8, count * dtype.itemsize, elements=elements).map(lambda raw: raw.view(dtype))

    def tensor():
        strides = tuple(draw(st.integers(0, 4)) for _ in shape) if views else dense_strides(shape)
        layout = Output(dtype, shape, strides, draw(spare))
        return Tensor(dtype, shape, strides, layout.offset, draw(bits(layout.extent + draw(spare))))

    def output(source, name):
        ran = draw(bits(source.storage.size)) if has_run else None
        before = draw(st.none() | bits(source.storage.size)) if op == "aclnnOwn" else None
        golden = draw(st.none() | arrays(np.float32, shape))
        return Output(dtype, shape, source.strides, source.offset, ran, before, name if in_place else None, golden)

    a = [tensor() for _ in range(draw(st.integers(0, 2)))] or tensor()
    y = [output(member, f"a_{n}") for n, member in enumerate(a)] if isinstance(a, list) else output(a, "a")
    scalars = {"s0": Scalar.of(2**62 + 1), "s2": Scalar.of(-0.0, "float32"), "dims": (0, 1), "mode": 'it\'s, "so"'}
    details = {"op": op, "name": draw(NAMES), "standard": {"name": "cosine"}, "emulated": True}
    return wb.Case("a", {"a": a, **scalars, "b": tensor()}, {"out": y}, **details)


@pytest.mark.parametrize("op", ["aclnnOwn", "torch.mul", "mul"])
@given(data=st.data())
def test_cases_read_back_identical(tmp_path_factory, op, data):
    written = data.draw(st.lists(any_case(op), min_size=1, max_size=3))
    entries = wb.cases(write_ttk(written, tmp_path_factory.mktemp("ttk") / "trip"))
    assert [contents(entry.load()) for entry in entries] == [contents(case) for case in written]


def test_results_from_the_board_replace_the_recorded_ones(tmp_path):
    x = np.arange(8, dtype=np.int32)
    case = wb.run_emulated(wb.Case("x * s", {"x": x[::2], "s": 3}, Output.blank("int32", (4,))))
    folder = write_ttk(case, tmp_path / "trip", op="aclnnMuls")
    assert np.fromfile(folder / "manual/case/golden_0_int32__shape_4.bin", np.int32).tolist() == [0, 6, 12, 18]
    play_board(folder, lambda views, scalars, out: np.add(views[0], scalars[0], out=out))
    back = wb.load(folder)
    assert back.outputs["y"].array.tolist() == [3, 5, 7, 9] and back.outputs["y"].before.tolist() == [1] * 4
    assert (back.formula, back.emulated) == ("x * s", False)


@pytest.mark.parametrize("scalars", ["", "('float32',)"])
def test_a_row_outside_the_catalogue_goes_out_with_the_scalars_that_it_came_with(tmp_path, scalars):
    row = {"api_name": "aclnnOwn", "tensor_view_shapes": "((2,),(2,))", "tensor_dtypes": "('fp32',)"}
    table = write_table(tmp_path / "t.csv", row | {"attributes": "{'beta': 0.5}", "scalar_dtypes": scalars})
    written = row_of("case", wb.backend("emulator:x0").run(wb.load(table)).case)
    assert (written.get("scalar_dtypes", ""), written["attributes"]) == (scalars, "{'beta': 0.5}")


def test_what_ttk_cannot_run_is_refused_and_leaves_nothing(tmp_path):
    case = wb.Case("x", {"x": np.arange(8)[::2]}, Output.blank("int64", (4,)))
    for op, words in ((None, "operator's name"), ("abs", "only dense"), ("=cmd()", "cannot be a TTK operator")):
        with pytest.raises(wb.InputError, match=words):
            write_ttk(case, tmp_path / "trip", op=op)
    assert not list(tmp_path.iterdir())
