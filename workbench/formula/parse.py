"""Formula text to trees. The text is read with `ast` and is never executed."""

from __future__ import annotations

import ast
import difflib
import functools
import inspect
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from workbench.case.dtypes import dtype_named
from workbench.errors import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH, MAX_FORMULA_NESTING, InputError
from workbench.formula import desugar
from workbench.formula.language import FUNCTIONS, MACROS, OPERATORS, SYNONYMS
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.primitives.function import DTYPE_OPTIONS, LAZY_OPTIONS, REQUIRED
from workbench.formula.stepwise import written_out
from workbench.formula.tree import BEFORE, GARBAGE, GOLDEN, UNJUDGED, UNWRITTEN, Node, call, constant, variable
from workbench.messages import listed, tr

RESULT = ""  # the name under which a final bare expression is returned
TRACED = "traced()"  # the name under which the mark of `traced("...")` is returned
_WORDS = {word.op: word for word in (UNWRITTEN, BEFORE, GARBAGE, GOLDEN, UNJUDGED)} | {
    "inf": constant(math.inf), "nan": constant(math.nan), "pi": constant(math.pi),
}  # fmt: skip
_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_FLATTENING = ("concatenate", "sort", "argsort")  # with `axis=None`, which is not their default
_CALLS_PER_LEVEL = 16
_MODULES = ("np", "numpy", "torch", "math")
_MACROS = {signature.partition("(")[0]: (signature, body) for signature, body in MACROS.items()}
RESERVED = {*_WORDS, *_MODULES}  # names that an assignment would hide


def parse(text: str, inputs: Iterable[str] = ()) -> dict[str, Node]:
    """Each assigned name's tree, and a final expression's under `RESULT`. `inputs` shadow words such as `before`."""
    return statements(text, {name: variable(name) for name in inputs})


def expression(text: str, **known: Node | int | float) -> Node:
    """The tree of a single expression, with the given trees in place of their names."""
    return statements(text, {name: _as_node(value) for name, value in known.items()})[RESULT]


def make_room_for(depth: int) -> None:
    """Trees are evaluated by recursion, with several calls for each level."""
    if (needed := 200 + _CALLS_PER_LEVEL * depth) > sys.getrecursionlimit():
        sys.setrecursionlimit(2 * needed)


def _as_node(value: Any) -> Node:
    return value if isinstance(value, Node) else constant(value)


