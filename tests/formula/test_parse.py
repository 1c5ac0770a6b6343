"""Formula text: it prints and parses back, and bad text only ever raises InputError."""

import random

import numpy as np
import pytest

from workbench.case import Case, Output
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.language import FUNCTIONS, MACROS, OPERATORS
from workbench.formula.parse import RESULT, expression, parse
from workbench.formula.text import program_text, to_text
from workbench.formula.tree import call, constant, variable

CANONICAL = [
    "a - (b - c)", "a - b - c", "(a ** b) ** c", "a ** (b ** c)", "-a ** 2", "(-a) ** 2", "(-2) ** a", "a * -0.0",
    "(a < b) == c", "~(a & b) | c << 2", "a[..., 1:, ::-1, None]", "a[1]", "a[(0, 1),]", "a + 1e-05 - inf",
    'bfloat16(a * b, round="zero", saturate=True)', "view(a, strides=(262, 1), offset=0) + b",
    "where(position(-1) < size(-1) // 8 * 8, a, unwritten)", "remap(a, index() % 256, axis=0)",
    'sum(a, axis=-1, times=index() < 64, accumulate=float16, order=("blocks", 8, "pairwise", "sequential"))',
    "store(pad(a, garbage, multiple=8))", "concatenate((a, b), axis=1)", "bitcast(a, dtype=int32)",
    "conv2d(a, b, padding=((0, 1), 2))", "reference(a=a, b=float16(b))",
]  # fmt: skip


@pytest.mark.parametrize("text", CANONICAL)
def test_canonical_text_prints_as_it_was_written(text):
    assert to_text(expression(text)) == text


def random_tree(chance, depth):
    if depth == 0 or chance.random() < 0.15:
        return chance.choice([*map(variable, "abc"), *map(constant, (0, 1, -1, 1.0, -0.0, -2.5, 1e300, 2**70, True))])
    unary = ("negative", "invert", "abs", "float16", "logical_not")
    name = chance.choice([*(name for name, _ in OPERATORS.values()), *unary, "where", "clip"])
    shared = random_tree(chance, depth - 1)
    return call(
        name,
        *(
            chance.choice([shared, random_tree(chance, depth - 2 if depth > 1 else 0)])
            for _ in FUNCTIONS[name].operands
        ),
    )


def test_random_trees_parse_back():
    chance = random.Random(0)
    for _ in range(500):
        tree = random_tree(chance, 5)
        assert parse(to_text(tree))[RESULT] is tree, to_text(tree)


def test_a_value_keeps_its_name_where_only_its_shape_is_used():
    text = "k = exp(a); s = k @ b; y = where(position(1, s) < n, s, k)"
    y = parse(text)["y"]
    assert program_text({"y": y}, {y.args[1]: "s", y.args[2]: "k"}) == text


def test_outputs_that_overwrite_each_others_inputs_parse_back():
    a, b = variable("a"), variable("b")
    program = {"a": call("add", a, b), "b": call("subtract", a, b), "y": call("multiply", a, b)}
    parsed = parse(program_text(program), "ab")
    assert {name: parsed[name] for name in program} == program


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"), ("a +", "cannot read"), ("sqr(a)", "did you mean sqrt"), ("sum(a, bogus=1)", "wrong arguments"),
        ("__import__('os').system('true')", "unknown function"), ("[b for b in a]", "not allowed"),
        ("lambda: a", "not allowed"), ("import os", "assignments"), ("a.astype(float17)", "unknown dtype"),
        ("-" * 400 + "a", "nest"), ("a + " * 300_000 + "a", "characters"), ("concatenate(a)", "list"),
        ("a\0", "cannot read"),
    ],
    ids=lambda value: value[:20],
)  # fmt: skip
def test_bad_text_is_refused_in_one_line(text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        parse(text)
    assert "\n" not in str(refusal.value)


def test_indented_lines_and_a_byte_order_mark_are_read():
    assert parse("\ufeff\n    t = a * b\r\n    t + 1\n")[RESULT] is expression("a * b + 1")


ATOMS = [
    "x", "x", "m", "i", "i", "image", "s", "0", "1", "-1", "2", "0.5", "None", "True", "'same'", "(0, 1)", "(1,)", "()",
    "[x, x]", "float16", "int8", "garbage", "unwritten", "nan", "10**12", "...", "index()", "x[0]", "m.T", "'ab,b->a'",
]  # fmt: skip
NAMES = sorted(
    {*FUNCTIONS, *(signature.partition("(")[0] for signature in MACROS), "stack", "astype", "reference", "einsum"}
)
STRUCTURAL = [name for name in NAMES if name not in FUNCTIONS or FUNCTIONS[name].family != "map"]


def random_text(chance, depth):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(ATOMS)
    if chance.random() < 0.25:
        form = chance.choice([f"({{}} {chance.choice(list(OPERATORS))} {{}})", "({})[{}]", "({})[{}:]"])
        return form.format(random_text(chance, depth - 1), random_text(chance, depth - 1))
    name = chance.choice(chance.choice([NAMES, STRUCTURAL]))
    function = FUNCTIONS.get(name)
    count = len(function.operands) if function and chance.random() < 0.7 else chance.randrange(4)
    options = chance.sample(list(function.options), min(len(function.options), chance.randrange(3))) if function else []
    arguments = [
        *(random_text(chance, depth - 1) for _ in range(count)),
        *(f"{key}={chance.choice(ATOMS)}" for key in options),
    ]
    return f"{name}({', '.join(arguments)})"


INPUTS = {"x": np.ones(3), "m": np.ones((3, 3), np.float16), "i": np.arange(3), "image": np.ones((1, 1, 3, 3)), "s": 2}


def outcome(text):
    try:
        tree = parse(text)[RESULT]
        assert parse(to_text(tree))[RESULT] is tree
        emulate(Case(f"sum({text})", INPUTS, Output.blank("float32", ())))
    except InputError:
        return "refused"
    return "ran"


@pytest.mark.filterwarnings("ignore")
def test_random_formulas_run_or_are_refused():
    chance = random.Random(0)
    outcomes = [outcome(random_text(chance, 2)) for _ in range(3000)]
    assert min(outcomes.count("ran"), outcomes.count("refused")) > 500


@pytest.mark.filterwarnings("ignore")
def test_damaged_text_parses_or_is_refused():
    chance, refused = random.Random(0), 0
    for _ in range(2000):
        letters = list(chance.choice(CANONICAL))
        letters[chance.randrange(len(letters))] = chance.choice(["", *"()[],.:;=*'\\ \n1aj{é"])
        try:
            parse("".join(letters))
        except InputError:
            refused += 1
    assert 500 < refused < 2000
