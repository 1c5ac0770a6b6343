"""Every property that a rule can test, and every subject that can have one.

Code refers to both by their keys. The words are only for display.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from workbench.messages import later

# A "number" has thresholds. A "count" also has remainders, and a "length" has more kinds of remainder.
Scale = Literal["flag", "number", "count", "length"]


class Property(NamedTuple):
    suspect: str
    scale: Scale
    cost: float  # what it adds to a rule's length: plain and common properties are cheap
    words: str  # `{it}` is the subject, and `{first}` and `{second}` are the feature's details
    opposite: str = ""  # how a flag reads when it is false
    cost_per_detail: float = 0


class Subject(NamedTuple):
    words: str  # `{name}` is the argument's name
    opposite: str = ""  # the subject of a false flag, if that differs
    negative: bool = False  # `opposite` holds the negation already, as "no input" does
    cost: float = 0
    suspect: str = ""  # in place of the property's


SUBJECTS = {
    "argument": Subject("{name}"),
    "gaps": Subject(later("the storage around {name}"), suspect="memory"),
    "before": Subject(later("{name} before the run"), suspect="memory"),
    "result": Subject(later("the exact result"), cost=1),
    "scalar": Subject(later("the scalar {name}")),
    "output": Subject(later("the output")),
    "largest_input": Subject(later("the largest input")),
    "every_scalar": Subject(later("every scalar"), later("some scalar"), cost=0.7),
    "every_input": Subject(later("every input"), later("some input"), cost=1.2),
    "every_argument": Subject(later("every argument"), later("some argument"), cost=1.2),
    "every_written": Subject(later("every written tensor"), later("some written tensor"), cost=1.2),
    "some_input": Subject(later("some input"), later("no input"), negative=True, cost=1.1),
    "some_argument": Subject(later("some argument"), later("no argument"), negative=True, cost=1.15),
    "some_written": Subject(later("some written tensor"), later("no written tensor"), negative=True, cost=1.1),
}


def _flag(suspect: str, cost: float, words: str, opposite: str) -> Property:
    return Property(suspect, "flag", cost, words, opposite)


_SHAPE = {
    "dimension": Property("shape", "length", 1, "{it}"),
    "dimension_bytes": Property("shape", "count", 1.6, later("{it} in bytes")),
    "dimension_power_of_two": _flag("shape", 2.3, later("{it} is a power of two"), later("{it} is not a power of two")),
    "size_power_of_two": _flag(
        "shape", 2.7, later("{it}.size is a power of two"), later("{it}.size is not a power of two")
    ),
    "equal_dimensions": _flag("shape", 3, "{first} == {second}", "{first} != {second}"),
    "longer": _flag("shape", 3.5, "{first} > {second}", "{first} <= {second}"),
    "shorter": _flag("shape", 3.5, "{first} < {second}", "{first} >= {second}"),
    "product": Property("shape", "count", 1.4, "{product}", cost_per_detail=0.3),
    "product_bytes": Property("shape", "number", 2, later("{product} in bytes"), cost_per_detail=0.3),
    "rank": Property("shape", "number", 1, later("the rank")),
    "terms": Property("shape", "count", 2.2, later("terms per result")),
    "size": Property("shape", "length", 1.4, "{it}.size"),
    "other_size": Property("shape", "count", 1.4, "{it}.size"),
    "bytes": Property("shape", "count", 1.8, "{it}.nbytes"),
    "leading_axes": Property("shape", "count", 2.2, "prod({it}.shape[:{first}])"),
    "trailing_axes": Property("shape", "count", 2.2, "prod({it}.shape[-{first}:])"),
    "axis": Property("shape", "count", 1.7, "{it}.shape[{first}]"),
    "equal_shapes": _flag("shape", 3, "{first}.shape == {second}.shape", "{first}.shape != {second}.shape"),
}
_LAYOUT = {
    "contiguous": _flag("layout", 1, later("{it} is contiguous"), later("{it} is not contiguous")),
    "transposed": _flag("layout", 1.3, later("{it} is transposed"), later("{it} is not transposed")),
    "last_axes_swapped": _flag(
        "layout",
        1.6,
        later("{it} has its last two axes swapped"),
        later("{it} does not have its last two axes swapped"),
    ),
    "broadcast": _flag("layout", 1.3, later("{it} is a stride-0 broadcast"), later("{it} is not a stride-0 broadcast")),
    "has_gaps": _flag("layout", 1.5, later("{it} has gaps"), later("{it} has no gaps")),
    "stepped": _flag("layout", 1.6, later("{it} is sliced with a step"), later("{it} is not sliced with a step")),
    "unit_last_stride": _flag(
        "layout", 1.5, later("{it} has a unit last stride"), later("{it} has no unit last stride")
    ),
    "padded_rows": _flag("layout", 2, later("{it} has padded rows"), later("{it} has no padded rows")),
    "has_offset": _flag("layout", 1.3, later("{it} has an offset"), later("{it} has no offset")),
    "has_room": _flag(
        "layout", 2.5, later("{it} has storage after its end"), later("{it} has no storage after its end")
    ),
    "offset": Property("layout", "count", 1.3, "{it}.offset"),
    "offset_bytes": Property("layout", "count", 1.6, later("{it}.offset in bytes")),
    "span": Property("layout", "number", 2.4, "{it}.span"),
    "end": Property("layout", "number", 3, "{it}.offset + {it}.span"),
    "stride": Property("layout", "count", 1.8, "{it}.strides[{first}]"),
    "stride_bytes": Property("layout", "count", 2.1, later("{it}.strides[{first}] in bytes")),
    "gap": Property("layout", "number", 3, later("the gap along {it}'s axis {first}")),
    "equal_strides": _flag("layout", 3, "{first}.strides == {second}.strides", "{first}.strides != {second}.strides"),
}
_SCALARS = {
    "value": Property("scalars", "count", 1.2, "{it}"),
    "magnitude": Property("scalars", "number", 1.4, "abs({it})"),
    "choice": _flag("scalars", 1.5, "{it} == {first}", "{it} != {first}"),
    "small_value": _flag("scalars", 1.8, "{it} == {first}", "{it} != {first}"),
    "negative": _flag("scalars", 1.4, later("{it} is negative"), later("{it} is not negative")),
    "whole": _flag("scalars", 1.6, later("{it} is a whole number"), later("{it} is not a whole number")),
    "finite": _flag("scalars", 2, later("{it} is finite"), later("{it} is not finite")),
    "power_of_two": _flag("scalars", 2.2, later("{it} is a power of two"), later("{it} is not a power of two")),
    "scalar_fits": _flag("scalars", 1.5, later("{first} can hold {it}"), later("{first} cannot hold {it}")),
}
_VALUES = {
    "nan": _flag("values", 1.2, later("{it} has a NaN"), later("{it} has no NaN")),
    "infinity": _flag("values", 1.2, later("{it} has an infinity"), later("{it} has no infinity")),
    "not_finite": _flag("values", 1.4, later("{it} has a NaN or infinity"), later("{it} has no NaN or infinity")),
    "nonzero": _flag("values", 1.5, later("{it} has a nonzero value"), later("{it} has no nonzero value")),
    "zero": _flag("values", 1.5, later("{it} has a zero"), later("{it} has no zero")),
    "negative_value": _flag("values", 1.5, later("{it} has a negative value"), later("{it} has no negative value")),
    "positive_value": _flag("values", 1.7, later("{it} has a positive value"), later("{it} has no positive value")),
    "largest_magnitude": Property("values", "number", 1.5, "max(abs({it}))"),
    "maximum": Property("values", "number", 1.4, "max({it})"),
    "minimum": Property("values", "number", 1.6, "min({it})"),
    "smallest_magnitude": Property("values", "number", 2.2, later("the smallest nonzero abs({it})")),
    "repeats": _flag("values", 1.8, later("{it} has a repeated value"), later("{it} has no repeated value")),
    "equal_neighbours": _flag(
        "values", 2.2, later("{it} has a value twice in a row"), later("{it} has no value twice in a row")
    ),
    "sorted": _flag("values", 2.5, later("{it} is sorted"), later("{it} is not sorted")),
    "negative_row": _flag(
        "values", 2, later("{it} has a row that is all negative"), later("{it} has no row that is all negative")
    ),
    "positive_row": _flag(
        "values", 2.2, later("{it} has a row that is all positive"), later("{it} has no row that is all positive")
    ),
    "tied_row_maximum": _flag(
        "values", 2, later("{it} has a row with a tied maximum"), later("{it} has no row with a tied maximum")
    ),
    "tied_row_minimum": _flag(
        "values", 2.2, later("{it} has a row with a tied minimum"), later("{it} has no row with a tied minimum")
    ),
    "negative_column": _flag(
        "values", 2.2, later("{it} has a column that is all negative"), later("{it} has no column that is all negative")
    ),
    "positive_column": _flag(
        "values", 2.4, later("{it} has a column that is all positive"), later("{it} has no column that is all positive")
    ),
    "tied_column_maximum": _flag(
        "values", 2.2, later("{it} has a column with a tied maximum"), later("{it} has no column with a tied maximum")
    ),
    "tied_column_minimum": _flag(
        "values", 2.4, later("{it} has a column with a tied minimum"), later("{it} has no column with a tied minimum")
    ),
    "subnormal": _flag("values", 1.6, later("{it} has a subnormal"), later("{it} has no subnormal")),
    "negative_zero": _flag("values", 1.8, later("{it} has a negative zero"), later("{it} has no negative zero")),
    "negative_infinity": _flag(
        "values", 1.8, later("{it} has a negative infinity"), later("{it} has no negative infinity")
    ),
    "positive_infinity": _flag(
        "values", 1.8, later("{it} has a positive infinity"), later("{it} has no positive infinity")
    ),
    "not_finite_in_tail": _flag(
        "values",
        3,
        later("{it} has a NaN or infinity in a last, partial block of {first}"),
        later("{it} has no NaN or infinity in a last, partial block of {first}"),
    ),
    "not_finite_in_block": _flag(
        "values",
        3,
        later("{it} has a NaN or infinity in a whole block of {first}"),
        later("{it} has no NaN or infinity in a whole block of {first}"),
    ),
    "fraction": _flag("values", 2, later("{it} has a fraction"), later("{it} has no fraction")),
    "half": _flag(
        "values",
        2,
        later("{it} has a value halfway between integers"),
        later("{it} has no value halfway between integers"),
    ),
    "lowest_integer": _flag(
        "values",
        1.8,
        later("{it} has a value that is its dtype's lowest"),
        later("{it} has no value that is its dtype's lowest"),
    ),
    "values_fit": _flag("values", 1.9, later("{first} can hold {it}"), later("{first} cannot hold {it}")),
    "address": Property("values", "number", 1.8, later("max({it}) * the row length")),
    "address_bytes": Property("values", "number", 2, later("max({it}) * the row length in bytes")),
    "smallest_result": Property("values", "number", 3, later("the smallest nonzero result")),
    "overflow": _flag("values", 2, later("the exact result overflows {first}"), later("the exact result fits {first}")),
    "defect_is_visible": _flag(
        "values", 7, later("the computed formula differs from the expected"), later("the formulas agree")
    ),
}
_SETTINGS = {
    "dtype": _flag("dtype", 2, later("{it} is {first}"), later("{it} is not {first}")),
    "itemsize": Property("dtype", "number", 2, "{it}.itemsize"),
    "switch_on": _flag("switches", 1, later("{it} is on"), later("{it} is off")),
    "switch": _flag("switches", 1, "{it} == {first}", "{it} != {first}"),
}
_OF_ANY_CALL = {
    "in_place": _flag("layout", 2, later("the call is in place"), later("the call is not in place")),
    "input_dtypes": _flag("dtype", 2, later("the inputs are {first}"), later("the inputs are not {first}")),
    "output_dtypes": _flag("dtype", 2, later("the outputs are {first}"), later("the outputs are not {first}")),
    "whole_blocks": _flag(
        "shape", 2, later("{it} is a multiple of {block} bytes"), later("{it} is not a multiple of {block} bytes")
    ),
    "rows_of_whole_blocks": _flag(
        "shape",
        2,
        later("{it}'s last axis is a multiple of {block} bytes"),
        later("{it}'s last axis is not a multiple of {block} bytes"),
    ),
    "element_count": Property("shape", "count", 2, later("{it}'s element count")),
    "row_length": Property("shape", "count", 2, later("the length of {it}'s last axis")),
    "own_rank": Property("shape", "count", 2, later("{it}'s rank")),
    "one_input_shape": _flag("shape", 2, later("the inputs have one shape"), later("the inputs differ in shape")),
    "input_count": Property("shape", "count", 2, later("the number of input tensors")),
    "setting": _flag("setting", 2, later("the {it} is {first}"), later("the {it} is not {first}")),
}
# For routing rules. Their words are the names that such a rule is written in.
_OF_AN_OPERAND = {
    "operand_number": Property("layout", "count", 1, "{it}"),
    "operand_product": Property("layout", "count", 3, "{it}"),
}
PROPERTIES = _SHAPE | _LAYOUT | _SCALARS | _VALUES | _SETTINGS | _OF_ANY_CALL | _OF_AN_OPERAND
