"""Boundaries along an axis, written as a kernel would compute them: from blocks, repeats, field widths and cores."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.formula.parse import expression
from workbench.formula.tree import Node
from workbench.messages import Message, later, tr
from workbench.rules import priors

NOT_IN_BYTES = 0  # the item size for an axis whose steps are rows or batches


@dataclass(frozen=True)
class Threshold:
    value: int
    text: str  # in terms of the axis length `n`
    cost: float
    why: str | None = None  # a template for what lies past it; these are cached, and the language may change
    number: int = 0  # the one in that template
    itemsize: int = NOT_IN_BYTES

    def node(self, length: Node) -> Node:
        return expression(self.text, n=length)

    def explained(self, words: Message) -> Message:
        """Words about what lies past the boundary, followed by the reason, if there is one."""
        if self.why is None:
            return words
        why = tr(self.why, number=self.number, block=block_name(self.number, self.itemsize))
        return tr("{what}: {why}", what=words, why=why)


def block_sizes(smallest: int = 2, largest: float = math.inf) -> list[int]:
    return [block for block in priors.BLOCK_SIZES if smallest <= block <= largest]


def block_cost(block: int, itemsize: int) -> float:
    """Hardware blocks and small tiles are the likeliest."""
    return 0 if block * itemsize == priors.BLOCK_BYTES else 0.5 + abs(math.log2(block) - 5) / 4


def block_name(block: int, itemsize: int) -> Message:
    if block * itemsize == priors.BLOCK_BYTES:
        return tr("{size}-byte block", size=priors.BLOCK_BYTES)
    if block * itemsize == priors.REPEAT_BYTES:
        return tr("{size}-byte repeat", size=priors.REPEAT_BYTES)
    return tr("{size}-element tile", size=block)


def _at_blocks(n: int, itemsize: int) -> Iterator[Threshold]:
    for block in priors.BLOCK_SIZES:
        for value, text, cost, why in (
            (n // block * block, f"n // {block} * {block}", 3, later("less than one {block}")),
            ((n - 1) // block * block, f"(n - 1) // {block} * {block}", 4, later("the last {block}")),
            (n - block, f"n - {block}", 5.5, later("one {block}")),
            ((n // block - 1) * block, f"(n // {block} - 1) * {block}", 7, later("one {block} and the tail")),
        ):
            yield Threshold(value, text, cost + block_cost(block, itemsize), why, block, itemsize)


def _at_field_limits(n: int, itemsize: int) -> Iterator[Threshold]:
    for bits in range(1, 36):
        limit = 1 << bits
        is_field = bits in priors.FIELD_BITS
        yield Threshold(
            limit, str(limit), 5 if is_field else 6.5, later("past 2^{number}") if bits >= 8 else None, bits
        )
        if bits >= 8:
            yield Threshold(limit - 1, str(limit - 1), 6.5 if is_field else 8, later("past a {number}-bit limit"), bits)
        if bits in priors.COUNT_BITS:
            yield Threshold(n % limit, f"n % {limit}", 6.5, later("the count wraps at {number} bits"), bits)
        if is_field and bits > 8 and itemsize > 1:
            size = limit // itemsize
            yield Threshold(size, str(size), 6, later("past 2^{number} bytes"), bits)
            yield Threshold(n % size, f"n % {size}", 8 + bits % 2, later("the byte count wraps at {number} bits"), bits)


def _at_repeat_limits(n: int, itemsize: int) -> Iterator[Threshold]:
    most = priors.MOST_REPEATS
    wrap = priors.MOST_REPEATS + 1
    for size, past, wraps in (
        (priors.REPEAT_BYTES, later("past {number} repeats"), later("the count of repeats wraps at {number} bits")),
        (priors.BLOCK_BYTES, later("past {number} blocks"), later("the count of blocks wraps at {number} bits")),
    ):
        unit = size // itemsize
        yield Threshold(most * unit, str(most * unit), 6.5, past, most)
        for count, text, cost in ((n // unit, f"n // {unit}", 7.5), (-(-n // unit), f"-(-n // {unit})", 8)):
            yield Threshold(count % wrap * unit, f"{text} % {wrap} * {unit}", cost, wraps, most.bit_length())


def _natural(n: int, itemsize: int) -> Iterator[Threshold]:
    yield Threshold(1, "1", 4)
    yield Threshold(n - 1, "n - 1", 4)
    yield Threshold(n // 2, "n // 2", 6, later("the second half"))
    yield from _at_blocks(n, itemsize)
    yield from _at_field_limits(n, itemsize)
    if itemsize != NOT_IN_BYTES:
        yield from _at_repeat_limits(n, itemsize)
    for cores in priors.CORE_COUNTS:
        why = later("the remainder after {number} equal parts")
        yield Threshold(n // cores * cores, f"n // {cores} * {cores}", 8.5, why, cores)
        why = later("the part of the last of {number} cores")
        yield Threshold(-(-n // cores) * (cores - 1), f"-(-n // {cores}) * {cores - 1}", 8.5, why, cores)


@functools.lru_cache(maxsize=256)
def natural_thresholds(n: int, itemsize: int) -> list[Threshold]:
    return sorted((t for t in _natural(n, itemsize) if 0 < t.value < n), key=lambda t: t.cost)


def thresholds_within(low: int, high: int, n: int, itemsize: int) -> list[Threshold]:
    """Spellings of a boundary that lies somewhere from `low` to `high`, the cheapest first."""
    found = [t for t in natural_thresholds(n, itemsize) if low <= t.value <= high]
    twos = next(bits for bits in range(40, -1, -1) if high >> bits << bits >= max(low, 1))
    roundest = high >> twos << twos
    found.append(Threshold(roundest, str(roundest), 6 + math.log2(max(n >> twos, 2))))
    if n - high < 64:
        found.append(Threshold(high, f"n - {n - high}", 7 + 1.5 * math.log2(n - high + 1)))
    if low < 64:
        found.append(Threshold(low, str(low), 7 + 1.5 * math.log2(low + 1)))
    return sorted(found, key=lambda t: t.cost)