@functools.lru_cache(maxsize=512)
def _syntax(text: str) -> list[ast.stmt]:
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(
            tr(
                "a formula may have {most_formula_length:,} characters; shorten it with assignments",
                most_formula_length=MAX_FORMULA_LENGTH,
            )
        )
    try:
        return ast.parse(inspect.cleandoc(text.removeprefix("\ufeff")).strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", tr("it is nested too deeply"))
        raise InputError(
            tr("cannot read the formula {text!r} ({cause}); use Python expression syntax", text=text[:60], cause=cause)
        ) from error


def statements(text: str, known: Mapping[str, Node]) -> dict[str, Node]:
    """As `parse`, with the given trees in place of their names."""
    reader, assigned, body = _Reader(dict(known)), {}, _syntax(text)
    for statement in body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                assigned[name] = reader.names[name] = reader.read(value)
            case ast.Expr(value=ast.Call(func=ast.Name(id="traced"), args=[ast.Constant(value=str(mark))])):
                assigned[TRACED] = _as_node(mark)
            case ast.Expr(value=value) if statement is body[-1]:
                assigned[RESULT] = reader.read(value)
            case _:
                raise InputError(tr("a formula is assignments such as `t = a * b`, then at most one expression"))
    if not assigned:
        raise InputError(tr("the formula is empty; give an expression such as `a + b`"))
    return assigned


class _Reader:
    def __init__(self, names: dict[str, Node]) -> None:
        self.names, self.nesting = names, 0

    def read(self, syntax: ast.expr | None) -> Node:
        self.nesting += 1
        node = self._read(syntax) if self.nesting <= MAX_FORMULA_NESTING else None
        if node is None or node.depth > MAX_FORMULA_DEPTH:
            raise InputError(
                tr(
                    "a formula may nest {most_formula_depth} deep; diagnose its parts separately",
                    most_formula_depth=MAX_FORMULA_DEPTH if node else MAX_FORMULA_NESTING,
                )
            )
        self.nesting -= 1
        make_room_for(node.depth)
        return node

    def tensor(self, syntax: ast.expr) -> Node:
        return desugar.as_tensor(self.read(syntax))

    def _read(self, syntax: ast.expr | None) -> Node:
        match syntax:
            case None:
                return _as_node(None)
            case ast.Constant(value=value) if isinstance(value, int | float | str) or value in (None, ...):
                return _as_node(value)
            case ast.Name(id=name):
                return self.names.get(name) or _WORDS.get(name) or variable(name)
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
                return _WORDS.get(name) or variable(name)
            case ast.Attribute(value=value, attr="T"):
                return call("transpose", self.read(value))
            case ast.BinOp(left, operator, right):
                return call(OPERATORS[_SYMBOLS[type(operator)]][0], self.tensor(left), self.tensor(right))
            case ast.UnaryOp(operator, operand):
                return _unary(operator, self.tensor(operand))
            case ast.Compare(left, operators, rights) if all(type(operator) in _SYMBOLS for operator in operators):
                sides = [self.tensor(side) for side in (left, *rights)]
                tests = [call(OPERATORS[_SYMBOLS[type(op)]][0], a, b) for op, a, b in zip(operators, sides, sides[1:])]
                return functools.reduce(lambda a, b: call("bitwise_and", a, b), tests)
            case ast.BoolOp(operator, values):
                name = "logical_and" if isinstance(operator, ast.And) else "logical_or"
                return functools.reduce(lambda a, b: call(name, a, b), [self.read(value) for value in values])
            case ast.IfExp(test, body, orelse):
                return call("where", self.read(test), self.read(body), self.read(orelse))
            case ast.Tuple(elts=members) | ast.List(elts=members):
                return Node("tuple", tuple(self.read(member) for member in members))
            case ast.Slice(lower, upper, step):
                return Node("span", (self.read(lower), self.read(upper), self.read(step)))
            case ast.Subscript(value, key):
                listed = isinstance(key, ast.List)  # x[[0, 1]] is two rows, and x[0, 1] is one element
                return desugar.subscript(self.tensor(value), self.tensor(key) if listed else self.read(key))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as callee, args=args, keywords=keywords):
                if isinstance(callee, ast.Attribute) and getattr(callee.value, "id", None) not in _MODULES:
                    args = [callee.value, *args]
                named = {str(keyword.arg): self.read(keyword.value) for keyword in keywords}
                return _apply(name, [self.read(arg) for arg in args], named)
        raise InputError(
            tr(
                "{text!r} is not allowed in a formula; use operators and function calls",
                text=ast.unparse(syntax)[:60],
            )
        )


def _unary(operator: ast.unaryop, operand: Node) -> Node:
    if isinstance(operator, ast.USub) and operand.op == "constant" and isinstance(operand.get("value"), int | float):
        return constant(-operand.get("value"))
    name = {ast.USub: "negative", ast.Invert: "invert", ast.Not: "logical_not"}.get(type(operator))
    return call(name, operand) if name else operand


def _literal(node: Node) -> Any:
    """The plain value of a node that is made of constants; any other node as it is."""
    if node.op == "tuple" and not any(isinstance(member, Node) for member in map(_literal, node.args)):
        return tuple(_literal(member) for member in node.args)
    return node.get("value") if node.op == "constant" else node


def _dtype(node: Node) -> str | None:
    return None if _literal(node) is None else dtype_named(node.get("name") or node.get("value")).name


def _bind(name: str, parameters: dict[str, Any], args: list[Node], named: dict[str, Node]) -> dict[str, Node]:
    given = dict(zip(parameters, args)) | {k if k in parameters else SYNONYMS.get(k, k): v for k, v in named.items()}
    needed = {key for key, default in parameters.items() if default is REQUIRED}
    if len(given) < len(args) + len(named) or not needed <= given.keys() <= parameters.keys():
        raise InputError(tr("wrong arguments to {name}; it takes ({names})", name=name, names=listed(parameters)))
    return given


