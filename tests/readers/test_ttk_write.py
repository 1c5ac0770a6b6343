import numpy as np
import pytest
from fixtures.dump_files import contents, play_board

import workbench as wb
from workbench.case import Output, Scalar, Tensor, dense_strides
from workbench.case.dtypes import DTYPES, bit_width
from workbench.readers.formats.ttk.write import write_ttk


def random_case(random, op):
    """Any bits in any dtype, through any view that the operator's mode can take."""
    dtype = DTYPES[random.choice(["float16", "bfloat16", "int64", "int4", "float8_e5m2", "float4_e2m1fn", "bool"])]
    shape = tuple(random.integers(0 if random.random() < 0.1 else 1, 4, random.integers(0, 4)).tolist())
    views = op != "mul"

    def bits(count):
        return random.integers(0, 2 ** min(bit_width(dtype), 8), count * dtype.itemsize, np.uint8).view(dtype)

    def tensor():
        strides = tuple(random.integers(0, 5, len(shape)).tolist()) if views else dense_strides(shape)
        layout = Output(dtype, shape, strides, int(random.integers(3)) * views)
        return Tensor(dtype, shape, strides, layout.offset, bits(layout.extent + int(random.integers(3)) * views))

    def output(source, name):
        ran, inplace = (bits(source.storage.size) if has_run else None), name if in_place else None
        before = bits(source.storage.size) if op == "aclnnOwn" and random.random() < 0.5 else None
        golden = random.random(shape).astype(np.float32) if random.random() < 0.5 else None
        return Output(dtype, shape, source.strides, source.offset, ran, before, inplace, golden)

    has_run, in_place, count = random.random() < 0.5, random.random() < 0.3, int(random.integers(3))
    a = [tensor() for _ in range(count)] or tensor()
    y = [output(member, f"a_{n}") for n, member in enumerate(a)] if count else output(a, "a")
    scalars = {"s0": Scalar.of(2**62 + 1), "s2": Scalar.of(-0.0, "float32"), "dims": (0, 1), "mode": 'it\'s, "so"'}
    details = {
        "op": op,
        "name": random.choice(["case", "用例 &1"]).item(),
        "standard": {"name": "cosine"},
        "emulated": True,
    }
    return wb.Case("a", {"a": a, **scalars, "b": tensor()}, {"out": y}, **details)


@pytest.mark.parametrize("op", ["aclnnOwn", "torch.mul", "mul"])
def test_cases_read_back_identical(tmp_path, op):
    random = np.random.default_rng(len(op))
    written = [random_case(random, op) for _ in range(60)]
    entries = wb.cases(write_ttk(written, tmp_path / "trip"))
    for case, entry in zip(written, entries, strict=True):
        assert contents(entry.load()) == contents(case)


def test_results_from_the_board_replace_the_recorded_ones(tmp_path):
    x = np.arange(8, dtype=np.int32)
    case = wb.run_emulated(wb.Case("x * s", {"x": x[::2], "s": 3}, Output.blank("int32", (4,))))
    folder = write_ttk(case, tmp_path / "trip", op="aclnnMuls")
    assert np.fromfile(folder / "manual/case/golden_0_int32__shape_4.bin", np.int32).tolist() == [0, 6, 12, 18]
    play_board(folder, lambda views, scalars, out: np.add(views[0], scalars[0], out=out))
    back = wb.load(folder)
    assert back.outputs["y"].array.tolist() == [3, 5, 7, 9] and back.outputs["y"].before.tolist() == [1] * 4
    assert (back.formula, back.emulated) == ("x * s", False)


def test_what_ttk_cannot_run_is_refused_and_leaves_nothing(tmp_path):
    case = wb.Case("x", {"x": np.arange(8)[::2]}, Output.blank("int64", (4,)))
    for op, words in ((None, "operator's name"), ("abs", "only dense"), ("=cmd()", "cannot be a TTK operator")):
        with pytest.raises(wb.InputError, match=words):
            write_ttk(case, tmp_path / "trip", op=op)
    assert not list(tmp_path.iterdir())
