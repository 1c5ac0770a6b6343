"""Every function and macro of the formula language against NumPy, SciPy or PyTorch, on random shapes.

Shapes have rank 0 to 4, with axes of length 0 and 1. Operands broadcast, and axes count from either end.
"""

import os
import zlib

import numpy as np
import pytest
from scipy import special

from workbench.case import Case, Output
from workbench.case.carried import values_of
from workbench.case.dtypes import DTYPES, kind_of
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import blocks, scattered
from workbench.formula.language import FUNCTIONS, MACROS
from workbench.formula.program import bind

ROUNDS = int(os.environ.get("CONFORMANCE_ROUNDS", 20))


class Draw:
    """Random arguments. Tensors become inputs of the case, and anything else is written into the formula."""

    def __init__(self, name, number):
        self.random = np.random.default_rng([zlib.crc32(name.encode()), number])

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, least_rank=0, empty=True, rank=None):
        rank = self.number(least_rank, 4) if rank is None else rank
        lengths = (0, 1, 1, 2, 2, 3, 3, 4, 5) if empty else (1, 2, 3, 4, 5)
        return tuple(self.choice(*lengths) for _ in range(rank))

    def narrowed(self, shape, keep_rank=False):
        """A shape that broadcasts to this one."""
        start = 0 if keep_rank else self.choice(0, self.number(0, len(shape)))
        return tuple(self.choice(1, n, n) for n in shape[start:])

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def axes(self, rank):
        """None, one axis or several."""
        chosen = self.random.permutation(rank)[: self.number(0, rank)].tolist()
        several = tuple(axis - self.choice(0, rank) for axis in chosen)
        return self.choice(None, several, self.axis(rank), self.axis(rank)) if rank else None

    def tensor(self, shape, kinds="fi"):
        """`kinds` has f for floats, s for floats with ties and special values, i for integers and b for booleans."""
        kind = self.choice(*kinds)
        if kind == "f":
            values = self.random.normal(size=shape) * 2
        elif kind == "s":
            values = self.random.choice([-2.5, -1, -0.0, 0, 0.5, 0.5, 1.5, 3, np.inf, -np.inf, np.nan], shape)
        else:
            values = self.random.integers(-4, 5, shape) if kind == "i" else self.random.random(shape) < 0.5
        return np.array(values, order=self.choice("C", "F"))

    def index(self, length, shape):
        return np.array(self.random.integers(-length, length, shape))


# Each entry takes a Draw, and gives the positional arguments, the keywords and the expected result.


def elementwise(oracle, *kinds):
    def entry(draw):
        shape = draw.shape()
        operands = [draw.tensor(draw.narrowed(shape), kind) for kind in kinds]
        return operands, {}, oracle(*operands)

    return entry


def with_second(oracle, change, kinds):
    """For functions that some second operands leave undefined."""

    def entry(draw):
        (a, b), _, _ = elementwise(np.add, kinds, kinds)(draw)
        b = np.array(change(b))
        return [a, b], {}, oracle(a, b)

    return entry


def conversion(dtype):
    def entry(draw):
        x = np.array(abs(draw.tensor(draw.shape())) % 7 + 0.125, np.float32)
        whole = np.trunc(x).astype(np.int8) if kind_of(dtype) == "int" else x
        return [x], {}, whole.astype(dtype)

    return entry


def reduction(oracle, kinds="fsib", empty=True, one_axis=False, **more):
    def entry(draw):
        x = draw.tensor(draw.shape(empty=empty), kinds)
        axis = draw.choice(None, draw.axis(x.ndim)) if one_axis and x.ndim else draw.axes(x.ndim)
        options = {"axis": axis, "keepdims": draw.flag()} | {key: draw.choice(*values) for key, values in more.items()}
        return [x], options, oracle(x, **options)

    return entry


