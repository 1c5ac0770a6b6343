"""Python-style values in table cells and on the command line. The text is parsed and never evaluated."""

from __future__ import annotations

import ast
import functools
import math
import operator
import unicodedata
import warnings
from typing import Any

from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers.guard import MAX_CELL_LENGTH

_WORDS = {"inf": math.inf, "infinity": math.inf, "nan": math.nan, "none": None, "true": True, "false": False}
_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}  # fmt: skip
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2212", "''\"\"-")  # what word processors put in
_MAX_BITS = 1100  # enough for any float64


@functools.lru_cache(maxsize=4096)
def literal(text: str) -> Any:
    """The value, with lists as tuples, a bare word as a string and `-0` as negative zero. Do not change a dict."""
    if len(text) > MAX_CELL_LENGTH:
        raise InputError(tr("a value may have {limit:,} characters; shorten it", limit=MAX_CELL_LENGTH))
    plain = unicodedata.normalize("NFKC", text).translate(_TYPED)  # input methods give full-width brackets
    try:
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(f"({plain.strip()})", mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        message = tr("cannot read {text!r}; write numbers, strings, tuples and dicts as in Python", text=text[:60])
        raise InputError(message) from error


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value) if value is None or isinstance(value, int | float | str):
            return _bounded(value)
        case ast.Name(id=word) | ast.Attribute(value=ast.Name(id="np" | "numpy" | "math" | "torch"), attr=word):
            return _WORDS.get(word.lower(), word)
        case ast.Tuple(elts=members) | ast.List(elts=members):
            return tuple(_value(member) for member in members)
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _value(value) for key, value in zip(keys, values)}
        case ast.UnaryOp(ast.USub(), operand):
            return -number if (number := _number(operand)) else -float(number)
        case ast.UnaryOp(ast.UAdd(), operand):
            return _number(operand)
        case ast.Call(func=ast.Name(id="float"), args=[argument], keywords=[]):
            return float(_value(argument))
        case ast.BinOp(left, symbol, right) if type(symbol) in _ARITHMETIC:  # as in 2**31 - 1
            a, b = _number(left), _number(right)
            if not isinstance(symbol, ast.Pow) or abs(b) <= _MAX_BITS:
                return _bounded(_ARITHMETIC[type(symbol)](a, b))
    raise ValueError(node)


def _number(node: ast.expr) -> int | float:
    if not isinstance(value := _value(node), int | float):
        raise ValueError(value)
    return value


def _bounded(value: Any) -> Any:
    if isinstance(value, complex) or isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise OverflowError
    return value


def literal_or_text(text: str) -> Any:
    """An attribute that a format keeps as text. The word `none` stays a word, as in `reduction=none`."""
    try:
        return text if text.strip() == "none" else literal(text)
    except InputError:
        return text