def _idiom(name: str, args: list[Node], named: dict[str, Node]) -> Node | None:
    """A call in NumPy's or PyTorch's style that differs from the function of that name, or has none."""
    if name == "astype" and len(args) == 2:
        return _apply(str(_dtype(args[1])), args[:1], named)
    if name == "stepwise":
        given = _bind(name, {"x": REQUIRED, "dtype": REQUIRED} | CONVERSIONS["float32"].options, args, named)
        return written_out(given["x"], _apply(str(_dtype(given.pop("dtype"))), [], given))
    if name == "take" and len(args) == 2 and named.keys() == {"axis"}:
        return desugar.index_map(args[0], args[1], _literal(named["axis"]))
    if name == "array" and len(args) == 1 and not named:
        return desugar.as_tensor(args[0])
    if name == "einsum" and args and not named:
        return desugar.einsum(_literal(args[0]), [desugar.as_tensor(arg) for arg in args[1:]])
    if name == "stack":
        given = _bind(name, {"arrays": REQUIRED, "axis": 0}, args, named)
        return desugar.stack(given["arrays"], _literal(given.get("axis", constant(0))))
    if name == "rint" and len(args) + len(named) > 1:
        return _expand("round_decimals", args, named)
    if name == "transpose" and len(args) == 3:
        return _apply("swapaxes", args, named)
    if name in ("transpose", "reshape") and len(args) > 2:
        return _apply(name, [args[0], Node("tuple", tuple(args[1:]))], named)
    if name in ("sum", "mean", "prod", "cumsum", "cumprod") and args and "dtype" in named:
        dtype, rest = _dtype(named["dtype"]), {key: value for key, value in named.items() if key != "dtype"}
        return call(dtype, _apply(name, [call(dtype, args[0]), *args[1:]], rest)) if dtype else _apply(name, args, rest)
    if name == "pad" and "multiple" not in named and (len(args) < 3 or isinstance(_literal(args[2]), str)):
        given = _bind(name, {"x": REQUIRED, "pad_width": REQUIRED, "mode": None, "constant_values": 0}, args, named)
        operands = [given.pop("x"), given.pop("constant_values", constant(0)), given.pop("pad_width")]
        return _apply("extend", operands, given)
    return None


def _apply(name: str, args: list[Node], named: dict[str, Node]) -> Node:
    name = SYNONYMS.get(name, name)
    if (plain := _idiom(name, args, named)) is not None:
        return plain
    if name == "reference":
        names = (*(arg.get("name") for arg in args), *named)
        if None in names or len(set(names)) < len(names):
            raise InputError(tr("reference takes each input once, by name, as in reference(x=float16(x), s=s)"))
        return call(name, *args, *named.values(), names=names)
    if name == "opaque" and args and isinstance(_literal(args[0]), str) and not named:
        return call(name, *args[1:], step=_literal(args[0]))
    if name in _MACROS:
        return _expand(name, args, named)
    if name not in FUNCTIONS or name in ("windows", "subscript"):
        near = difflib.get_close_matches(name, [*FUNCTIONS, *_MACROS], 1)
        if near:
            raise InputError(tr("unknown function {name!r}; did you mean {near}?", name=name, near=near[0]))
        raise InputError(tr("unknown function {name!r}; see docs/formulas.md", name=name))
    function = FUNCTIONS[name]
    optional = {"bias": None} if name.startswith("conv") else {"min": None, "max": None} if name == "clip" else {}
    given = _bind(name, dict.fromkeys(function.operands, REQUIRED) | optional | function.options, args, named)
    extras = {key: value for key in optional if key in given and _literal(value := given.pop(key)) is not None}
    if name == "clip" and len(extras) < 2:
        side = "maximum" if "min" in extras else "minimum"
        return call(side, *map(desugar.as_tensor, (given["x"], *extras.values()))) if extras else given["x"]
    operands = [extras.get(key) or given.pop(key) for key in function.operands]
    options = {
        key: _dtype(value) if key in DTYPE_OPTIONS else value if key in LAZY_OPTIONS else _literal(value)
        for key, value in given.items()
    }
    if blank := [key for key, value in options.items() if value is None and function.options[key] is REQUIRED]:
        raise InputError(tr("{name} needs a value for {blank}", name=name, blank=blank[0]))
    stated = {key: value for key, value in options.items() if key == "axis" or value != function.options[key]}
    listed = function.operands == ("*",)
    tensors = desugar.members_of(name, operands[0]) if listed else [desugar.as_tensor(x) for x in operands]
    if name in _FLATTENING and stated.get("axis", 0) is None:
        tensors = [call("reshape", x, shape=(-1,)) for x in tensors]
    node = call(name, *tensors, **stated)
    if "bias" in extras:
        return call("add", node, call("reshape", desugar.as_tensor(extras["bias"]), shape=(-1, *(1,) * int(name[-2]))))
    return node


def _expand(name: str, args: list[Node], named: dict[str, Node]) -> Node:
    signature, body = _MACROS[name]
    header: Any = ast.parse(signature, mode="eval").body
    defaults = {keyword.arg: _as_node(ast.literal_eval(keyword.value)) for keyword in header.keywords}
    given = _bind(name, {arg.id: REQUIRED for arg in header.args} | defaults, args, named)
    return statements(body, defaults | given)[RESULT]
