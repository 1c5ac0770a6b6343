"""Every property that a rule can test, and every subject that can have one.

Code refers to both by their keys. The words are only for display.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from workbench.rules.priors import BLOCK_BYTES

# A "number" has thresholds. A "count" also has remainders, and a "length" has more kinds of remainder.
Scale = Literal["flag", "number", "count", "length"]


class Property(NamedTuple):
    suspect: str
    scale: Scale
    cost: float  # what it adds to a rule's length: plain and common properties are cheap
    words: str  # `{it}` is the subject, and `{0}` and `{1}` are the feature's details
    opposite: str = ""  # how a flag reads when it is false
    cost_per_detail: float = 0


class Subject(NamedTuple):
    words: str  # `{}` is the argument's name
    opposite: str = ""  # the subject of a false flag, if that differs
    negative: bool = False  # `opposite` holds the negation already, as "no input" does
    cost: float = 0
    suspect: str = ""  # in place of the property's


SUBJECTS = {
    "argument": Subject("{}"),
    "gaps": Subject("the storage around {}", suspect="memory"),
    "before": Subject("{} beforehand", suspect="memory"),
    "result": Subject("the exact result", cost=1),
    "scalar": Subject("the scalar {}"),
    "output": Subject("the output"),
    "largest input": Subject("the largest input"),
    "every scalar": Subject("every scalar", "some scalar", cost=0.7),
    "every input": Subject("every input", "some input", cost=1.2),
    "every argument": Subject("every argument", "some argument", cost=1.2),
    "every written": Subject("every written tensor", "some written tensor", cost=1.2),
    "some input": Subject("some input", "no input", negative=True, cost=1.1),
    "some argument": Subject("some argument", "no argument", negative=True, cost=1.15),
    "some written": Subject("some written tensor", "no written tensor", negative=True, cost=1.1),
}


def _flag(suspect: str, cost: float, words: str, opposite: str) -> Property:
    return Property(suspect, "flag", cost, words, opposite)


def _is(suspect: str, cost: float, what: str) -> Property:
    return _flag(suspect, cost, f"{{it}} is {what}", f"{{it}} is not {what}")


def _has(suspect: str, cost: float, article: str, what: str) -> Property:
    return _flag(suspect, cost, " ".join(filter(None, ("{it} has", article, what))), f"{{it}} has no {what}")


_SHAPE = {
    "dimension": Property("shape", "length", 1, "{it}"),
    "dimension bytes": Property("shape", "count", 1.6, "{it} in bytes"),
    "equal dimensions": _flag("shape", 3, "{0} == {1}", "{0} != {1}"),
    "longer": _flag("shape", 3.5, "{0} > {1}", "{0} <= {1}"),
    "shorter": _flag("shape", 3.5, "{0} < {1}", "{0} >= {1}"),
    "product": Property("shape", "count", 1.4, "{product}", cost_per_detail=0.3),
    "product bytes": Property("shape", "number", 2, "{product} in bytes", cost_per_detail=0.3),
    "rank": Property("shape", "number", 1, "the rank"),
    "terms": Property("shape", "count", 2.2, "terms per result"),
    "size": Property("shape", "length", 1.4, "{it}.size"),
    "other size": Property("shape", "count", 1.4, "{it}.size"),
    "bytes": Property("shape", "count", 1.8, "{it}.nbytes"),
    "leading axes": Property("shape", "count", 2.2, "prod({it}.shape[:{0}])"),
    "trailing axes": Property("shape", "count", 2.2, "prod({it}.shape[-{0}:])"),
    "axis": Property("shape", "count", 1.7, "{it}.shape[{0}]"),
    "equal shapes": _flag("shape", 3, "{0}.shape == {1}.shape", "{0}.shape != {1}.shape"),
}
_LAYOUT = {
    "contiguous": _is("layout", 1, "contiguous"),
    "transposed": _is("layout", 1.3, "transposed"),
    "last axes swapped": _flag(
        "layout", 1.6, "{it} has its last two axes swapped", "{it} does not have its last two axes swapped"
    ),
    "broadcast": _is("layout", 1.3, "a stride-0 broadcast"),
    "has gaps": _has("layout", 1.5, "", "gaps"),
    "stepped": _is("layout", 1.6, "stepped"),
    "unit last stride": _has("layout", 1.5, "a", "unit last stride"),
    "padded rows": _has("layout", 2, "", "padded rows"),
    "has offset": _has("layout", 1.3, "an", "offset"),
    "has room": _has("layout", 2.5, "", "storage after its end"),
    "offset": Property("layout", "count", 1.3, "{it}.offset"),
    "offset bytes": Property("layout", "count", 1.6, "{it}.offset in bytes"),
    "span": Property("layout", "number", 2.4, "{it}.span"),
    "end": Property("layout", "number", 3, "{it}.offset + {it}.span"),
    "stride": Property("layout", "count", 1.8, "{it}.strides[{0}]"),
    "stride bytes": Property("layout", "count", 2.1, "{it}.strides[{0}] in bytes"),
    "gap": Property("layout", "number", 3, "the gap along {it}'s axis {0}"),
    "equal strides": _flag("layout", 3, "{0}.strides == {1}.strides", "{0}.strides != {1}.strides"),
}
_SCALARS = {
    "value": Property("scalars", "count", 1.2, "{it}"),
    "magnitude": Property("scalars", "number", 1.4, "abs({it})"),
    "choice": _flag("scalars", 1.5, "{it} == {0}", "{it} != {0}"),
    "small value": _flag("scalars", 1.8, "{it} == {0}", "{it} != {0}"),
    "negative": _is("scalars", 1.4, "negative"),
    "whole": _is("scalars", 1.6, "a whole number"),
    "finite": _is("scalars", 2, "finite"),
    "power of two": _is("scalars", 2.2, "a power of two"),
    "scalar fits": _flag("scalars", 1.5, "{0} can hold {it}", "{0} cannot hold {it}"),
}
_VALUES = {
    "nan": _has("values", 1.2, "a", "NaN"),
    "infinity": _has("values", 1.2, "an", "infinity"),
    "not finite": _has("values", 1.4, "a", "NaN or infinity"),
    "nonzero": _has("values", 1.5, "a", "nonzero value"),
    "zero": _has("values", 1.5, "a", "zero"),
    "negative value": _has("values", 1.5, "a", "negative value"),
    "positive value": _has("values", 1.7, "a", "positive value"),
    "largest magnitude": Property("values", "number", 1.5, "max(abs({it}))"),
    "maximum": Property("values", "number", 1.4, "max({it})"),
    "minimum": Property("values", "number", 1.6, "min({it})"),
    "smallest magnitude": Property("values", "number", 2.2, "the smallest nonzero abs({it})"),
    "repeats": _has("values", 1.8, "a", "repeated value"),
    "equal neighbours": _has("values", 2.2, "a", "value twice in a row"),
    "sorted": _is("values", 2.5, "sorted"),
    "negative row": _has("values", 2, "a", "row that is all negative"),
    "positive row": _has("values", 2.2, "a", "row that is all positive"),
    "tied row maximum": _has("values", 2, "a", "row with a tied maximum"),
    "tied row minimum": _has("values", 2.2, "a", "row with a tied minimum"),
    "negative column": _has("values", 2.2, "a", "column that is all negative"),
    "positive column": _has("values", 2.4, "a", "column that is all positive"),
    "tied column maximum": _has("values", 2.2, "a", "column with a tied maximum"),
    "tied column minimum": _has("values", 2.4, "a", "column with a tied minimum"),
    "subnormal": _has("values", 1.6, "a", "subnormal"),
    "negative zero": _has("values", 1.8, "a", "negative zero"),
    "negative infinity": _has("values", 1.8, "a", "negative infinity"),
    "positive infinity": _has("values", 1.8, "a", "positive infinity"),
    "not finite in tail": _has("values", 3, "a", "NaN or infinity in a last, partial block of {0}"),
    "not finite in block": _has("values", 3, "a", "NaN or infinity in a whole block of {0}"),
    "fraction": _has("values", 2, "a", "fraction"),
    "half": _has("values", 2, "a", "value halfway between integers"),
    "lowest integer": _has("values", 1.8, "a", "value that is its dtype's lowest"),
    "values fit": _flag("values", 1.9, "{0} can hold {it}", "{0} cannot hold {it}"),
    "address": Property("values", "number", 1.8, "max({it}) * the row length"),
    "address bytes": Property("values", "number", 2, "max({it}) * the row length in bytes"),
    "smallest result": Property("values", "number", 3, "the smallest nonzero result"),
    "overflow": _flag("values", 2, "the exact result overflows {0}", "the exact result fits {0}"),
    "defect is visible": _flag("values", 7, "the computed formula differs from the expected", "the formulas agree"),
}
_SETTINGS = {
    "dtype": _is("dtype", 2, "{0}"),
    "itemsize": Property("dtype", "number", 2, "{it}.itemsize"),
    "switch on": _flag("switches", 1, "{it} is on", "{it} is off"),
    "switch": _flag("switches", 1, "{it} == {0}", "{it} != {0}"),
}
_OF_ANY_CALL = {
    "in place": _flag("layout", 2, "the call is in place", "the call is not in place"),
    "input dtypes": _flag("dtype", 2, "the inputs are {0}", "the inputs are not {0}"),
    "output dtypes": _flag("dtype", 2, "the outputs are {0}", "the outputs are not {0}"),
    "whole blocks": _is("shape", 2, f"a multiple of {BLOCK_BYTES} bytes"),
    "rows of whole blocks": _flag(
        "shape",
        2,
        f"{{it}}'s last axis is a multiple of {BLOCK_BYTES} bytes",
        f"{{it}}'s last axis is not a multiple of {BLOCK_BYTES} bytes",
    ),
    "element count": Property("shape", "count", 2, "{it}'s element count"),
    "row length": Property("shape", "count", 2, "the length of {it}'s last axis"),
    "own rank": Property("shape", "count", 2, "{it}'s rank"),
    "one input shape": _flag("shape", 2, "the inputs have one shape", "the inputs differ in shape"),
    "input count": Property("shape", "count", 2, "the number of input tensors"),
    "setting": _flag("setting", 2, "the {it} is {0}", "the {it} is not {0}"),
}
# For routing rules. Their words are the names that such a rule is written in.
_OF_AN_OPERAND = {
    "operand number": Property("layout", "count", 1, "{it}"),
    "operand product": Property("layout", "count", 3, "{it}"),
}
PROPERTIES = _SHAPE | _LAYOUT | _SCALARS | _VALUES | _SETTINGS | _OF_ANY_CALL | _OF_AN_OPERAND
