"""What is likely before anything is observed: facts about hardware, and the numbers that kernels tend to hold.

A cost says how unlikely a number is. Each unit makes a rule longer by about as much as one plain feature does.
"""

from __future__ import annotations

from collections.abc import Iterator

BLOCK_BYTES = 32  # the unit in which a vector core moves memory
REPEAT_BYTES = 256  # what one repeat of a vector instruction covers
MOST_REPEATS = 255  # the repeat count is an 8-bit field
CORE_COUNTS = (2, 3, 4, 6, 8, 16, 20, 24, 25, 30, 32, 40, 48, 50, 56, 64, 72)
SPLITS = (2, 3, 4, 8)  # the parts into which a long reduction is cut
VECTOR_WIDTHS = (8, 16, 32, 64, 128, 256)  # in elements
TILE_SIZES = tuple(1 << bits for bits in range(1, 11))  # in elements
BLOCK_SIZES = (*TILE_SIZES, 2048, 4096, 8192, 16384)  # in elements, up to what a core's buffer holds
ALIGNMENTS = (8, 16, 32, 64)  # in elements, to which a row is padded
MATRIX_TILE = 16  # the side of the square that a matrix unit multiplies at once
TF32_BITS = 10  # of mantissa; HF32 keeps as many, or one more

# The widths of the fields that hold a count, a stride, an index, or any of these.
COUNT_BITS = (8, 16, 32)
STRIDE_BITS = (8, 15, 16)
INDEX_BITS = (8, 15, 16, 31, 32)
FIELD_BITS = (*INDEX_BITS, 24)
EXACT_UP_TO = {"float32": 1 << 24, "float16": 1 << 11, "bfloat16": 1 << 8}  # whole numbers that each type holds

# Where the range of a usual type, or of its normal numbers, ends.
TYPE_LIMITS = (65504, 2.0**-14, 2.0**-24, 2.0**-126, 127, 255, 32767, 65535, 2.0**24, 2.0**31, 448)

# Types through which a kernel may pass a number by mistake, the likeliest first.
CARRIERS = ("float32", "float16", "bfloat16", "int32", "int16", "int8")
EXACT_BITS = (7, 8, 11, 15, 16, 24, 31, 32, 53)  # each usual type holds every whole number up to 2 to this power

# Lengths on both sides of the 8-bit and 16-bit limits, and of a large tile.
LENGTH_LIMITS = (MOST_REPEATS, 256, 257, 1024, 1025, 65535, 65536, 65537)
MAGNITUDES = (1e-20, 1e-4, 30, 300, 1e5, 1e20)  # at which squares, sums or `exp` leave a float type's range

# The largest float16; the arguments at which `exp` overflows float16 and float32; the smallest normal float32.
_FLOAT_LIMITS = (65504, 11.0898665, 88.7228394, 2.0**-126)
UNLIKELY_NUMBER_COST = 3.2  # of a threshold that is not round


def round_numbers() -> list[tuple[float, float]]:
    """Likely thresholds, each with its cost."""
    powers_of_two = [2.0**n for n in range(-24, 65)]
    table: list[tuple[float, float]] = [(value, 1) for value in (0, *_FLOAT_LIMITS, *powers_of_two)]
    table += [(3 * 2**n, 1.8) for n in range(20)]
    table += [(10.0**n, 1.8) for n in range(-12, 13) if n]
    table += [(digit * 10**n, 2.4) for digit in range(2, 10) for n in range(1, 6)]
    return table + [(-value, cost + 0.2) for value, cost in table if value]


def moduli(*, of_a_length: bool) -> Iterator[tuple[int, float]]:
    """Likely divisors, each with its cost. A tensor's length may be shared among any small number of cores."""
    likely = {*(1 << bits for bits in range(1, 17)), 3, 5, 6, 10, 12, 20, 24, 40, 48, 56, 96, 192, 384}
    if of_a_length:
        likely |= {*range(2, 65), *CORE_COUNTS, MOST_REPEATS}
    for modulus in sorted(likely):
        if modulus.bit_count() == 1:
            yield modulus, 1.1 if modulus < 8 else 1.01  # so that `n == 0` is not stated as `n % 8 == 0`
        else:
            yield modulus, 2 if modulus % 8 == 0 else 2.6