def along(oracle, kinds="fsi", empty=True, **more):
    def entry(draw):
        x = draw.tensor(draw.shape(1, empty), kinds)
        options = {"axis": draw.axis(x.ndim)} | {key: draw.choice(*values) for key, values in more.items()}
        return [x], options, oracle(x, **options)

    return entry


def in_steps(step, start, lines, exclusive, reverse, block):
    """Each term's state, where `step` takes a state and the places of one block."""
    states, state = np.zeros(lines.shape), start
    for first in range(0, len(lines), block)[:: -1 if reverse else 1]:
        places = range(first, min(first + block, len(lines)))[:: -1 if reverse else 1]
        before, state = state, step(state, places)
        states[first : first + block] = before if exclusive else state
    return states


STEPS = {"exclusive": (False, True), "reverse": (False, True), "block": (1, 1, 2, 3)}


def scan(ufunc, start, kinds="fsi"):
    def oracle(x, axis, **options):
        lines = np.moveaxis(x, axis, 0)
        states = in_steps(lambda state, places: ufunc(state, ufunc.reduce(lines[places])), start, lines, **options)
        return np.moveaxis(states, 0, axis)

    def entry(draw):
        if draw.number(0, 3):
            return along(oracle, kinds, **STEPS)(draw)
        x = draw.tensor(draw.shape())
        return [x], {}, ufunc.accumulate(x.ravel())

    return entry


def fold(draw):
    shape = draw.shape(1, empty=False)
    axis, options = draw.axis(len(shape)), {key: draw.choice(*values) for key, values in STEPS.items()}
    operands = [draw.tensor(draw.narrowed(shape, keep_rank=not place)) for place in range(3)]
    x, factor, start = (np.moveaxis(part, axis, 0) for part in np.broadcast_arrays(*operands))
    states = in_steps(lambda state, places: factor[places[0]] * state + x[places].sum(0), start[0], x, **options)
    return operands, {"axis": axis} | options, np.moveaxis(states, 0, axis)


def ordered(x, axis, descending):
    """NaN counts as the largest value, and equal values keep their order."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def moved(oracle, options, least_rank=0, empty=True):
    """`options` gives the arguments after the tensor."""

    def entry(draw):
        x = draw.tensor(draw.shape(least_rank, empty), "fib")
        arguments = options(draw, x)
        return [x, *arguments], {}, oracle(x, *arguments)

    return entry


def any_axis(draw, x):
    return draw.choice(None, draw.axis(x.ndim)) if x.ndim else None


def matmul(draw):
    batch, (m, k, n) = draw.shape(rank=draw.number(0, 2)), draw.shape(rank=3)
    a = draw.tensor(draw.choice((k,), (*draw.narrowed(batch), m, k), (*batch, m, k)))
    b = draw.tensor(draw.choice((k,), (*draw.narrowed(batch), k, n), (*batch, k, n)))
    return [a, b], {}, a @ b


def einsum(draw):
    lengths = dict(zip("ijkl", draw.shape(rank=4)))
    terms = ["".join(draw.random.permutation(list("ijkl"))[: draw.number(0, 3)]) for _ in range(draw.number(1, 3))]
    letters = sorted(set("".join(terms)))
    wanted = "".join(draw.random.permutation(letters)[: draw.number(0, len(letters))])
    shapes = [[draw.choice(1, lengths[c], lengths[c]) if c in wanted else lengths[c] for c in term] for term in terms]
    operands = [draw.tensor(tuple(shape)) for shape in shapes]
    subscripts = f"{','.join(terms)}->{wanted}"
    return [subscripts, *operands], {}, np.einsum(subscripts, *operands)


def concatenate(draw):
    shape = list(draw.shape(1))
    axis, members = draw.axis(len(shape)), []
    for _ in range(draw.number(1, 3)):
        shape[axis] = draw.number(0, 3)
        members.append(draw.tensor(tuple(shape)))
    return [members, axis], {}, np.concatenate(members, axis)


def stack(draw):
    shape = draw.shape()
    members, axis = [draw.tensor(shape) for _ in range(draw.number(1, 3))], draw.axis(len(shape) + 1)
    return [members, axis], {}, np.stack(members, axis)


def take(draw):
    x = draw.tensor(draw.shape(empty=False))
    axis, mode = any_axis(draw, x), draw.choice("raise", "wrap", "clip")
    length = x.size if axis is None else x.shape[axis]
    index = draw.index(length if mode == "raise" else 3 * length, draw.shape(rank=draw.number(0, 2)))
    return [x, index], {"axis": axis, "mode": mode}, np.take(x, index, axis, mode=mode)


def take_along_axis(draw):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    of_x, of_index = list(draw.narrowed(shape, True)), list(draw.narrowed(shape, True))
    of_x[axis], of_index[axis] = draw.number(1, 4), draw.number(0, 4)
    x, index = draw.tensor(tuple(of_x)), draw.index(of_x[axis], of_index)
    if x.size and not draw.number(0, 4):
        index, axis = draw.index(x.size, 3), None
    return [x, index, axis], {}, np.take_along_axis(x, index, axis)


def scatter(adds, by_rows):
    def entry(draw):
        x = draw.tensor(draw.shape(1, empty=False))
        axis = draw.axis(x.ndim)
        shape = list(x.shape) if by_rows else [draw.number(1, n) for n in x.shape]
        shape[axis] = draw.number(0, 5)
        index, updates = draw.index(x.shape[axis], shape[axis] if by_rows else shape), draw.tensor(tuple(shape))
        result = x.astype(np.result_type(x, updates))
        for source in np.ndindex(*shape):
            target = list(source)
            target[axis] = index[source[axis] if by_rows else source]
            result[tuple(target)] = updates[source] + (result[tuple(target)] if adds else 0)
        return [x, index, updates, axis], {}, result

    return entry


def subscript(draw):
    x = draw.tensor(draw.shape())
    ends, parts = (None, None, -7, -2, 0, 1, 3), []
    for n in x.shape[: draw.number(0, x.ndim)]:
        span = slice(draw.choice(*ends), draw.choice(*ends), draw.choice(None, 1, 2, -1, -2))
        parts.append(draw.choice(span, draw.axis(n)) if n else span)
    parts.insert(draw.number(0, len(parts)), None)
    words = [f"{p.start}:{p.stop}:{p.step}" if isinstance(p, slice) else str(p) for p in parts]
    return f"x0[{', '.join(words)}, ...]", [x], x[(*parts, ...)]


def view(draw):
    storage, shape = draw.tensor((120,)), draw.shape()
    strides, offset = tuple(draw.number(0, 6) for _ in shape), draw.number(0, 9)
    expected = np.lib.stride_tricks.as_strided(storage[offset:], shape, [8 * step for step in strides])
    return [storage], {"strides": strides, "offset": offset, "shape": shape}, expected


def remap(draw):
    x = draw.tensor(draw.shape(1))
    axis = any_axis(draw, x)
    return f"remap(x0, (index() + 2) % length(), axis={axis})", [x], np.roll(x, -2, axis)


def pad(draw):
    x, multiple = draw.tensor(draw.shape(1)), draw.number(1, 4)
    axis, widths = draw.axis(x.ndim), [(0, 0)] * x.ndim
    widths[axis] = 0, -x.shape[axis] % multiple
    return [x, 7], {"multiple": multiple, "axis": axis}, np.pad(x, widths, constant_values=7)


def extend(draw):
    mode = draw.choice("constant", "constant", "edge", "wrap", "reflect", "symmetric")
    x = draw.tensor(draw.shape(1, empty=mode == "constant"))
    pairs = tuple((draw.number(0, 6), draw.number(0, 2)) for _ in x.shape)
    widths, fill = draw.choice(pairs, pairs[0], pairs[0][1]), {"constant_values": 7} if mode == "constant" else {}
    return [x, 7, widths, mode], {}, np.pad(x, widths, mode, **fill)


def dilate(draw):
    x = draw.tensor(draw.shape(1))
    steps = tuple(draw.number(1, 3) for _ in x.shape)
    result = np.zeros([len(range(n * step)[: (n - 1) * step + 1]) for n, step in zip(x.shape, steps)])
    result[tuple(slice(None, None, step) for step in steps)] = x
    return [x, steps], {}, result


def position(draw):
    x = draw.tensor(draw.shape())
    axis = any_axis(draw, x)
    expected = np.arange(x.size).reshape(x.shape) if axis is None else np.indices(x.shape, sparse=True)[axis]
    return [axis, x], {}, expected


def size(draw):
    x = draw.tensor(draw.shape())
    axis = any_axis(draw, x)
    return [axis, x], {}, np.size(x, axis)


def windowed(name):
    def entry(draw):
        torch, rank = pytest.importorskip("torch"), int(name[-2])
        kernel, stride, dilation = (tuple(draw.number(1, top) for _ in range(rank)) for top in (3, 3, 2))
        options = {"stride": stride, "padding": tuple(draw.number(0, k // 2) for k in kernel)}
        groups, channels = draw.number(1, 2), draw.number(1, 2)
        x = draw.tensor((draw.number(0, 2), groups * channels, *(draw.number(5, 6) for _ in kernel)), "f")
        operands = [x]
        if name.startswith("conv"):
            operands += [draw.tensor((2 * groups, channels, *kernel), "f"), draw.tensor((2 * groups,), "f")]
            options |= {"dilation": dilation, "groups": groups}
        elif name.startswith("max"):
            options |= {"kernel_size": kernel, "ceil_mode": draw.flag(), "dilation": dilation}
        else:
            options |= {"kernel_size": kernel, "ceil_mode": draw.flag(), "count_include_pad": draw.flag()}
        if "pool" in name and len(x) and draw.flag():
            operands[0] = x[0]  # without a batch axis
        return operands, options, getattr(torch.nn.functional, name)(*map(torch.tensor, operands), **options).numpy()

    return entry


def real(function):
    return lambda *operands: function(*(np.asarray(operand, np.float64) for operand in operands))


def nonzero(b):
    return np.where(b == 0, 3, b)


def shuffled(draw, values):
    return tuple(draw.random.permutation(values).tolist()) if len(values) else ()


def each(names, entry_for, library=np):
    return {name: entry_for(getattr(library, name)) for name in names.split()}


def grown(draw, x):
    return [(2, *(n if n != 1 else draw.number(0, 3) for n in x.shape))]


def unit_axis(draw, x):
    return [draw.choice(None, *(axis for axis in range(-x.ndim, 0) if x.shape[axis] == 1))]


UNARY = (
    "sqrt square negative abs sign rint floor ceil trunc logical_not isnan isinf isfinite signbit exp exp2 expm1 log "
    "log2 log10 log1p cbrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh reciprocal"
)
BINARY = "add subtract multiply divide copysign maximum minimum fmax fmin arctan2 hypot logaddexp"
TESTS = "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor"
ENTRIES = {
    **each(UNARY, lambda oracle: elementwise(real(oracle), "fsi")),
    **each(BINARY, lambda oracle: elementwise(oracle, "fsi", "fsi")),
    **each(TESTS, lambda oracle: elementwise(oracle, "fsib", "fsib")),
    **each("erf erfc erfinv gammaln digamma", lambda oracle: elementwise(oracle, "fsi"), special),
    **each("bitwise_and bitwise_or bitwise_xor", lambda oracle: elementwise(oracle, "ib", "ib")),
    **each("floor_divide mod fmod", lambda oracle: with_second(oracle, nonzero, "fi")),
    **each("left_shift right_shift", lambda oracle: with_second(oracle, abs, "i")),
    **{name: conversion(dtype) for name, dtype in DTYPES.items()},
    "power": with_second(np.power, lambda b: b if b.dtype.kind == "f" else abs(b), "fi"),
    "trunc_divide": with_second(lambda a, b: np.trunc(a / b), nonzero, "fi"),
    "gcd": elementwise(np.gcd, "i", "i"),
    "invert": elementwise(np.invert, "ib"),
    "round_away": elementwise(lambda x: np.copysign(np.floor(abs(x) + 0.5), x), "fsi"),
    "clip": elementwise(np.clip, "fsi", "fsi", "fsi"),
    "where": elementwise(np.where, "bsi", "fsi", "fsi"),
    "rsqrt": elementwise(lambda x: 1 / np.sqrt(x), "fsi"),
    "sigmoid": elementwise(special.expit, "fsi"),
    "hifloat8": elementwise(lambda x: values_of(np.asarray(x), "hifloat8"), "f"),
    "float4_e1m2": elementwise(lambda x: values_of(np.asarray(x), "float4_e1m2"), "f"),
    "relu": elementwise(lambda x: np.maximum(x, 0), "fsi"),
    "silu": elementwise(lambda x: x * special.expit(x), "fsi"),
    "gelu": elementwise(lambda x: x * special.ndtr(x), "fi"),
    "bitcast": lambda draw: ([x := np.float32(draw.tensor(draw.shape()))[...], "int32"], {}, x.view(np.int32)),
    "round_decimals": moved(lambda x, decimals: np.round(x * 1.0, decimals), lambda draw, x: [draw.number(-1, 2)]),
    **each("sum mean prod any all nansum count_nonzero", reduction),
    **each("max min nanmax nanmin", lambda oracle: reduction(oracle, empty=False)),
    **each("argmax argmin", lambda oracle: reduction(oracle, empty=False, one_axis=True)),
    **each("var std", lambda oracle: reduction(oracle, empty=False, ddof=(0, 1))),
    "logsumexp": reduction(lambda x, **options: np.log(np.sum(np.exp(x), **options)), "fsi", empty=False),
    "softmax": along(special.softmax, "fi", empty=False),
    "log_softmax": along(special.log_softmax, "fi", empty=False),
    "cumsum": scan(np.add, 0),
    "cumprod": scan(np.multiply, 1),
    "cummax": scan(np.maximum, -np.inf, "fs"),
    "cummin": scan(np.minimum, np.inf, "fs"),
    "fold": fold,
    "sort": along(lambda x, axis, **o: np.take_along_axis(x, ordered(x, axis, **o), axis), descending=(False, True)),
    "argsort": along(ordered, descending=(False, True)),
    "matmul": matmul,
    "einsum": einsum,
    "outer": elementwise(np.outer, "fi", "fi"),
    **{f"{name}{rank}d": windowed(f"{name}{rank}d") for name in ("conv", "max_pool", "avg_pool") for rank in (1, 2, 3)},
    "transpose": moved(np.transpose, lambda draw, x: [draw.choice(None, shuffled(draw, range(-x.ndim, 0)))]),
    "swapaxes": moved(np.swapaxes, lambda draw, x: [draw.axis(x.ndim), draw.axis(x.ndim)], 1),
    "moveaxis": moved(np.moveaxis, lambda draw, x: [draw.axis(x.ndim), draw.axis(x.ndim)], 1),
    "reshape": moved(np.reshape, lambda draw, x: [draw.choice(-1, (1, -1), shuffled(draw, x.shape))]),
    "ravel": moved(np.ravel, lambda draw, x: []),
    "broadcast_to": moved(np.broadcast_to, grown),
    "expand_dims": moved(np.expand_dims, lambda draw, x: [draw.choice(draw.axis(x.ndim + 1), (0, -1))]),
    "squeeze": moved(np.squeeze, unit_axis),
    "flip": moved(np.flip, lambda draw, x: [draw.axes(x.ndim)]),
    "roll": moved(np.roll, lambda draw, x: [draw.number(-7, 7), any_axis(draw, x)]),
    "tile": moved(np.tile, lambda draw, x: [draw.choice(2, draw.shape())]),
    "repeat": moved(np.repeat, lambda draw, x: [draw.number(0, 3), any_axis(draw, x)]),
    "tril": moved(np.tril, lambda draw, x: [draw.number(-2, 2)], 2),
    "triu": moved(np.triu, lambda draw, x: [draw.number(-2, 2)], 2),
    "store": moved(lambda x: x, lambda draw, x: []),
    "index_add": scatter(adds=True, by_rows=True),
    "index_copy": scatter(adds=False, by_rows=True),
    "scatter_add": scatter(adds=True, by_rows=False),
    "scatter": scatter(adds=False, by_rows=False),
    **{entry.__name__: entry for entry in (concatenate, stack, take, take_along_axis, subscript, view, remap, pad)},
    **{entry.__name__: entry for entry in (extend, dilate, position, size)},
    "arange": lambda draw: ([n := draw.number(0, 9)], {}, np.arange(n)),
}  # fmt: skip


def test_everything_has_an_entry():
    inside_others = {"windows", "index", "length"}  # the first serves convolution and pooling, and the rest `remap`
    names = {*FUNCTIONS, *(signature.partition("(")[0] for signature in MACROS), "einsum", "stack"}
    assert names - inside_others == ENTRIES.keys()


def written(name, arguments, options):
    """The formula and its inputs. An entry may also give its own text, then its tensors."""
    if isinstance(arguments, str):
        return arguments, options
    tensors = []

    def word(value):
        if isinstance(value, np.ndarray):
            tensors.append(value)
            return f"x{len(tensors) - 1}"
        return f"[{', '.join(map(word, value))}]" if isinstance(value, list) else repr(value)

    words = [*map(word, arguments), *(f"{key}={value!r}" for key, value in options.items())]
    return f"{name}({', '.join(words)})", tensors


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ENTRIES)
def test_whole_blocks_and_scattered_elements(name):
    for number in range(ROUNDS):
        draw = Draw(name, number)
        arguments, options, expected = ENTRIES[name](draw)
        formula, tensors = written(name, arguments, options)
        expected = np.asarray(expected).astype(np.float64)
        case = Case(formula, {f"x{n}": x for n, x in enumerate(tensors)}, Output.blank("float64", expected.shape))
        context = f"round {number}: {formula} on {[(x.dtype.name, x.shape) for x in tensors]}"
        try:
            check(case, expected, draw)
        except Exception as error:
            error.add_note(context)
            raise


def check(case, expected, draw):
    def agrees(values, wanted):
        np.testing.assert_allclose(np.ravel(values), np.ravel(wanted), rtol=1e-10, atol=1e-12)

    tree = bind(case, case.formula)["y"]
    assert Evaluator(case, "y").type(tree).shape == expected.shape
    whole = emulate(case)["y"]
    assert not np.ma.is_masked(whole)
    agrees(whole.data, expected)
    if expected.size and expected.shape:
        positions = draw.random.integers(0, expected.size, 5)
        agrees(Evaluator(case, "y").stored(tree, scattered(expected.shape, positions)), expected.ravel()[positions])
        parts = [
            Evaluator(case, "y").stored(tree, block).ravel()
            for _, block in blocks(expected.shape, expected.size // 3 + 1)
        ]
        agrees(np.concatenate(parts), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "formula",
    [
        *(f"np.{name}(x, axis=1, ddof={ddof})" for name in ("var", "std") for ddof in (2, 3, 5)),
        "np.concatenate([x, x.T], axis=None)",
        "np.sort(x, axis=None)",
        "np.argsort(x + [0, 0.1, 0.2], None)",
    ],
)
def test_too_many_degrees_of_freedom_and_no_axis(formula):
    x = np.array([[4.0, 4, 4], [7, -2, 5]])
    expected = eval(formula, {"np": np, "x": x})
    check(Case(formula, {"x": x}, Output.blank("float64", expected.shape)), expected, Draw(formula, 0))
